"""Passes over tensors or a dataset, in batches."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from brim import _tree
from brim._core import Tensor, detail
from brim._threads import thread_limit
from brim.data._collate import default_collate
from brim.data._datasets import TensorDataset


class _Lazy(NamedTuple):
    dataset: Any
    workers: int
    collate: Callable[[list[Any]], Any]

    def load(self, seed: int, index: int, samples: list[int]) -> Any:
        made = [detail.Batches.with_sample(seed, i, functools.partial(self.dataset.__getitem__, i)) for i in samples]
        return detail.Batches.with_sample(seed, -1 - index, lambda: self.collate(made))

    def load_ahead(self, seed: int, jobs: Iterator[tuple[int, list[int]]]) -> Iterator[Any]:
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(self.workers)
        futures = (pool.submit(thread_limit(1)(self.load), seed, *job) for job in jobs)
        try:
            coming = collections.deque(itertools.islice(futures, self.workers))
            while coming:
                coming.extend(itertools.islice(futures, 1))
                yield coming.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _is_dataset(source: Any) -> bool:
    """A list is one if its items are more than numbers."""
    if isinstance(source, tuple | list):
        first = source[0] if source else None
        return isinstance(first, Mapping | str) or (
            type(first) is tuple and any(_tree.is_array(type(x)) for x in first)
        )
    return hasattr(source, "__getitem__") and not _tree.is_array(type(source)) and not isinstance(source, range)


class DataLoader:
    """Cuts tensors or arrays into batches along their first axis, or makes batches of a dataset's samples.

    With `shuffle`, each pass draws a new order from the generator that `manual_seed` sets. Each sample of a dataset
    draws Brim's random numbers from a stream of its own, so `num_workers`, the threads that work ahead, changes no
    result. The last three arguments are PyTorch's, and have no effect.
    """

    __module__ = "brim.data"

    def __init__(
        self,
        *tensors: Any,
        dataset: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        persistent_workers: bool = False,
        prefetch_factor: int | None = None,
    ) -> None:
        if dataset is None and tensors and (collate_fn is not None or _is_dataset(tensors[0])):
            dataset, *rest = tensors
            given: list[Any] = [*rest, *(batch_size, shuffle)[len(rest) :]]
            batch_size, shuffle = given[:2]
            tensors = tuple(rest[2:])
        if (dataset is None) == (not tensors):
            raise ValueError(
                "DataLoader: there is no tensor to cut into batches"
                if dataset is None
                else "DataLoader: takes tensors or a dataset, and not both"
            )
        lazy = None if dataset is None else _Lazy(dataset, num_workers, collate_fn or default_collate)
        if type(dataset) is TensorDataset and collate_fn is None:
            tensors, lazy = dataset.tensors, None
        self.__setstate__((tuple(map(Tensor, tensors)), batch_size, shuffle, drop_last, lazy))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        self._arguments = arguments
        if (lazy := self._lazy) is None:
            self._batches = detail.Batches(*arguments[:4])
        else:
            self._batches = detail.Batches.lazy(
                len(lazy.dataset), arguments[1], arguments[2], arguments[3], lazy.workers
            )

    @property
    def _lazy(self) -> _Lazy | None:
        return self._arguments[4] if len(self._arguments) > 4 else None  # a pickle may be older than datasets

    @property
    def dataset(self) -> Any:
        return TensorDataset(*self.tensors) if self._lazy is None else self._lazy.dataset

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

    def __iter__(self) -> Iterator[Any]:
        """Starts a pass. After `load_checkpoint`, it goes on with the one that was under way."""
        return self._batches_of(self._batches.begin())

    def _batches_of(self, current: detail.Pass) -> Iterator[Any]:
        indices = range(current.first_batch, len(self))
        if (lazy := self._lazy) is None:
            yield from (tuple(self._batches.batch(current, index)) for index in indices)
        else:
            jobs = ((index, self._batches.samples_of(current, index)) for index in indices)
            made = (
                lazy.load_ahead(current.seed, jobs) if lazy.workers else (lazy.load(current.seed, *job) for job in jobs)
            )
            for index, batch in zip(indices, made, strict=True):
                self._batches.note_taken(current, index)
                yield batch
        self._batches.reach(current, len(self))
