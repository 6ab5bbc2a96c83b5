"""The whole state of a training run, in one file."""

import os
import sys
from typing import TypeAlias

from brim._core import Tensor, detail
from brim.data import DataLoader
from brim.nn import Module
from brim.optim import Optimizer
from brim.optim.lr_scheduler import LRScheduler

Stateful: TypeAlias = Module | Optimizer | LRScheduler | DataLoader | Tensor


def _native(name: str, given: Stateful) -> object:
    if isinstance(given, Module):
        return given._tree
    if isinstance(given, Optimizer | LRScheduler):
        return given._native
    if isinstance(given, DataLoader):
        return given._batches
    if isinstance(given, Tensor):
        return given
    raise TypeError(
        f"a checkpoint holds modules, optimizers, schedules, loaders and cells, and '{name}' is of type "
        f"{type(given).__name__}; keep a number in an nn.Buffer"
    )


def save_checkpoint(path: str | os.PathLike[str], **objects: Stateful) -> None:
    """Writes the objects' state and the random state to one file, which stays as it was unless all goes well.

    An object is a module, an optimizer, a schedule, a loader, or an `nn.Buffer` or `nn.Parameter` for any other state.
    """
    natives = {name: _native(name, given) for name, given in objects.items()}
    if sys.exception() is not None:
        natives |= {name: x.interrupted() for name, x in natives.items() if isinstance(x, detail.Batches)}
    detail.save_checkpoint(path, natives)


def load_checkpoint(path: str | os.PathLike[str], **objects: Stateful) -> None:
    """Restores the random state and these objects, or raises and changes nothing. The file may hold more objects."""
    natives = {name: _native(name, given) for name, given in objects.items()}
    os.stat(path)  # noqa: PTH116 - a missing file is a FileNotFoundError, whatever names it
    detail.load_checkpoint(path, natives)
