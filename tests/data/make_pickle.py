"""Wrote modules-0.1.pickle, with the package of version 0.1. The file is never rewritten."""

import pickle
from pathlib import Path

import brim
from brim import nn

brim.manual_seed(0)
net = nn.Sequential(
    nn.ReflectionPad1d(1),
    nn.Conv1d(2, 4, 3, bias=False),
    nn.ConvTranspose1d(4, 4, 2, 2),
    nn.BatchNorm1d(4),
    nn.LeakyReLU(0.2),
    nn.MaxPool1d(2),
    nn.Upsample(4),
    nn.Identity(),
    nn.Linear(4, 4),
)
attention, loss = nn.MultiheadAttention(4, 2), nn.CrossEntropyLoss(brim.rand(4), reduction="sum")
optimizer = brim.optim.AdamW(net.parameters(), lr=0.1)
schedule = brim.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
x, losses = brim.randn(3, 2, 6), []
for step in range(3):
    if step == 1:
        saved = pickle.dumps((net, attention, loss, optimizer, schedule, x))
    optimizer.zero_grad()
    y = net(x)
    losses.append(loss(attention(y, y, y)[0], brim.ones((3, 4), "int64")))
    losses[-1].backward()
    optimizer.step()
    schedule.step()
Path(__file__).with_name("modules-0.1.pickle").write_bytes(saved + pickle.dumps([value.item() for value in losses[1:]]))
