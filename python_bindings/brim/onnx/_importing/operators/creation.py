"""Constants, ranges and sizes, and the choice between two graphs."""

from typing import Any

import numpy as np

import brim
from brim import Tensor
from brim._core import detail
from brim.onnx._dtypes import FLOATS, dtype_of
from brim.onnx._importing.converters import imports
from brim.onnx._importing.graph import Graph
from brim.onnx._importing.values import (
    Number,
    Numbers,
    Value,
    as_tensor,
    axis_in,
    constant,
    is_readable,
    number,
    sizes,
    widened,
)
from brim.onnx._sizes import larger, on_axis


@imports("Constant")
def literal(
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    forms: list[tuple[Any, Any]] = [(value, None), (value_float, np.float32), (value_floats, np.float32)]
    for given, dtype in [*forms, (value_int, np.int64), (value_ints, np.int64)]:
        if given is not None:
            return constant(np.asarray(given, dtype))
    raise ValueError("it has no value")


@imports("ConstantOfShape")
def constant_of_shape(shape: Numbers, *, value: np.ndarray | None = None) -> Tensor:
    return brim.zeros(shape) if value is None else brim.full(shape, value.item(), value.dtype)


@imports("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return sizes(x.shape[start:end])


@imports("Size")
def size_of(x: Value) -> Value:
    return sizes(x.size)


@imports("Range")
def arange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Tensor:
    first = as_tensor(start)
    if first.dtype not in FLOATS:
        return brim.arange(number(start), number(limit), number(delta), first.dtype)
    if all(map(is_readable, (start, limit, delta))):
        count = brim.arange(float(number(start)), float(number(limit)), float(number(delta)), brim.float64).size
    else:
        span = as_tensor(limit).astype(brim.float64) - first
        count = larger(detail.as_size(brim.ceil(span / as_tensor(delta)).astype(brim.int64)), 0)
    step = widened(as_tensor(delta))
    return (brim.arange(count, dtype=step.dtype) * step + first).astype(first.dtype)


@imports("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    if x.ndim != 2:
        raise ValueError(f"the input must be a matrix, and has shape {x.shape}")
    return brim.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else dtype_of(dtype), device=x.device)


@imports("OneHot")
def one_hot(indices: Tensor, depth: Value, values: Tensor, *, axis: int) -> Tensor:
    count = int(number(depth)) if is_readable(depth) else number(as_tensor(depth).astype(brim.int64))
    axis = axis_in(axis, indices.ndim + 1)
    labels = brim.expand_dims(indices.astype(brim.int64), axis)
    classes = on_axis(brim.arange(count, device=indices.device), axis, labels.ndim)
    return brim.where(brim.where(labels < 0, labels + count, labels) == classes, values[1], values[0])


@imports("If")
def choose(condition: Number, *captured: Value, then_branch: Graph, else_branch: Graph) -> list[Value]:
    """Under a trace the choice is a guard."""
    return (then_branch if condition else else_branch).run(captured)
