"""Initialisation. Each function gives a tensor a new value and returns it.

A weight's axes are (outputs, inputs, kernel...).
"""

from collections.abc import Callable
from typing import Any, TypeVar

from brim._core import Tensor, detail

Filled = TypeVar("Filled", bound=Tensor)


def _fill(tensor: Filled, fill: Callable[..., None], *options: Any) -> Filled:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{fill.__name__}: expected a tensor, and got {type(tensor).__name__}")
    if not (tensor.is_cell or detail.is_tracing() or detail.is_exclusive(tensor)):
        raise ValueError(
            f"{fill.__name__}: this is a slice or a view, and what it came from would not change; "
            "pass the parameter itself, or write `p[i] = values`"
        )
    cell = tensor if tensor.is_cell else detail.make_cell(tensor)
    fill(cell, *options)
    if cell is not tensor:
        detail.replace_value(tensor, cell.detach())
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that keeps activations at one scale. `param` is the slope of "leaky_relu"."""
    return detail.calculate_gain(nonlinearity, 0.01 if param is None else param)


def constant_(tensor: Filled, val: complex) -> Filled:
    """Fills it with `val`."""
    return _fill(tensor, detail.constant_, val)


def zeros_(tensor: Filled) -> Filled:
    """Fills it with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Filled) -> Filled:
    """Fills it with 1."""
    return constant_(tensor, 1)


def uniform_(tensor: Filled, a: float = 0.0, b: float = 1.0) -> Filled:
    """Draws evenly from `a` to `b`."""
    return _fill(tensor, detail.uniform_, a, b)


def normal_(tensor: Filled, mean: float = 0.0, std: float = 1.0) -> Filled:
    """Draws from a normal distribution."""
    return _fill(tensor, detail.normal_, mean, std)


def trunc_normal_(tensor: Filled, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Filled:
    """Draws from a normal distribution, but only between `a` and `b`."""
    return _fill(tensor, detail.trunc_normal_, mean, std, a, b)


def orthogonal_(tensor: Filled, gain: float = 1.0) -> Filled:
    """Draws a matrix, with a row for each output, whose rows are orthonormal, or its columns if those are fewer."""
    return _fill(tensor, detail.orthogonal_, gain)


def xavier_uniform_(tensor: Filled, gain: float = 1.0) -> Filled:
    """Draws evenly, with a standard deviation of gain * sqrt(2 / (fan_in + fan_out))."""
    return _fill(tensor, detail.xavier_uniform_, gain)


def xavier_normal_(tensor: Filled, gain: float = 1.0) -> Filled:
    """Draws normally, with a standard deviation of gain * sqrt(2 / (fan_in + fan_out))."""
    return _fill(tensor, detail.xavier_normal_, gain)


def kaiming_uniform_(tensor: Filled, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Filled:
    """Draws evenly, with a standard deviation of calculate_gain(nonlinearity, a) / sqrt(fan)."""
    return _fill(tensor, detail.kaiming_uniform_, a, mode, nonlinearity)


def kaiming_normal_(tensor: Filled, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Filled:
    """Draws normally, with a standard deviation of calculate_gain(nonlinearity, a) / sqrt(fan)."""
    return _fill(tensor, detail.kaiming_normal_, a, mode, nonlinearity)
