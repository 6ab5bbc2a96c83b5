"""Batches and data files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from brim._core import Tensor, detail
from brim._core.detail import read_idx, read_image, write_image

if TYPE_CHECKING:
    from brim._types import TensorLike

__all__ = ["DataLoader", "read_idx", "read_image", "write_image"]


class DataLoader:
    """Cuts tensors or arrays into batches along their first axis, and yields a tuple for each batch.

    With `shuffle`, each pass draws a new order from the generator that `manual_seed` sets.
    """

    def __init__(
        self, *tensors: TensorLike, batch_size: int = 1, shuffle: bool = False, drop_last: bool = False
    ) -> None:
        if not tensors:
            raise ValueError("DataLoader: there is no tensor to cut into batches")
        self.__setstate__((tuple(map(Tensor, tensors)), batch_size, shuffle, drop_last))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        self._arguments = arguments
        self._batches = detail.Batches(*arguments)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self._arguments[0]

    @property
    def batch_size(self) -> int:
        return self._arguments[1]

    def __len__(self) -> int:
        """The number of batches in a pass."""
        return self._batches.size()

    @property
    def epoch(self) -> int:
        """How many passes have run out or were left, as by `break`. A look at the first batch alone does not count."""
        return self._batches.epoch()

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        """Starts a pass. After `load_checkpoint`, it goes on with the one that was under way."""
        return self._batches_of(self._batches.begin())

    def _batches_of(self, current: detail.Pass) -> Iterator[tuple[Tensor, ...]]:
        for index in range(current.first_batch, len(self)):
            yield tuple(self._batches.batch(current, index))
        self._batches.reach(current, len(self))
