"""Gradient clipping, and weights that are computed. All of it can be part of a hybridized step."""

from collections.abc import Iterable

from brim._core import Tensor, detail
from brim.nn.utils import rnn
from brim.nn.utils._weight_norm import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "remove_spectral_norm", "remove_weight_norm", "rnn", "spectral_norm",
    "weight_norm",
]  # fmt: skip


def _listed(parameters: Tensor | Iterable[Tensor]) -> Iterable[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else parameters


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm that they had."""
    return detail.clip_grad_norm_(_listed(parameters), max_norm, float(norm_type))


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limits each element of the gradients to [-clip_value, clip_value]."""
    detail.clip_grad_value_(_listed(parameters), clip_value)
