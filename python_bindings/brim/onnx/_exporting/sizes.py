"""Helpers for sizes that may be `Dim`s. None records a guard."""

from typing import Any

import brim
from brim import Dim, Tensor
from brim._core import detail


def larger(a: Any, b: Any) -> Any:
    return detail.as_size(brim.maximum(a, b)) if Dim in (type(a), type(b)) else max(a, b)


def smaller(a: Any, b: Any) -> Any:
    return detail.as_size(brim.minimum(a, b)) if Dim in (type(a), type(b)) else min(a, b)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)


def on_axis(x: Tensor, axis: int, rank: int) -> Tensor:
    """`x` with axes of size 1 added at its end, so that it broadcasts from `axis` of a tensor of that rank."""
    return x.reshape((*x.shape, *[1] * (rank - axis - x.ndim)))
