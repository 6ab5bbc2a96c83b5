"""Reading and writing at positions that a tensor gives."""

from typing import Any

import brim
from brim import Tensor
from brim.onnx._dtypes import FLOATS
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import Value, are_sizes, as_tensor, axis_in, check_choice, number, widened
from brim.onnx._sizes import along, on_axis


@imports("Gather")
def gather(x: Tensor, indices: Value, *, axis: int) -> Tensor:
    axis = axis_in(axis, x.ndim)
    if indices.ndim == 0 and are_sizes(indices):
        return x[along(axis, number(indices))]
    return x.take(as_tensor(indices), axis)


@imports("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_in(axis, x.ndim)
    # The indices may cover only a corner of the other axes.
    corner = tuple(slice(None if i == axis else size) for i, size in enumerate(indices.shape))
    return x[corner].take_along_axis(indices, axis)


def _key(indices: Tensor, batch_dims: int = 0) -> tuple[Any, ...]:
    rank = indices.ndim - 1
    batches = [on_axis(brim.arange(indices.shape[i], device=indices.device), i, rank) for i in range(batch_dims)]
    return (*batches, *brim.unstack(indices, -1))


@imports("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return x[_key(indices, batch_dims)]


def _positions(x: Tensor) -> Tensor:
    return brim.arange(x.size, device=x.device).reshape(x.shape)


def _put(x: Tensor, key: Any, updates: Tensor) -> Tensor:
    result = brim.positive(x)
    result[key] = updates
    return result


def _scatter(x: Tensor, positions: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """`positions` has the place in the flattened `x` of each update."""
    check_choice("reduction", reduction, "none", "add", "mul", "max", "min", "mean")
    flat, positions, updates = x.ravel(), positions.ravel(), updates.ravel()
    if reduction == "none":
        result = _put(flat, positions, updates)
    elif reduction == "add":
        result = brim.scatter_add(flat, positions, updates, 0)
    elif reduction == "mean":
        wide = widened(flat) if x.dtype in FLOATS else flat.astype(brim.int64)
        totals = brim.scatter_add(wide, positions, updates.astype(wide.dtype), 0)
        counts = brim.scatter_add(brim.ones_like(wide), positions, brim.ones_like(updates, wide.dtype), 0)
        result = (totals / counts if x.dtype in FLOATS else totals // counts).astype(x.dtype)
    else:
        result = _combine(flat, positions, updates, reduction)
    return result.reshape(x.shape)


def _combine(flat: Tensor, positions: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Sorts the updates so that the last one for a position, which wins an assignment, stands for them all."""
    if reduction != "mul":
        updates, order = brim.topk(updates, updates.size, largest=reduction == "min")
        winners = _put(flat, positions.take(order), updates)
        return brim.maximum(flat, winners) if reduction == "max" else brim.minimum(flat, winners)
    positions, order = brim.topk(positions, positions.size)
    products, reach = updates.take(order), 1
    while reach < positions.size:
        factors = brim.where(positions[reach:] == positions[:-reach], products[:-reach], 1).astype(flat.dtype)
        products = products * brim.pad(factors, (reach, 0), constant_values=1)
        reach *= 2
    return flat * _put(brim.ones_like(flat), positions, products)


@imports("Scatter", "ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Tensor:
    return _scatter(x, gather_elements(_positions(x), indices, axis=axis), updates, reduction)


@imports("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    key = _key(indices)
    if key and reduction == "none":
        return _put(x, key, updates)
    return _scatter(x, brim.broadcast_to(_positions(x)[key], updates.shape), updates, reduction)


@imports("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    steps = on_axis(brim.arange(x.shape[time_axis], device=x.device), time_axis, x.ndim)
    ends = on_axis(lengths.astype(brim.int64), batch_axis, x.ndim)
    return x.take_along_axis(brim.where(steps < ends, ends - 1 - steps, steps), time_axis)


# The sizes of these two depend on the data, so they run only eagerly.
@imports("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return brim.argwhere(x).T


@imports("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return x.take(brim.flatnonzero(condition), axis)
