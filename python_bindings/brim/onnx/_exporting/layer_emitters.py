"""The ONNX nodes for convolutions, pools, resizing and normalisation."""

from typing import Any

import numpy as np

import brim
from brim.onnx._exporting.builder import Builder, Size
from brim.onnx._exporting.emitters import Value, emits
from brim.onnx._exporting.windows import Slide, each, padding_of, pool_window


def _geometry(x: Value, weight: Value, attributes: dict[str, Any]) -> dict[str, Any]:
    rank = len(x.shape) - 2
    before, after = padding_of(attributes, rank)
    return {
        "kernel_shape": None if None in weight.shape[2:] else weight.shape[2:],
        "strides": each(attributes["stride"], rank),
        "dilations": each(attributes["dilation"], rank),
        "pads": before + after,
        "group": attributes["groups"],
    }


@emits("convolution")
def convolution(b: Builder, *inputs: Value, **attributes: Any) -> str:
    return b("Conv", *(x.name for x in inputs), **_geometry(inputs[0], inputs[1], attributes))


@emits("conv_transpose")
def conv_transpose(b: Builder, x: Value, weight: Value, output_padding: list[int], **attributes: Any) -> str:
    extras = each(output_padding, len(x.shape) - 2)
    return b("ConvTranspose", x.name, weight.name, output_padding=extras, **_geometry(x, weight, attributes))


def _sliding(window: list[Slide]) -> dict[str, Any]:
    return {
        "kernel_shape": [slide.kernel for slide in window],
        "strides": [slide.stride for slide in window],
        "pads": [slide.before for slide in window] + [slide.reach for slide in window],
    }


@emits("max_pool")
def max_pool(b: Builder, x: Value, **attributes: Any) -> list[str]:
    window = pool_window(attributes, len(x.shape) - 2)
    y, indices = b.several(2, "MaxPool", x.name, dilations=[slide.dilation for slide in window], **_sliding(window))
    # ONNX counts through the whole input, and Brim within a channel.
    per_channel = b("ReduceProd", b("Shape", x.name, start=2))
    return [y, b.cast(b("Mod", indices, per_channel), brim.int32)]


@emits("avg_pool")
def average_pool(b: Builder, x: Value, count_include_pad: bool, **attributes: Any) -> str:
    window = pool_window(attributes, len(x.shape) - 2)
    if not count_include_pad or all(slide.reach == slide.after for slide in window):
        return b("AveragePool", x.name, count_include_pad=int(count_include_pad), **_sliding(window))
    # The padding counts, and what `ceil_mode` adds to it does not.
    widths = [0, 0, *(slide.before for slide in window), 0, 0, *(slide.after for slide in window)]
    rest = [slide._replace(before=0, reach=slide.reach - slide.after) for slide in window]
    return b("AveragePool", b("Pad", x.name, b.constant(widths)), **_sliding(rest))


@emits("resize")
def resize(
    b: Builder, x: Value, sizes: list[Size], scale_factors: list[float], mode: str, align_corners: bool, **_: Any
) -> str:
    rank = len(x.shape) - 2
    if sizes:
        target = ["", b.vector([b.size(x.name, 0), b.size(x.name, 1), *each(sizes, rank)])]
    else:
        target = [b.constant([1, 1, *each(scale_factors, rank)], brim.float32)]
    transformation = "asymmetric" if mode == "nearest" else "align_corners" if align_corners else "half_pixel"
    return b(
        "Resize", x.name, "", *target, mode=mode, coordinate_transformation_mode=transformation, nearest_mode="floor"
    )


def _is_number(x: Value, number: float) -> bool:
    return x.data is not None and x.data.ndim == 0 and x.data.item() == number


def _per_channel(b: Builder, operand: Value, x: Value) -> str | None:
    """The operand as a vector with an entry for each channel of `x`, if it is that or one number."""
    if len(x.shape) < 2 or x.shape[1] is None:
        return None
    if not operand.shape:
        return b("Expand", operand.name, b.constant([x.shape[1]]))
    if list(operand.shape) != [x.shape[1], *[1] * (len(x.shape) - 2)]:
        return None
    if operand.op == "reshape" and len(operand.operands[0].shape) == 1:
        return operand.operands[0].name
    return operand.name if len(operand.shape) == 1 else b("Reshape", operand.name, b.constant([-1]))


@emits("normalize")
def normalize(b: Builder, x: Value, weight: Value, bias: Value, axes: list[int], eps: float) -> list[str]:
    rank = len(x.shape)
    axes = sorted(axis % rank for axis in axes)
    reduced = b.constant(axes)
    mean = b("ReduceMean", x.name, reduced, noop_with_empty_axes=1)
    centered = b("Sub", x.name, mean)
    variance = b("ReduceMean", b("Mul", centered, centered), reduced, noop_with_empty_axes=1)

    channels = [_per_channel(b, operand, x) for operand in (weight, bias)]
    sizes = [x.shape[axis] for axis in axes]
    is_last = bool(axes) and axes == list(range(axes[0], rank))
    # These two keep their statistics in float32.
    if x.dtype == brim.float32 and is_last and axes[0] == 2 and weight.shape and None not in channels:
        y = b("InstanceNormalization", x.name, *filter(None, channels), epsilon=eps)
    elif x.dtype == brim.float32 and is_last and None not in sizes and _is_number(weight, 1) and _is_number(bias, 0):
        y = b("LayerNormalization", x.name, b.constant(np.ones(sizes), x.dtype), axis=axes[0], epsilon=eps)
    else:
        deviation = b("Sqrt", b("Add", variance, b.constant(eps, x.dtype)))
        y = b("Add", b("Mul", centered, b("Div", weight.name, deviation)), bias.name)
    return [y, mean, variance]


def _as_batch_norm(b: Builder, x: Value, mean: Value, scale: Value, bias: Value) -> str | None:
    """Finds `scale = rsqrt(variance + eps) * weight`, so that runtimes and importers know the layer for what it is."""
    root, weight = scale.operands if scale.op == "multiply" else (scale, Value(b.constant(1, x.dtype), x.dtype, []))
    if x.dtype != brim.float32 or root.op != "rsqrt" or root.operands[0].op != "add":
        return None
    variance, eps = root.operands[0].operands
    vectors = [_per_channel(b, operand, x) for operand in (weight, bias, mean, variance)]
    if eps.data is None or eps.shape or None in vectors:
        return None
    return b("BatchNormalization", x.name, *filter(None, vectors), epsilon=eps.data.item())


@emits("scale_shift")
def scale_shift(b: Builder, x: Value, center: Value, scale: Value, shift: Value, *other_term: Value) -> str:
    y = _as_batch_norm(b, x, center, scale, shift) or b(
        "Add", b("Mul", b("Sub", x.name, center.name), scale.name), shift.name
    )
    return b("Add", y, b("Mul", *(factor.name for factor in other_term))) if other_term else y
