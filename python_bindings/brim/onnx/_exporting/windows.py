"""The attributes of Brim's convolutions and pools, axis by axis."""

from typing import Any, NamedTuple


class Slide(NamedTuple):
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    reach: int  # the padding after the axis that gives the same windows without `ceil_mode`


def each(values: list[Any], count: int) -> list[Any]:
    """An attribute that is given once, or for each axis."""
    return values * count if len(values) == 1 else values


def padding_of(attributes: dict[str, Any], rank: int) -> tuple[list[int], list[int]]:
    """The widths before the axes, and those after."""
    padding = attributes["padding"]
    return (padding[::2], padding[1::2]) if len(padding) == 2 * rank else (each(padding, rank), each(padding, rank))


def pool_window(attributes: dict[str, Any], rank: int) -> list[Slide]:
    kernels = each(attributes["kernel_size"], rank)
    strides = each(attributes["stride"] or kernels, rank)
    dilations = each(attributes.get("dilation", [1]), rank)
    slides = []
    for kernel, stride, dilation, before, after in zip(
        kernels, strides, dilations, *padding_of(attributes, rank), strict=True
    ):
        # Opset 20 leaves open whether `ceil_mode` has a window that starts beyond the input. Brim has none.
        reach = min(after + stride - 1, (kernel - 1) * dilation) if attributes["ceil_mode"] else after
        slides.append(Slide(kernel, stride, dilation, before, after, reach))
    return slides
