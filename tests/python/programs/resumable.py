"""Trains from the checkpoint at argv[1], if there is one, and kills itself after argv[3] steps."""

import os
import signal
import sys
from pathlib import Path

import brim
from brim import nn

path, mode, steps_to_live = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
brim.manual_seed(0)
loader = brim.data.DataLoader(brim.randn(22, 3, 8, 8), brim.randint(0, 4, (22,)), batch_size=8, shuffle=True)
net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(576, 4))
adam = brim.optim.AdamW(net.parameters(), lr=0.01, amsgrad=True)
schedule = brim.optim.lr_scheduler.CosineAnnealingLR(adam, 3)
steps = nn.Buffer(brim.tensor(0))
state = {"model": net, "optimizer": adam, "schedule": schedule, "loader": loader, "steps": steps}


def step(x, y, updates):
    nn.functional.cross_entropy(net(x), y).backward()
    steps.assign(steps + 1)
    if updates:
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        adam.step()
        adam.zero_grad()


if mode == "hybridized":
    step = brim.hybridize(step)
if path.exists():
    brim.load_checkpoint(path, **state)
for epoch in range(loader.epoch, 3):
    for x, y in loader:
        step(x, y, steps.item() % 2 == 1)  # gradients add up over two batches
        steps_to_live -= 1
        if steps_to_live == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        brim.save_checkpoint(path, **state)
    schedule.step()
    adam.param_groups[0]["weight_decay"] = 0.1 * (epoch + 1)
brim.save_checkpoint(path, **state)
