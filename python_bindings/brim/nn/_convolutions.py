"""Convolution layers. A size is one number or one per spatial axis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from brim.nn._layer import WeightedLayer, arguments

if TYPE_CHECKING:
    from brim._types import DTypeLike, Sizes

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _Conv(WeightedLayer):
    _kind = "Conv"
    _per_axis = ("kernel_size", "stride", "padding", "dilation")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        """`padding` may be "same" or "valid". `padding_mode` is "zeros", "reflect", "replicate" or "circular"."""
        super().__init__(**arguments(locals()))


class _ConvTranspose(WeightedLayer):
    _kind = "ConvTranspose"
    _per_axis = ("kernel_size", "stride", "padding", "output_padding", "dilation")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class Conv1d(_Conv):
    """A convolution of (batch, channels, length)."""

    _rank = 1


class Conv2d(_Conv):
    """A convolution of (batch, channels, height, width)."""

    _rank = 2


class Conv3d(_Conv):
    """A convolution of (batch, channels, depth, height, width)."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution of (batch, channels, length)."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution of (batch, channels, height, width)."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """A transposed convolution of (batch, channels, depth, height, width)."""

    _rank = 3
