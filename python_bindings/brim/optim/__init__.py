"""Optimizers and learning-rate schedules, under PyTorch's names."""

import sys as _sys

from brim._generated.optimizers import *  # noqa: F403
from brim.optim import lr_scheduler as lr_scheduler
from brim.optim import swa_utils as swa_utils
from brim.optim._optimizer import Optimizer as Optimizer
from brim.optim.swa_utils import AveragedModel as AveragedModel

# Pickles in saved files name this module.
_sys.modules[f"{__name__}._algorithms"] = _sys.modules[__name__]
