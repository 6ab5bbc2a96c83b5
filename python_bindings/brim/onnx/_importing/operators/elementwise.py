"""Arithmetic, comparisons, logic and casts."""

import functools
from collections.abc import Callable

import numpy as np

import brim
from brim import Tensor
from brim._core import detail
from brim.onnx._dtypes import FLOATS, dtype_of
from brim.onnx._importing.converters import imports
from brim.onnx._importing.size_rules import truncated_quotient
from brim.onnx._importing.values import Value, as_tensor, axis_in, check_choice, is_readable
from brim.onnx._sizes import on_axis


def _register_unary(op: str, function: Callable[[Tensor], Tensor]) -> None:
    imports(op)(lambda x: function(x))


def _register_binary(op: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @imports(op)
    def convert(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        """Before opset 7, `b` could be lined up with any axis of `a`."""
        return function(a, on_axis(b, axis_in(axis, a.ndim), a.ndim) if broadcast and axis is not None else b)


def _register_variadic(op: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    imports(op)(lambda *terms: functools.reduce(function, terms))


def divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.dtype in FLOATS else truncated_quotient(a, b)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    """The exponent may have another dtype, and the result has the base's."""
    if base.dtype not in FLOATS and exponent.dtype in FLOATS:
        return brim.power(base.astype(brim.float64), exponent.astype(brim.float64)).astype(base.dtype)
    return brim.power(base, exponent if base.dtype in FLOATS else exponent.astype(base.dtype)).astype(base.dtype)


_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "BitwiseNot": brim.invert,
    "Erf": lambda x: brim.erf(x).astype(x.dtype),
    "Expm1": brim.expm1,
    "Identity": lambda x: x,
    "IsNaN": brim.isnan,
    "Log1p": brim.log1p,
    "Not": brim.logical_not,
    "Reciprocal": brim.reciprocal,
    "Round": brim.round,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "And": brim.bitwise_and,
    "BitwiseAnd": brim.bitwise_and,
    "BitwiseOr": brim.bitwise_or,
    "BitwiseXor": brim.bitwise_xor,
    "Div": divide,
    "Equal": brim.equal,
    "Greater": brim.greater,
    "GreaterOrEqual": brim.greater_equal,
    "Less": brim.less,
    "LessOrEqual": brim.less_equal,
    "Or": brim.bitwise_or,
    "Pow": _power,
    "Xor": brim.bitwise_xor,
}
# What follows takes the place of some of these.
for _name, _entry in detail.catalog("functions").items():
    if _entry.onnx and _entry.is_elementwise:
        (_register_unary if _entry.arguments == "x" else _register_binary)(_entry.onnx, getattr(brim, _name))
    elif _entry.onnx:
        imports(_entry.onnx)(getattr(brim, _name))
for _op, _unary in _UNARY.items():
    _register_unary(_op, _unary)
for _op, _binary in _BINARY.items():
    _register_binary(_op, _binary)
_register_variadic("Max", brim.maximum)
_register_variadic("Min", brim.minimum)
_register_variadic("Sum", brim.add)


@imports("Pow", since=7)
def power(base: Tensor, exponent: Value) -> Tensor:
    """Given a number, Brim can square by a product."""
    if base.dtype in FLOATS and exponent.ndim == 0 and isinstance(exponent, np.ndarray) and is_readable(exponent):
        return base ** exponent.item()
    return _power(base, as_tensor(exponent))


@imports("Mean")
def mean(*terms: Tensor) -> Tensor:
    return functools.reduce(brim.add, terms) / len(terms)


@imports("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    if not fmod:
        return a % b
    if a.dtype not in FLOATS:
        return a - truncated_quotient(a, b) * b
    rest = abs(a) % abs(b)
    return brim.where(a < 0, -rest, rest)


@imports("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    check_choice("direction", direction, "LEFT", "RIGHT")
    return x << count if direction == "LEFT" else x >> count


@imports("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    return brim.clip(x, min, max)


@imports("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return brim.where(condition, a, b)


@imports("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return brim.isinf(x) & brim.where(x < 0, bool(detect_negative), bool(detect_positive))


# `saturate` and `round_mode` concern 8-bit floats alone.
@imports("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    return x.astype(dtype_of(to))


@imports("CastLike")
def cast_like(x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    return x.astype(model.dtype)
