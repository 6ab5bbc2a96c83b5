"""Slices, and operators that only hand on or broadcast their inputs."""

from typing import Any

import brim
from brim import Dim, Tensor
from brim.onnx._exporting.calls import Call, rewrites
from brim.onnx._exporting.sizes import along


@rewrites("detach", "to_device")
def hand_on(call: Call) -> Tensor:
    return call.inputs[0]


@rewrites("custom_gradient")
def results_alone(call: Call) -> list[Tensor]:
    return call.inputs[: call["results"]]


@rewrites("full_like")
def full_like(call: Call) -> Tensor:
    return brim.full(call.inputs[0].shape, call["value"], call.dtypes[0])


@rewrites("broadcast_to")
def broadcast_to_nothing(call: Call) -> Tensor | None:
    """ONNX Runtime drops an Expand from size 1 to 0."""
    is_empty = any(isinstance(size, int) and size == 0 for size in call["shape"])
    return brim.zeros(call["shape"], call.dtypes[0]) if is_empty else None


@rewrites("update_slice")
def update_slice(call: Call) -> Tensor:
    x, values = call.inputs
    axis = call["axis"] % x.ndim
    positions = brim.invoke("slice", [brim.arange(x.shape[axis])], **call.attributes | {"axis": 0})
    result = brim.positive(x)
    result[along(axis, positions)] = values
    return result


@rewrites("put_slices")
def put_slices(call: Call) -> Tensor:
    x, indices, values = call.inputs
    size = x.shape[call["axis"]]
    writers = brim.invoke("last_writers", [brim.arange(size).take(indices)], size=size)
    return brim.concatenate([x, values], call["axis"]).take(writers, call["axis"])


@rewrites("repeated_positions")
def repeat_by_counts(call: Call) -> Tensor | None:
    """The position grows by 1 where each count ends. A mask has NonZero."""
    counts = call.inputs[0]
    if counts.dtype == brim.bool:
        return None
    ends = counts.astype(brim.int64).cumsum(0)
    return brim.scatter_add(brim.zeros(call["total"] + 1, brim.int64), ends, brim.ones_like(ends), 0)[:-1].cumsum(0)


@rewrites("sum_to")
def sum_to(call: Call) -> Tensor:
    x = call.inputs[0]
    shape: list[Any] = call["shape"]
    added = x.ndim - len(shape)
    x = x.sum(list(range(added)))
    for axis, size in enumerate(shape):
        if isinstance(size, Dim):
            x = brim.where(brim.tensor(size) == 1, x.sum(axis, keepdims=True), x)[along(axis, slice(size))]
        elif size == 1:
            x = x.sum(axis, keepdims=True)
    return x
