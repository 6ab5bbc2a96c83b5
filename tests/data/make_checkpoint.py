"""Wrote checkpoint-1.ckpt, which pins format version 1 and must never be written again."""

from pathlib import Path

import brim

brim.manual_seed(7)
net = brim.nn.Linear(2, 1)
net.load_state_dict({"weight": [[1.0, 2.0]], "bias": [3.0]})
adamw = brim.optim.AdamW(net.parameters(), lr=0.5, betas=(0.5, 0.75), eps=0, weight_decay=0)
schedule = brim.optim.lr_scheduler.ExponentialLR(adamw, 0.5)
loader = brim.data.DataLoader(brim.arange(6), batch_size=2, shuffle=True)
grid = brim.nn.Buffer(brim.arange(6).reshape(2, 3).T)

list(loader)
batches = iter(loader)
next(batches)
net(brim.tensor([[2.0, -4.0]])).sum().backward()
adamw.step()
schedule.step()
path = Path(__file__).with_name("checkpoint-1.ckpt")
brim.save_checkpoint(path, model=net, optimizer=adamw, schedule=schedule, loader=loader, grid=grid)
