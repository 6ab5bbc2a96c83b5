"""The names and arguments that the array API standard has beyond NumPy's older ones."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from brim import _core as core
from brim._core import DType, Tensor, detail
from brim._dialect import either
from brim._generated import functions

if TYPE_CHECKING:
    from brim._types import DTypeLike, TensorLike

__all__ = [
    "acos", "acosh", "asarray", "asin", "asinh", "astype", "atan", "atan2", "atanh", "bitwise_invert",
    "bitwise_left_shift", "bitwise_right_shift", "broadcast_arrays", "broadcast_shapes", "can_cast", "concat",
    "cumulative_prod", "cumulative_sum", "finfo", "iinfo", "isdtype", "matrix_transpose", "permute_dims", "pow",
    "result_type", "unique", "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip

VERSION = "2025.12"
_KINDS = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float", "bfloat"),
    "complex floating": ("complex",),
    "numeric": ("int", "uint", "float", "bfloat", "complex"),
}
_FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}
_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"

acos, acosh, asin, asinh = core.arccos, core.arccosh, core.arcsin, core.arcsinh
atan, atan2, atanh, pow = core.arctan, core.arctan2, core.arctanh, core.power
bitwise_invert, bitwise_left_shift, bitwise_right_shift = core.invert, core.left_shift, core.right_shift
concat, permute_dims = core.concatenate, core.transpose


class Counted(NamedTuple):
    values: Tensor
    counts: Tensor


class Inverted(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def asarray(obj: TensorLike, dtype: DTypeLike | None = None, *, device: str | None = None, copy: Any = None) -> Tensor:
    """A tensor as it is, with its history, and a copy of anything else. With `copy=False`, it shares an array."""
    if not isinstance(obj, Tensor) and copy is not False:
        return core.tensor(obj, dtype, device)
    if not isinstance(obj, Tensor) and not hasattr(obj, "__dlpack__"):
        raise ValueError(f"asarray: a {type(obj).__name__} cannot become a tensor without a copy")
    x = obj if isinstance(obj, Tensor) else core.from_dlpack(obj)
    result = x.to(dtype=dtype, device=device)
    if copy is False and (result.dtype, result.device) != (x.dtype, x.device):
        raise ValueError("asarray: another dtype or device needs a copy")
    return result.copy() if copy else result


def astype(x: Tensor, dtype: DTypeLike, *, copy: bool = True, device: str | None = None) -> Tensor:
    """The same values in another dtype."""
    return x.to(dtype=dtype, device=device)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that all of these broadcast to."""
    masks = (core.broadcast_to(core.tensor(False), shape) for shape in shapes)
    return functools.reduce(core.logical_or, masks, core.tensor(False)).shape


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Each in the shape that they all broadcast to."""
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(core.broadcast_to(x, shape) for x in arrays)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of arithmetic on all of these. A Python number counts only if it is of a higher kind."""
    numbers = [x for x in arrays_and_dtypes if type(x) in (bool, int, float, complex)]
    dtypes = [_dtype_of(x) for x in arrays_and_dtypes if type(x) not in (bool, int, float, complex)]
    sample = core.zeros(1, functools.reduce(core.promote_types, dtypes, DType("bool")))
    return functools.reduce(lambda x, number: x * type(number)(1), numbers, sample).dtype


def _dtype_of(x: Any) -> DType:
    return DType(x.dtype if hasattr(x, "ndim") and not isinstance(x, type) else x)


def can_cast(from_: Any, to: DTypeLike) -> bool:
    """Whether promotion can take the one dtype to the other."""
    try:
        return core.promote_types(_dtype_of(from_), to) == to
    except TypeError:  # uint64 and a signed integer have no common dtype
        return False


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether it is this dtype, of a kind such as "real floating", or one of a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    return DType(dtype).name.startswith(_KINDS[kind]) if kind in _KINDS else DType(dtype) == DType(kind)


class finfo:
    """The limits of a floating dtype, as Python's numbers."""

    def __init__(self, type: Any = "float32") -> None:
        name = _dtype_of(type).name
        self.dtype = DType({"complex64": "float32", "complex128": "float64"}.get(name, name))
        if not self.dtype.is_floating_point:
            raise ValueError(f"finfo: {name} is no floating dtype")
        self.bits, fraction = 8 * self.dtype.itemsize, _FRACTION_BITS[self.dtype.name]
        highest_exponent = 2 ** (self.bits - fraction - 2) - 1
        self.eps = 2.0**-fraction
        self.max = (2 - self.eps) * 2.0**highest_exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - highest_exponent)
        self.resolution = 10.0 ** -int(fraction * math.log10(2))


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: Any) -> None:
        self.dtype = _dtype_of(type)
        if not isdtype(self.dtype, "integral"):
            raise ValueError(f"iinfo: {self.dtype} is no integer dtype")
        self.bits = 8 * self.dtype.itemsize
        self.min = -(2 ** (self.bits - 1)) if isdtype(self.dtype, "signed integer") else 0
        self.max = self.min + 2**self.bits - 1


def _running(function: Any, neutral: int, x: Tensor, axis: int | None, dtype: Any, include_initial: bool) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ValueError(f"a tensor with {x.ndim} axes needs an axis to run along")
    result = function(x, axis, dtype)
    return core.pad(result, {axis or 0: (1, 0)}, constant_values=neutral) if include_initial else result


def cumulative_sum(x: Tensor, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """`cumsum`, which may start with 0."""
    return _running(core.cumsum, 0, x, axis, dtype, include_initial)


def cumulative_prod(x: Tensor, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """`cumprod`, which may start with 1."""
    return _running(core.cumprod, 1, x, axis, dtype, include_initial)


def matrix_transpose(x: Tensor) -> Tensor:
    """The last two axes swapped."""
    return x.mT


def unique(
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements or slices in order, and those of the other results of `unique_all` that are asked for."""
    values, *others = functions.unique_all(ar, axis=axis, equal_nan=equal_nan)
    wanted = [
        x for x, is_wanted in zip(others, (return_index, return_inverse, return_counts), strict=True) if is_wanted
    ]
    return (values, *wanted) if wanted else values


def unique_values(x: TensorLike) -> Tensor:
    """The distinct elements in order. Each NaN is one of its own."""
    return functions.unique_all(x).values


def unique_counts(x: TensorLike) -> Counted:
    """`unique_values`, and how often each stands in `x`."""
    return Counted(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: TensorLike) -> Inverted:
    """`unique_values`, and each element's place among them."""
    return Inverted(*unique(x, return_inverse=True, equal_nan=False))


class NamespaceInfo:
    """What `__array_namespace_info__()` gives."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return ("cpu", "cuda") if detail.is_available() else ("cpu",)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        names = {"real floating": "float32", "complex floating": "complex64", "integral": "int64", "indexing": "int64"}
        return {kind: DType(name) for kind, name in names.items()}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        return {name: DType(name) for name in _DTYPES.split() if kind is None or isdtype(name, kind)}


def _diff(x: Tensor, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    def as_part(end: Any) -> Tensor:
        part = asarray(end, device=x.device)
        return part if part.ndim else core.broadcast_to(part, core.sum(x, axis, keepdims=True).shape)

    parts = [as_part(part) for part in (prepend, x, append) if part is not None]
    return core.diff(core.concatenate(parts, axis), n, axis)


def install(brim: dict[str, Any]) -> None:
    """Adds what is no new function: the arguments that older ones lack, and the tensor's part."""

    def namespace(x: Tensor, *, api_version: str | None = None) -> Any:
        if api_version is not None and not "2021.12" <= api_version <= VERSION:
            raise ValueError(f"Brim has the array API up to {VERSION}, and not {api_version}")
        return sys.modules["brim"]

    def from_dlpack(x: Any, *, device: str | None = None, copy: bool | None = None) -> Tensor:
        return asarray(core.from_dlpack(x), device=device, copy=copy)

    for name, other, keywords in [
        ("diff", _diff, "prepend append"),
        ("from_dlpack", from_dlpack, "device copy"),
        ("reshape", lambda x, shape, *, copy: core.reshape(x, shape), "copy"),
        ("sort", lambda x, *args, stable, **kwargs: functions.sort(x, *args, **kwargs), "stable"),
        ("argsort", lambda x, *args, stable, **kwargs: functions.argsort(x, *args, **kwargs), "stable"),
    ]:
        brim[name] = either(brim[name], other, keywords.split())  # type: ignore[arg-type]
    brim.update(__array_api_version__=VERSION, __array_namespace_info__=NamespaceInfo)
    Tensor.__array_namespace__ = namespace  # type: ignore[method-assign, assignment]
    Tensor.to_device = lambda x, device, *, stream=None: x.to(device=device)  # type: ignore[method-assign, misc]
