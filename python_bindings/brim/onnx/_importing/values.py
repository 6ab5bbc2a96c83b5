"""What flows through an imported graph: tensors, and NumPy arrays for what is known without a tensor's data.

An array is a small constant, or int64 sizes. Under a trace, one that holds `Dim`s has the dtype `object`.
"""

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np

import brim
from brim import Dim, Tensor
from brim._core import detail
from brim.onnx._dtypes import FLOATS, HALVES

Value = Tensor | np.ndarray

# A converter's parameter with one of these annotations gets the input's content, and not a tensor.
Numbers = list[Any]
Number = Annotated[Any, "one number"]

_LARGEST_ARRAY = 1024
_MAX_SIZES = 64  # two for each axis


def constant(value: Value) -> Value:
    """A small one can be read under a trace, and a large one is not copied at each use."""
    return np.asarray(value) if value.size <= _LARGEST_ARRAY else as_tensor(value)


def sizes(items: Any) -> np.ndarray:
    """Nested ints and `Dim`s as a value."""
    array = np.array(items, object)
    return array if any(isinstance(item, Dim) for item in array.flat) else array.astype(np.int64)


def are_sizes(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in (np.int64, object) and value.size <= _MAX_SIZES


def as_tensor(value: Value) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if value.dtype != object:
        return brim.tensor(value)
    items = [brim.tensor(item, brim.int64) for item in value.flat]
    return items[0] if value.ndim == 0 else brim.stack(items).reshape(value.shape)


def is_readable(value: Value) -> bool:
    return value.dtype != object if isinstance(value, np.ndarray) else not detail.is_tracing()


def numbers(value: Value) -> Numbers:
    """The elements in order. Those that a graph computes must be integers, and are `Dim`s."""
    if isinstance(value, np.ndarray) or is_readable(value):
        return value.reshape(-1).tolist()
    if value.dtype in FLOATS:
        raise ValueError("in a graph, a floating input that decides a size must be a constant")
    # The least integer is no size. As the end of a slice, the next one means the same.
    flat = brim.maximum(value.reshape(-1).astype(brim.int64), -(2**63) + 1)
    return [detail.as_size(flat[i]) for i in range(len(flat))]


def number(value: Value) -> Number:
    items = numbers(value)
    if len(items) != 1:
        raise ValueError(f"expected one number, and got {len(items)}")
    return items[0]


def axis_in(axis: Any, rank: int) -> int:
    if not -rank <= int(axis) < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} axes")
    return int(axis) % rank


def axes_in(axes: Iterable[Any], rank: int) -> list[int]:
    return [axis_in(axis, rank) for axis in axes]


def widened(x: Tensor) -> Tensor:
    """For a formula of several steps, which a half type would round after each."""
    return x.astype(brim.float32) if x.dtype in HALVES else x


def root(total: Tensor, p: float) -> Tensor:
    """The last step of a norm, whose gradient at a zero vector is zero, as in PyTorch."""
    is_zero = total == 0
    rest = brim.where(is_zero, 1, total)
    return brim.where(is_zero, 0, rest.sqrt() if p == 2 else rest ** (1 / p))


def check_choice(attribute: str, value: Any, *known: Any) -> None:
    if value not in known:
        raise ValueError(f"{attribute} {value!r} is not one of {', '.join(map(str, known))}")
