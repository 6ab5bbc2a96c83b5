"""Learning-rate schedules. Most take each rate from the one before, so that several can act on one optimizer."""

from brim._generated.schedules import *  # noqa: F403
from brim.optim._scheduler import LRScheduler as LRScheduler

_LRScheduler = LRScheduler  # its older name in PyTorch
