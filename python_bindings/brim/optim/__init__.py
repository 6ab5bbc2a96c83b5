"""Optimizers and learning-rate schedules, under PyTorch's names."""

from brim.optim import lr_scheduler as lr_scheduler
from brim.optim._algorithms import SGD as SGD
from brim.optim._algorithms import Adam as Adam
from brim.optim._algorithms import AdamW as AdamW
from brim.optim._optimizer import Optimizer as Optimizer
