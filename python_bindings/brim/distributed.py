"""Data-parallel training over Open MPI. Start the program with `mpirun`.

Apart from `is_available`, `rank` and `world_size`, every rank must make the same calls in the same order. Where they
do not, all of them raise.
"""

from collections.abc import Iterable
from typing import Any

from brim._core import Tensor, detail
from brim._core.detail import average, barrier, rank, world_size
from brim.data import DataLoader
from brim.nn import Module

__all__ = ["average", "average_gradients", "barrier", "broadcast", "is_available", "rank", "shard", "world_size"]


class _Shard(DataLoader):
    """Stays a shard when it is copied or pickled."""

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        super().__setstate__(arguments)
        self._batches = detail.shard(self._batches)


def is_available() -> bool:
    """True if this build has MPI support and the library is installed. It starts nothing."""
    return detail.has_mpi()


def broadcast(module: Module) -> None:
    """Gives every rank the parameters and buffers of rank 0."""
    if not isinstance(module, Module):
        raise TypeError(f"broadcast: expected an nn.Module, and got {type(module).__name__}")
    detail.broadcast(module._tree)


def shard(loader: DataLoader) -> DataLoader:
    """This rank's share of each pass, in the order that rank 0 draws. Every rank gives it the whole data.

    All get the same number of samples: a few are repeated if need be, or with `drop_last` left out.
    """
    if not isinstance(loader, DataLoader):
        raise TypeError(f"shard: expected a brim.data.DataLoader, and got {type(loader).__name__}")
    share = _Shard.__new__(_Shard)
    share._arguments, share._batches = loader._arguments, detail.shard(loader._batches)
    return share


def average_gradients(parameters: Tensor | Iterable[Tensor]) -> None:
    """Replaces each gradient with its mean over the ranks. Call it between `backward` and the optimizer's step."""
    detail.average_gradients([parameters] if isinstance(parameters, Tensor) else parameters)
