"""Learning-rate schedules. Each new rate follows from the one before, so several can act on one optimizer."""

from brim._generated.schedules import *  # noqa: F403
from brim.optim._scheduler import LRScheduler as LRScheduler
