"""The functions whose names NumPy lacks."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from brim import _core as core
from brim._array_api import asarray
from brim._autograd import no_grad
from brim._core import DType, Tensor
from brim._generated import functions, linalg

if TYPE_CHECKING:
    from brim._types import DTypeLike, Sizes, TensorLike

__all__ = [
    "FloatTensor", "LongTensor", "Size", "_assert", "addcdiv", "addcmul", "addmm", "as_tensor", "baddbmm", "bmm",
    "bucketize", "cat",
    "cdouble", "cfloat", "chunk", "clamp", "clamp_max", "clamp_min", "clone", "complex", "device", "div",
    "double", "eq", "float", "from_numpy", "gather", "ge", "get_default_dtype", "gt", "half", "index_select",
    "inference_mode", "int", "is_floating_point", "is_tensor", "le", "lerp", "long", "lt", "masked_fill",
    "masked_select", "mm", "movedim", "mul", "narrow", "ne", "neg", "norm", "normal", "numel", "permute", "polar",
    "repeat_interleave", "scatter", "short", "sub", "take_along_dim", "unbind", "unsqueeze", "view_as_complex",
    "view_as_real",
]  # fmt: skip

Int = builtins.int
Number = builtins.float
half, float, double, cfloat, cdouble = map(DType, ("float16", "float32", "float64", "complex64", "complex128"))
short, int, long = map(DType, ("int16", "int32", "int64"))
eq, ne, lt, le, gt, ge = core.equal, core.not_equal, core.less, core.less_equal, core.greater, core.greater_equal
mul, neg, mm, bmm, movedim = core.multiply, core.negative, core.matmul, core.matmul, core.moveaxis
as_tensor, from_numpy, inference_mode, Size = asarray, core.from_dlpack, no_grad, tuple


class device(str):
    """The name of a device, "cpu" or "cuda", which is also its `type`."""

    __slots__ = ()

    @property
    def type(self) -> str:
        return str(self).partition(":")[0]


def _along(x: Tensor, dim: Int, key: Any) -> tuple[Any, ...]:
    if not -x.ndim <= dim < x.ndim:
        raise IndexError(f"dim {dim} is out of range for a tensor with {x.ndim} axes")
    return (*[slice(None)] * (dim % x.ndim), key)


def _typed(dtype: DType, *data: Any) -> Tensor:
    are_sizes = all(hasattr(x, "__index__") and not hasattr(x, "__len__") for x in data)
    return core.zeros(data, dtype) if are_sizes else asarray(data[0], dtype, *data[1:])


def FloatTensor(*data: Any) -> Tensor:
    """A float32 tensor from numbers, or zeros of the sizes given."""
    return _typed(float, *data)


def LongTensor(*data: Any) -> Tensor:
    """An int64 tensor from numbers, or zeros of the sizes given."""
    return _typed(long, *data)


def _assert(condition: Any, message: str) -> None:
    """`assert`, as a call."""
    if not condition:
        raise AssertionError(message)


def get_default_dtype() -> DType:
    """Always float32."""
    return float


def is_tensor(obj: object) -> bool:
    """Whether it is a `Tensor`."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether its dtype is real and floating."""
    return input.dtype.is_floating_point


def numel(input: Tensor) -> Int:
    """The number of elements."""
    return input.numel()


def clone(input: Tensor) -> Tensor:
    """The present value, with its history."""
    return input.copy()


def cat(tensors: Sequence[Tensor], dim: Int = 0, *, axis: Int | None = None) -> Tensor:
    """`concatenate`, which passes over an empty vector among tensors with more axes."""
    rank = max((x.ndim for x in tensors), default=0)
    return core.concatenate([x for x in tensors if x.ndim == rank or x.shape != (0,)], dim if axis is None else axis)


def unsqueeze(input: Tensor, dim: Int) -> Tensor:
    """`expand_dims`"""
    return core.expand_dims(input, dim)


def permute(input: Tensor, dims: Sizes) -> Tensor:
    """The axes in the order given."""
    return core.transpose(input, dims)


def narrow(input: Tensor, dim: Int, start: Int, length: Int) -> Tensor:
    """So many positions of an axis."""
    part = input[_along(input, dim, slice(start, None))][_along(input, dim, slice(length))]
    if part.shape[dim] != length:
        raise IndexError(f"narrow: {length} positions from {start} do not fit an axis of {input.shape[dim]}")
    return part


def split(tensor: Tensor, split_size_or_sections: Any, dim: Int = 0) -> tuple[Tensor, ...]:
    """Into pieces of one size, of which the last may be shorter, or of each of these sizes."""
    size, sizes = tensor.shape[dim], split_size_or_sections
    if not isinstance(sizes, tuple | list):
        if sizes <= 0 and size > 0:
            raise ValueError(f"split: the size of a piece must be at least 1, and is {sizes}")
        return tuple(core.split(tensor, [sizes * i for i in range(1, (size - 1) // sizes + 1 if size > 0 else 0)], dim))
    *cuts, total = itertools.accumulate(sizes)
    if total != size:
        raise ValueError(f"split: the sizes {list(sizes)} must add up to {size}")
    return tuple(core.split(tensor, cuts, dim))


def chunk(input: Tensor, chunks: Int, dim: Int = 0) -> tuple[Tensor, ...]:
    """Into that many pieces of one size, of which the last may be shorter, or missing."""
    if chunks <= 0:
        raise ValueError(f"chunk: chunks must be at least 1, and is {chunks}")
    size = input.shape[dim]
    return split(input, (size + chunks - 1) // chunks if size > 0 else [0] * chunks, dim)


def unbind(input: Tensor, dim: Int = 0) -> tuple[Tensor, ...]:
    """`unstack`"""
    return tuple(core.unstack(input, dim))


def repeat_interleave(input: Tensor, repeats: Any, dim: Int | None = None) -> Tensor:
    """NumPy's `repeat`."""
    return core.repeat(input, repeats, dim)


def index_select(input: Tensor, dim: Int, index: Tensor) -> Tensor:
    """`take`"""
    return core.take(input, core.ravel(index), dim)


def take_along_dim(input: Tensor, indices: Tensor, dim: Int | None = None) -> Tensor:
    """`take_along_axis`"""
    return core.take_along_axis(input, indices if dim is not None else core.ravel(indices), dim)


def gather(input: Tensor, dim: Int, index: Tensor) -> Tensor:
    """`take_along_axis`, where `index` may be smaller than the input on the other axes, and does not broadcast."""
    cuts = [slice(None if axis == dim % index.ndim else size) for axis, size in enumerate(index.shape)]
    return core.take_along_axis(input[tuple(cuts)], index, dim)


def _scattered(input: Tensor, dim: Int, index: Tensor, src: Any) -> tuple[list[Tensor], Any]:
    """The position on each axis that each element of `index` names, and the part of `src` that goes there."""
    if index.ndim != input.ndim:
        raise ValueError(f"scatter: the index has {index.ndim} axes, and the input {input.ndim}")
    places = list(core.meshgrid(*(core.arange(size, device=input.device) for size in index.shape), indexing="ij"))
    places[dim] = index
    return places, src[tuple(map(slice, index.shape))] if isinstance(src, Tensor) and src.ndim else src


def scatter(input: Tensor, dim: Int, index: Tensor, src: Any = None, *, value: Any = None) -> Tensor:
    """The input with `src`, or a number, where `gather` reads."""
    places, updates = _scattered(input, dim, index, value if src is None else src)
    result = +input
    result[tuple(places)] = updates
    return result


def scatter_add(input: Tensor, dim: Int, index: Tensor, src: Tensor) -> Tensor:
    """The input with `src` added where `gather` reads."""
    places, updates = _scattered(input, dim, index, src)
    flat = core.arange(input.numel(), device=input.device).reshape(input.shape)[tuple(places)]
    return core.scatter_add(core.ravel(input), core.ravel(flat), core.ravel(updates), 0).reshape(input.shape)


def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    """The input with `value` where the mask is true."""
    return core.where(mask, core.full((), value, input.dtype), input)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where the mask is true."""
    shape = (input == mask).shape
    return core.broadcast_to(input, shape)[core.broadcast_to(mask, shape)]


def bucketize(input: TensorLike, boundaries: Tensor, *, right: bool = False) -> Tensor:
    """`searchsorted`, with the values first."""
    return functions.searchsorted(boundaries, input, "right" if right else "left")


def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """`clip`"""
    return core.clip(input, min, max)


def clamp_min(input: Tensor, min: Any) -> Tensor:
    """`clip` from below."""
    return core.clip(input, min)


def clamp_max(input: Tensor, max: Any) -> Tensor:
    """`clip` from above."""
    return core.clip(input, None, max)


def _scaled(x: Any, factor: Any) -> Any:
    return x if type(factor) is Int and factor == 1 else x * factor


def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    """input + alpha * other"""
    return core.add(input, _scaled(other, alpha))


def sub(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    """input - alpha * other"""
    return core.subtract(input, _scaled(other, alpha))


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """input / other, which may be rounded by "floor" or "trunc"."""
    if rounding_mode not in (None, "floor", "trunc"):
        raise ValueError(f"div: rounding_mode must be None, 'floor' or 'trunc', and is {rounding_mode!r}")
    result = core.divide(input, other) if rounding_mode is None else core.floor_divide(input, other)
    if rounding_mode != "trunc":
        return result
    is_below = (result < 0) & (result * other != input)
    return core.trunc(core.divide(input, other)) if result.dtype.is_floating_point else result + is_below


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    """input + value * tensor1 * tensor2"""
    return input + _scaled(tensor1 * tensor2, value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    """input + value * tensor1 / tensor2"""
    return input + _scaled(tensor1 / tensor2, value)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """beta * input + alpha * mat1 @ mat2. With a `beta` of 0, the input has no effect, even if it is NaN."""
    product = _scaled(mat1 @ mat2, alpha)
    return product if beta == 0 else _scaled(input, beta) + product


baddbmm = addmm


def lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    """input + weight * (end - input)"""
    return input + (end - input) * weight


def norm(input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    """The norm of the elements along axes, or with "nuc" that of matrices."""
    x = input.to(dtype=dtype)
    if p == "nuc":
        return linalg.norm(x, p, dim, keepdim)
    return linalg.vector_norm(x, 2 if p in ("fro", None) else p, dim, keepdim)


def normal(mean: Any = 0.0, std: Any = 1.0, size: Sizes | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """Normal numbers, in the shape that `mean` and `std` broadcast to unless there is a `size`."""
    model = core.add(core.multiply(mean, 1.0), std)
    return mean + std * core.randn(
        model.shape if size is None else size, dtype=dtype or model.dtype, device=model.device
    )


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """real + 1j * imag"""
    return real + imag * 1j


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """abs * exp(1j * angle)"""
    return complex(abs * core.cos(angle), abs * core.sin(angle))


def view_as_real(input: Tensor) -> Tensor:
    """The two parts of each number, along a new last axis."""
    return core.stack([input.real, input.imag], -1)


def view_as_complex(input: Tensor) -> Tensor:
    """Undoes `view_as_real`."""
    return complex(*core.unstack(input, -1))
