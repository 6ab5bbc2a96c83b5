"""Elementwise operators that ONNX lacks, and dtypes: ONNX promotes nothing, and runtimes lack the narrow ones."""

import math
from collections.abc import Callable

import numpy as np

import brim
from brim import DType, Tensor
from brim.onnx._exporting.calls import Call, rewrites
from brim.onnx._exporting.dtypes import FLOATS, HALVES
from brim.onnx._exporting.emitters import ALIKE

_NARROW_INTEGERS = (brim.bool, brim.int8, brim.uint8, brim.int16, brim.uint16)


def wide(dtype: DType) -> DType:
    """The dtype that a runtime can compute this one in."""
    if dtype in _NARROW_INTEGERS:
        return brim.int32
    return brim.float32 if dtype in HALVES else brim.int64 if dtype == brim.uint32 else dtype


def _in_dtype(call: Call, dtype: DType, positions: range | None = None) -> list[Tensor] | None:
    chosen = positions or range(len(call.inputs))
    if all(call.inputs[i].dtype == dtype for i in chosen):
        return None
    return call.again([x.astype(dtype) if i in chosen else x for i, x in enumerate(call.inputs)])


def _promoted(a: Tensor, b: Tensor) -> DType:
    return brim.maximum(a, b).dtype


def _log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of 1 + x."""
    total = 1 + x
    return brim.where(total == 1, x, total.log() * brim.where(abs(x) < 1, x / (total - 1), 1))


def _expm1(x: Tensor) -> Tensor:
    power = x.exp()
    return brim.where(power == 1, x, (power - 1) * brim.where(abs(x) < 1, x / power.log(), 1))


def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    def is_negative(a: Tensor) -> Tensor:
        return (a < 0) | (1 / a < 0)  # -0 too

    slope = brim.where(y == 0, 0 * abs(brim.sign(x)), brim.where(abs(y) == abs(x), 1, abs(y / x)))
    angle = brim.arctan(slope)
    angle = brim.where(is_negative(x), math.pi - angle, angle)
    return brim.where(is_negative(y), -angle, angle)


# The engine's instructions that ONNX lacks. An operator with no rule becomes the instructions of its formula.
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "arctan2": _arctan2,
    "expm1": _expm1,
    "log1p": _log1p,
    "trunc": lambda x: brim.where(x < 0, brim.ceil(x), brim.floor(x)),
}


@rewrites(*_FORMULAS)
def by_formula(call: Call) -> Tensor:
    return _FORMULAS[call.op](*(x.astype(wide(call.dtypes[0])) for x in call.inputs))


@rewrites("left_shift", "right_shift")
def shift(call: Call) -> Tensor:
    """ONNX shifts unsigned integers alone, and by less than their width."""
    dtype = brim.uint64 if call.dtypes[0] == brim.uint64 else brim.int64
    x, count = call.inputs[0].astype(dtype), call.inputs[1].astype(brim.int64)
    powers = brim.tensor(np.uint64(1) << np.arange(64, dtype=np.uint64)).astype(dtype)
    is_left = call.op == "left_shift"
    fits = (count >= 0) & (count < (64 if is_left or dtype == brim.uint64 else 63))
    factor = powers.take(brim.where(fits, count, 0))
    if is_left:
        return x * factor * fits.astype(dtype)
    return x // factor * fits.astype(dtype) - (~fits & (x < 0)).astype(dtype)


@rewrites("floor_divide")
def floor_quotient(call: Call) -> Tensor | None:
    if call.dtypes[0] not in FLOATS:
        return None
    a, b = (x.astype(wide(call.dtypes[0])) for x in call.inputs)
    # A quotient that has been rounded up to a whole number would be one too many.
    exact = ((a - a % b) / b).round()
    by_infinity = brim.where(a * brim.sign(b) < 0, -1 + 0 * a, 0 * a)
    return brim.where(b == 0, a / b, brim.where(brim.isinf(b), by_infinity, exact))


@rewrites("floor", "ceil", "round")
def of_whole_numbers(call: Call) -> Tensor | None:
    return None if call.dtypes[0] in FLOATS else call.inputs[0]


@rewrites("relu")
def relu_of_integers(call: Call) -> Tensor | None:
    return None if call.dtypes[0] in FLOATS else brim.maximum(call.inputs[0], 0)


@rewrites("negative", "power", "matmul")
def as_signed(call: Call) -> list[Tensor] | None:
    """ONNX or its runtime has these for signed integers alone, which wrap to the same bits."""
    return _in_dtype(call, brim.int64) if call.dtypes[0] == brim.uint64 else None


@rewrites("bitwise_and", "bitwise_or", "bitwise_xor", "concatenate")
def in_own_dtype(call: Call) -> list[Tensor] | None:
    return _in_dtype(call, call.dtypes[0])


@rewrites("equal", "not_equal", "less", "less_equal")
def compare(call: Call) -> list[Tensor] | None:
    return _in_dtype(call, wide(_promoted(*call.inputs)))


@rewrites("where")
def select(call: Call) -> list[Tensor] | None:
    condition, a, b = call.inputs
    if condition.dtype != brim.bool:
        return call.again([condition.astype(brim.bool), a, b])
    return _in_dtype(call, brim.int64 if call.dtypes[0] == brim.uint64 else wide(call.dtypes[0]), range(1, 3))


@rewrites(
    *ALIKE, "avg_pool", "cumsum", "floor_divide", "gelu", "gelu_tanh", "log_softmax", "max", "min", "normalize", "prod",
    "remainder", "round", "rsqrt", "scale_shift", "silu", "softmax", "sum",
)  # fmt: skip
def in_wide_dtype(call: Call) -> list[Tensor] | None:
    return _in_dtype(call, wide(call.dtypes[0]))


@rewrites("argmax", "argmin", "topk_indices")
def search(call: Call) -> list[Tensor] | None:
    return _in_dtype(call, wide(call.inputs[0].dtype))


@rewrites("matmul", "convolution", "conv_transpose")
def product(call: Call) -> list[Tensor] | None:
    """These keep float16, in which a runtime may be faster."""
    return None if call.dtypes[0] == brim.float16 else _in_dtype(call, wide(call.dtypes[0]))


@rewrites("broadcast_to", "take_along_axis")
def expand(call: Call) -> list[Tensor] | None:
    """ONNX Runtime's Expand lacks bfloat16."""
    return _in_dtype(call, brim.float32, range(1)) if call.dtypes[0] == brim.bfloat16 else None


@rewrites("scatter_add")
def scatter(call: Call) -> list[Tensor] | None:
    return _in_dtype(call, wide(call.dtypes[0]), range(0, 3, 2))
