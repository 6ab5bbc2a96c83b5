"""Samples that are made when they are asked for."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from brim._core import Tensor, detail, randperm

if TYPE_CHECKING:
    from brim._types import TensorLike

Sample = TypeVar("Sample")


class Dataset(Generic[Sample]):
    """Derive from it, and write these two methods. A loader with workers calls them from several threads at once."""

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no __len__")

    def __getitem__(self, index: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """A sample is a row of each tensor."""

    def __init__(self, *tensors: TensorLike) -> None:
        self.tensors = tuple(map(Tensor, tensors))
        if len({len(x) for x in self.tensors}) != 1:
            raise ValueError(f"TensorDataset: the tensors have {[len(x) for x in self.tensors]} samples")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)


class Subset(Dataset[Sample]):
    """The samples of a dataset at these indices."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Sample:
        return self.dataset[int(self.indices[index])]


def random_split(dataset: Dataset[Sample], lengths: Sequence[float]) -> list[Subset[Sample]]:
    """Parts that share no sample, of these lengths or these shares. `manual_seed` decides which."""
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(share * len(dataset)) for share in lengths]
        for i in range(len(dataset) - sum(counts)):
            counts[i % len(counts)] += 1
    if sum(counts) != len(dataset) or min(counts) < 0:
        raise ValueError(f"random_split: the lengths {list(lengths)} must add up to {len(dataset)}, or to 1")
    order = iter(randperm(len(dataset)).tolist())
    return [Subset(dataset, list(itertools.islice(order, count))) for count in counts]


class ImageFolder(Dataset[tuple[Any, Any]]):
    """The PNG and JPEG files below a folder that has a subfolder for each class. A sample is an image and its label.

    `transform` takes the image as uint8 (3, height, width).
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Tensor], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
    ) -> None:
        classes, samples = detail.list_images(root)
        self.root, self.transform, self.target_transform = root, transform, target_transform
        self.classes = list(map(os.fsdecode, classes))
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.samples = [(os.fsdecode(path), label) for path, label in samples]
        self.targets = [label for _, label in samples]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        image = detail.read_image(path, "rgb", dtype="uint8")
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )
