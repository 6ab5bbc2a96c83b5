"""Pooling layers. A size is one number or one per spatial axis, and the stride is by default the kernel size."""

from __future__ import annotations

from typing import TYPE_CHECKING

from brim.nn._layer import Layer, arguments

if TYPE_CHECKING:
    from brim._types import Sizes

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
]


class _MaxPool(Layer):
    _kind = "MaxPool"

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(**arguments(locals()))


class _AvgPool(Layer):
    _kind = "AvgPool"

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(**arguments(locals()))


class _AdaptiveAvgPool(Layer):
    _kind = "AdaptiveAvgPool"

    def __init__(self, output_size: Sizes) -> None:
        super().__init__(output_size=output_size)


class MaxPool1d(_MaxPool):
    """The largest element of each window over (length)."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The largest element of each window over (height, width)."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """The largest element of each window over (depth, height, width)."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """The mean of each window over (length)."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window over (height, width)."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """The mean of each window over (depth, height, width)."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The means of `output_size` windows over (length)."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The means of `output_size` windows over (height, width)."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The means of `output_size` windows over (depth, height, width)."""

    _rank = 3
