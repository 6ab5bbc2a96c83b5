"""Linear, and the layers that belong to no family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from brim.nn._layer import Layer, WeightedLayer, arguments
from brim.nn._module import Module

if TYPE_CHECKING:
    from brim._types import DTypeLike, Sizes

__all__ = ["Dropout", "Flatten", "Identity", "Linear", "Upsample"]


class Linear(WeightedLayer):
    """input @ weight.T + bias"""

    _kind = "Linear"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer's class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Merges the axes from `start_dim` to `end_dim`."""

    _kind = "Flatten"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)


class Dropout(Layer):
    """In training, zeroes each element with probability `p`, and scales the others by 1 / (1 - p)."""

    _kind = "Dropout"

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(p=p, inplace=inplace)


class Upsample(Layer):
    """Resizes the spatial axes to `size` or by `scale_factor`, in mode nearest, linear, bilinear or trilinear."""

    _kind = "Upsample"

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__(**arguments(locals()))
