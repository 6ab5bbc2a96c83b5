"""The ONNX nodes for each operator that the rules leave."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from onnx import numpy_helper

import brim
from brim import DType, Tensor
from brim._core import detail
from brim.onnx._exporting.builder import Builder, Size
from brim.onnx._exporting.dtypes import ELEMENT_TYPES, FLOATS
from brim.onnx._exporting.inference import Shape


@dataclass
class Value:
    name: str
    dtype: DType
    shape: Shape
    # Where it comes from: an operator and its operands, or data.
    op: str = ""
    operands: list[Value] = field(default_factory=list)
    data: Tensor | None = None


# It takes the builder, the inputs as `Value`s and the attributes by name, and gives the names of the results.
Emitter = Callable[..., str | list[str]]
EMITTERS: dict[str, Emitter] = {}


def emits(op: str) -> Callable[[Emitter], Emitter]:
    return lambda emitter: EMITTERS.setdefault(op, emitter)


def _register_alike(op: str, onnx_op: str) -> None:
    emits(op)(lambda b, *inputs, **attributes: b(onnx_op, *(x.name for x in inputs), **attributes))


def _register_bitwise(op: str, onnx_op: str) -> None:
    emits(op)(lambda b, x, y: b(onnx_op if x.dtype == brim.bool else f"Bitwise{onnx_op}", x.name, y.name))


def _register_reduction(op: str, onnx_op: str) -> None:
    emits(op)(lambda b, x, axes: b(onnx_op, x.name, b.constant(axes)) if axes else x.name)


ALIKE = {name: entry.onnx for name, entry in detail.catalog("functions").items() if entry.onnx}
# Their Python functions are not published with an ONNX name, or they have none.
_OTHERS = {
    "argmax": "ArgMax",
    "argmin": "ArgMin",
    "concatenate": "Concat",
    "equal": "Equal",
    "gelu": "Gelu",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "log_softmax": "LogSoftmax",
    "matmul": "MatMul",
    "round": "Round",
    "softmax": "Softmax",
    "where": "Where",
}
for _op, _onnx_op in (ALIKE | _OTHERS).items():
    _register_alike(_op, _onnx_op)
for _op in ("and", "or", "xor"):
    _register_bitwise(f"bitwise_{_op}", _op.title())
for _op in ("sum", "prod", "max", "min"):
    _register_reduction(_op, f"Reduce{_op.title()}")

EMITTERS |= {
    "arange": lambda b, start, stop, step: b("Range", *map(b.scalar, (start, stop, step))),
    "astype": lambda b, x, dtype: b.cast(x.name, DType(dtype)),
    "broadcast_to": lambda b, x, shape: b("Expand", x.name, b.vector(shape)),
    "cumsum": lambda b, x, axis: b("CumSum", x.name, b.constant(axis)),
    "gelu_tanh": lambda b, x: b("Gelu", x.name, approximate="tanh"),
    "not_equal": lambda b, x, y: b("Not", b("Equal", x.name, y.name)),
    "repeated_positions": lambda b, mask, total: b("Squeeze", b("NonZero", mask.name), b.constant([0])),
    "rsqrt": lambda b, x: b("Reciprocal", b("Sqrt", x.name)),
    "silu": lambda b, x: b("Mul", x.name, b("Sigmoid", x.name)),
    "size": lambda b, x, axis: b.size(x.name, axis),
    "size_from_data": lambda b, x: x.name,
}


@emits("floor_divide")
def floor_divide(b: Builder, x: Value, y: Value) -> str:
    """Of integers. Div truncates, which is one too many where its remainder is not that of Mod."""
    quotient = b("Div", x.name, y.name)
    agree = b("Equal", b("Sub", x.name, b("Mul", quotient, y.name)), b("Mod", x.name, y.name))
    return b("Sub", quotient, b.cast(b("Not", agree), x.dtype))


@emits("remainder")
def remainder(b: Builder, x: Value, y: Value) -> str:
    if x.dtype not in FLOATS:
        return b("Mod", x.name, y.name)
    rest = b("Mod", x.name, y.name, fmod=1)
    has_other_sign = b("Less", b("Mul", rest, b("Sign", y.name)), b.constant(0, x.dtype))
    return b("Where", has_other_sign, b("Add", rest, y.name), rest)


@emits("full")
def full(b: Builder, shape: list[Size], value: Any, dtype: str) -> str:
    element = brim.full(1, value, dtype).numpy()
    if element.dtype.name == "bfloat16":  # ONNX Runtime's ConstantOfShape lacks it
        return b.cast(full(b, shape, value, "float32"), brim.bfloat16)  # type: ignore[arg-type]
    return b("ConstantOfShape", b.vector(shape), value=numpy_helper.from_array(element))


@emits("uniform")
def uniform(b: Builder, state: Value, shape: list[Size], dtype: str, skip: int) -> str:
    zeros = b("ConstantOfShape", b.vector(shape))
    return b("RandomUniformLike", zeros, draw=f"{state.name} {skip}", dtype=ELEMENT_TYPES[DType(dtype)])


@emits("reshape")
def reshape(b: Builder, x: Value, shape: list[Size]) -> str:
    return x.name if shape == list(x.shape) else b("Reshape", x.name, b.vector(shape), allowzero=1)


@emits("transpose")
def transpose(b: Builder, x: Value, axes: list[int]) -> str:
    order = [axis % len(axes) for axis in axes]
    return x.name if order == sorted(order) else b("Transpose", x.name, perm=order)


@emits("slice")
def cut(b: Builder, x: Value, axis: int, start: Size, stop: Size, step: int, is_index: bool) -> str:
    if is_index:
        return b("Gather", x.name, b.vector([start]), axis=axis)
    if step < 0 and not (isinstance(start, int) and start >= -1 and isinstance(stop, int) and stop < 2**31 - 1):
        # Backwards from before the first element, ONNX takes that one. And its runtime reads the greatest end as none.
        size = b.size(x.name, axis)
        is_before = b("Less", b.scalar(start), b("Neg", size))
        stop = b("Where", is_before, size, b("Min", b.scalar(stop), size))
    return b("Slice", x.name, *(b.vector([entry]) for entry in (start, stop, axis, step)))


@emits("pad")
def pad(b: Builder, x: Value, widths: list[Size], mode: str, constant_values: list[Any], **_: Any) -> str:
    value = [b.constant(brim.full((), constant_values[0], x.dtype), x.dtype)] if constant_values else []
    return b("Pad", x.name, b.vector(widths[::2] + widths[1::2]), *(value if mode == "constant" else []), mode=mode)


def _spread(b: Builder, x: str, like: Value, axis: int) -> str:
    """Broadcasts `x` to the sizes of `like` on every axis but one."""
    sizes = [b.size(like.name, i) if size is None else size for i, size in enumerate(like.shape)]
    sizes[axis] = 1
    return x if set(sizes) == {1} else b("Expand", x, b.vector(sizes))


def _as_indices(b: Builder, indices: Value, allow_negative: bool) -> str:
    if not allow_negative:
        # ONNX would count it from the end, and refuses one that is out of range.
        wide = b.cast(indices.name, brim.int64)
        return b("Where", b("Less", wide, b.constant(0)), b.constant(2**62), wide)
    return indices.name if indices.dtype in (brim.int32, brim.int64) else b.cast(indices.name, brim.int64)


@emits("take_along_axis")
def take_along_axis(b: Builder, x: Value, indices: Value, axis: int, allow_negative: bool, caller: str) -> str:
    positions = _as_indices(b, indices, allow_negative)
    if all(size == 1 for i, size in enumerate(indices.shape) if i != axis % len(x.shape)):
        return b("Gather", x.name, b("Reshape", positions, b.constant([-1])), axis=axis)
    return b("GatherElements", _spread(b, x.name, indices, axis), _spread(b, positions, x, axis), axis=axis)


@emits("embedding")
def embedding(b: Builder, table: Value, indices: Value, frozen_row: int) -> str:
    return b("Gather", table.name, _as_indices(b, indices, False))


@emits("scatter_add")
def scatter_add(
    b: Builder, x: Value, indices: Value, updates: Value, axis: int, allow_negative: bool, caller: str
) -> str:
    positions = _spread(b, _as_indices(b, indices, allow_negative), x, axis)
    values = b("Expand", updates.name, b("Shape", positions))
    return b("ScatterElements", x.name, positions, values, axis=axis, reduction="add")


@emits("last_writers")
def last_writers(b: Builder, positions: Value, size: Size) -> str:
    count, one = b.scalar(size), b.constant(1)
    writers = b("Range", count, b("Add", count, b.size(positions.name, 0)), one)
    return b("ScatterElements", b("Range", b.constant(0), count, one), positions.name, writers, reduction="max")


@emits("topk_indices")
def topk_indices(b: Builder, x: Value, k: Size, axis: int, largest: bool) -> str:
    return b.several(2, "TopK", x.name, b.vector([k]), axis=axis, largest=int(largest))[1]


@emits("require")
def require(b: Builder, condition: Value, message: str) -> str:
    return b("Equal", b.check(condition.name, message), b.constant(0))


@emits("fft_of_pairs")
def fft_of_pairs(b: Builder, x: Value) -> str:
    return b("DFT", x.name, "", b.constant(-2))
