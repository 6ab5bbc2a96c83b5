"""Activations with attributes, and softmax."""

from collections.abc import Callable

import brim
import brim.nn.functional as F
from brim import Tensor
from brim.onnx._importing.converters import imports
from brim.onnx._importing.operators.shapes import flatten
from brim.onnx._importing.values import axis_in
from brim.onnx._sizes import on_axis


@imports("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return F.leaky_relu(x, alpha)


@imports("PRelu")
def prelu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    return prelu(x, on_axis(slope, 1, x.ndim) if slope.ndim == 1 else slope)


@imports("PRelu", since=7)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return brim.where(x < 0, x * slope, x)


@imports("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@imports("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return F.celu(x, alpha)  # ONNX's own body takes the wrong branch for a negative alpha


@imports("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return F.elu(x, alpha) * gamma


@imports("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return brim.clip(x * alpha + beta, 0, 1)


@imports("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return F.hardswish(x)


@imports("Swish")
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return F.silu(x) if alpha == 1 else x * brim.sigmoid(x * alpha)


@imports("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    return F.gelu(x, approximate)


@imports("Softplus")
def softplus(x: Tensor) -> Tensor:
    # Past this threshold the difference from x is lost in float64 too.
    return F.softplus(x, threshold=40)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    positions = on_axis(brim.arange(x.shape[axis], device=x.device), axis, x.ndim)
    return (positions == x.argmax(axis, keepdims=True)).astype(x.dtype)


def _register_along_axis(op: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @imports(op, since=13)
    def over_one_axis(x: Tensor, *, axis: int) -> Tensor:
        return function(x, axis_in(axis, x.ndim))

    @imports(op)
    def over_all_later_axes(x: Tensor, *, axis: int) -> Tensor:
        if axis in (-1, x.ndim - 1):
            return function(x, x.ndim - 1)
        return function(flatten(x, axis=axis), 1).reshape(x.shape)


_register_along_axis("Softmax", F.softmax)
_register_along_axis("LogSoftmax", F.log_softmax)
_register_along_axis("Hardmax", _hardmax)
