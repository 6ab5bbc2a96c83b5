"""Times small hybridized models on all threads and on one, while as many other processes as cores are busy."""

import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

import networks
from timing import speed_ratio, time_in_turn

import brim

MODELS = {"fashion": (networks.fashion, (8, 1, 28, 28)), "style": (networks.style, (1, 3, 32, 32))}


def call_on(threads: int, net: Any, x: brim.Tensor) -> None:
    with brim.thread_limit(threads):
        net(x)


def report(machine: str) -> None:
    for name, (network, shape) in MODELS.items():
        net, x = network(brim.nn).eval().requires_grad_(False).hybridize(), brim.rand(shape)
        steps = {"one": partial(call_on, 1, net, x), "all": partial(call_on, brim.get_num_threads(), net, x)}
        times = time_in_turn(steps, rounds=7, turn_seconds=0.5)
        print(f"{machine}, {name}: all threads take {speed_ratio(times['one'], times['all']):.2f} of one's time")


def main() -> None:
    report("quiet")
    with ExitStack() as stack:
        for _ in range(brim.get_num_threads()):
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        report("busy")


if __name__ == "__main__":
    main()
