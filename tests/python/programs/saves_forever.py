"""Saves to argv[1] again and again, each time with the next number in every element."""

import sys

import brim

cells = {name: brim.nn.Buffer(brim.zeros((200_000,))) for name in "abc"}
brim.save_checkpoint(sys.argv[1], **cells)
print("saved", flush=True)
while True:
    for cell in cells.values():
        cell.assign(cell + 1)
    brim.save_checkpoint(sys.argv[1], **cells)
