"""Operators that combine or rank the elements along axes."""

import math
from collections.abc import Callable
from typing import Any

import brim
from brim import Tensor
from brim.onnx._dtypes import FLOATS, extreme
from brim.onnx._importing.converters import imports
from brim.onnx._importing.operators.elementwise import divide
from brim.onnx._importing.values import Number, Numbers, axes_in, axis_in, root, widened

# It keeps the reduced axes if its last argument says so.
Reduction = Callable[[Tensor, list[int], bool], Tensor]


def _sum(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    return x.sum(axes, keepdims=keepdims)


def _mean(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    if x.dtype in FLOATS:
        return x.mean(axes, keepdims=keepdims)
    total = _sum(x, axes, keepdims)
    return divide(total, brim.tensor(math.prod(x.shape[axis] for axis in axes), total.dtype))


def _or_if_empty(function: Callable[..., Tensor], highest: bool) -> Reduction:
    """Over no elements, ONNX gives an end of the dtype's range."""

    def reduce(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
        if math.prod(x.shape[axis] for axis in axes) == 0:
            return brim.full(_sum(x, axes, keepdims).shape, extreme(x.dtype, highest), x.dtype, device=x.device)
        return function(x, axes, keepdims=keepdims)

    return reduce


def _real(x: Tensor) -> Tensor:
    return widened(x) if x.dtype in FLOATS else x.astype(brim.float64)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes, keepdims: _sum(abs(x), axes, keepdims),
    "ReduceL2": lambda x, axes, keepdims: root(_sum(_real(x).square(), axes, keepdims), 2),
    "ReduceLogSum": lambda x, axes, keepdims: _sum(_real(x), axes, keepdims).log(),
    "ReduceLogSumExp": _or_if_empty(lambda x, axes, keepdims: brim.logsumexp(_real(x), axes, keepdims=keepdims), False),
    "ReduceMax": _or_if_empty(brim.max, False),
    "ReduceMean": _mean,
    "ReduceMin": _or_if_empty(brim.min, True),
    "ReduceProd": lambda x, axes, keepdims: x.prod(axes, keepdims=keepdims),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keepdims: _sum(widened(x).square(), axes, keepdims),
}


def _register_reduction(op: str, reduce: Reduction) -> None:
    @imports(op)
    def convert(x: Tensor, axes: Numbers | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = axes_in(axes or range(0 if noop_with_empty_axes else x.ndim), x.ndim)
        return reduce(x, chosen, bool(keepdims)).astype(x.dtype)


def _register_search(op: str, search: Callable[..., Tensor]) -> None:
    @imports(op)
    def convert(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return search(x, axis, keepdims=bool(keepdims))
        return x.shape[axis_in(axis, x.ndim)] - 1 - search(brim.flip(x, axis), axis, keepdims=bool(keepdims))


for _op, _reduce in _REDUCTIONS.items():
    _register_reduction(_op, _reduce)
_register_search("ArgMax", brim.argmax)
_register_search("ArgMin", brim.argmin)


@imports("TopK")
def top_k(x: Tensor, k: Number, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    return brim.topk(x, k, axis, bool(largest))


def _register_scan(op: str, scan: Callable[[Tensor, int], Tensor], neutral: Any) -> None:
    @imports(op)
    def convert(x: Tensor, axis: Number, *, exclusive: int, reverse: int) -> Tensor:
        axis = axis_in(axis, x.ndim)
        terms = brim.flip(x, axis) if reverse else x
        if exclusive:
            terms = brim.pad(terms, {axis: (1, -1)}, crop=True, constant_values=neutral)
        result = scan(terms, axis).astype(x.dtype)
        return brim.flip(result, axis) if reverse else result


_register_scan("CumSum", brim.cumsum, 0)
_register_scan("CumProd", brim.cumprod, 1)
