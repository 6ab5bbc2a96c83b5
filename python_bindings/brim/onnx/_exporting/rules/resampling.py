"""Resizing and average pools. Where ONNX's operator differs, each axis is a weighted sum of gathered elements."""

from typing import Any

import numpy as np

import brim
import brim.nn.functional as F
from brim import Tensor
from brim._core import detail
from brim.onnx import UnsupportedError
from brim.onnx._exporting.calls import Call, register_adjoint, rewrites
from brim.onnx._exporting.dtypes import FLOATS
from brim.onnx._exporting.rules.arithmetic import wide
from brim.onnx._exporting.sizes import larger, on_axis, smaller
from brim.onnx._exporting.windows import each, pool_window

# Bytes are blended in fixed point, the last axis first.
_FIXED_ONE = 1 << 22


def _real(size: Any) -> Tensor:
    return brim.tensor(size, brim.float64)


def _weighted_sums(x: Tensor, axis: int, taps: Tensor, weights: Tensor) -> Tensor:
    """`taps` and `weights` have a row for each position of the result. Past its ends, the axis repeats its edges."""
    values = x.take(brim.minimum(brim.maximum(taps, 0), x.shape[axis] - 1), axis)
    factors = on_axis(weights.astype(wide(x.dtype)), axis, x.ndim + 1)
    return brim.where(factors == 0, 0, values * factors).sum(axis + 1)


def _span_means(x: Tensor, axis: int, starts: Tensor, stops: Tensor, longest: Any, divisors: Tensor) -> Tensor:
    taps = starts[:, None] + brim.arange(longest)
    return _weighted_sums(x, axis, taps, (taps < stops[:, None]) / divisors.astype(brim.float64)[:, None])


def _blend(call: Call, x: Tensor, axis: int, new: Any, step: Tensor) -> Tensor:
    old, mode, antialias = x.shape[axis], call["mode"], call["antialias"]
    if mode == "linear" or antialias:
        step = brim.where(_real(old) == new, 1, step)
    targets = brim.arange(new, dtype=brim.float64)[:, None]
    sources = targets * (_real(old - 1) / larger(new - 1, 1)) if call["align_corners"] else (targets + 0.5) * step - 0.5
    radius: Any = 1 if mode == "linear" else 2
    width = brim.maximum(step, 1) if antialias else _real(1)
    if antialias:
        radius = detail.as_size(brim.ceil(radius * width).astype(brim.int64))
    taps = brim.floor(sources).astype(brim.int64) + brim.arange(1 - radius, radius + 1)
    weights = _blend_weights(abs(taps - sources) / width, mode, -0.5 if antialias else -0.75)
    if antialias:
        weights = brim.where((taps >= 0) & (taps < old), weights, 0)
    weights = weights / weights.sum(1, keepdims=True)
    if x.dtype != brim.uint8:
        return _weighted_sums(x, axis, taps, weights)
    sums = _weighted_sums(x, axis, taps, (weights * _FIXED_ONE).round())
    return brim.clip((sums + _FIXED_ONE // 2) // _FIXED_ONE, 0, 255).astype(brim.uint8)


def _resize_by_gathering(call: Call) -> Tensor:
    x = call.inputs[0]
    for axis in reversed(range(2, x.ndim)):
        old = x.shape[axis]
        if call["sizes"]:
            new = each(call["sizes"], x.ndim - 2)[axis - 2]
            step, stretch = _real(old) / new, (_real(old), _real(new))
        else:
            factor = each(call["scale_factors"], x.ndim - 2)[axis - 2]
            new, step = detail.as_size((_real(old) * factor).astype(brim.int64)), _real(1 / factor)
            stretch = (_real(1), _real(factor))
        if call["mode"] == "nearest":
            if call["exact"]:
                sources = brim.arange(new, dtype=brim.float64) * stretch[0] / stretch[1]
            else:
                sources = brim.arange(new, dtype=brim.float32) * step.astype(brim.float32)
            x = x.take(brim.minimum(sources.astype(brim.int64), old - 1), axis)
        else:
            x = _blend(call, x, axis, new, step)
    return x


@rewrites("resize")
def resize(call: Call) -> Tensor | list[Tensor] | None:
    x, factors = call.inputs[0], call["scale_factors"]
    if call["fixed_point"]:
        raise UnsupportedError("onnx.export: ONNX lacks resize with fixed_point; resize uint8 instead")
    is_native = x.dtype in FLOATS and not call["antialias"] and all(factor % 1 == 0 for factor in factors)
    if call["mode"] == "nearest":
        # Brim multiplies by 1 / factor in float32, which falls short of a whole position if that was rounded down.
        is_exact = call["exact"] or all(float(np.float32(1 / f)) >= 1 / f for f in factors)
        is_native = is_native and bool(factors) and is_exact
    if not is_native or x.dtype == brim.float64 or (call["mode"] == "cubic" and x.ndim != 4):
        return _resize_by_gathering(call)
    return None if x.dtype == brim.float32 else call.again([x.astype(brim.float32)])


def _adaptive_pool_by_gathering(call: Call) -> Tensor:
    x = call.inputs[0]
    for axis, count in enumerate(each(call["output_sizes"], x.ndim - 2), 2):
        size, windows = x.shape[axis], brim.arange(count)
        divisor = larger(count, 1)
        starts, stops = windows * size // divisor, -((windows + 1) * -size // divisor)
        x = _span_means(x, axis, starts, stops, smaller(size // divisor + 2, size), stops - starts)
    return x


@rewrites("adaptive_avg_pool")
def adaptive_pool(call: Call) -> Tensor:
    x = call.inputs[0]
    counts = each(call["output_sizes"], x.ndim - 2)
    if all(isinstance(count, int) for count in counts):
        if set(counts) == {1}:
            return x.mean(list(range(2, x.ndim)), keepdims=True)
        pairs = list(zip(call.shapes[0][2:], counts, strict=True))
        kernel = [size // count for size, count in pairs if size and count and size % count == 0]
        if len(kernel) == len(pairs):
            return (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[x.ndim - 3](x, kernel)
    return _adaptive_pool_by_gathering(call)


def _average_pool_by_gathering(call: Call) -> Tensor:
    x = call.inputs[0]
    for axis, slide in enumerate(pool_window(call.attributes, x.ndim - 2), 2):
        size = x.shape[axis]
        starts = brim.arange(-slide.before, size + slide.reach - slide.kernel + 1, slide.stride)
        first, stops = brim.maximum(starts, 0), brim.minimum(starts + slide.kernel, size)
        padded_lengths = brim.minimum(size + slide.after - starts, slide.kernel)
        x = _span_means(
            x, axis, first, stops, slide.kernel, padded_lengths if call["count_include_pad"] else stops - first
        )
    return x


register_adjoint("resize_gradient", _resize_by_gathering)
register_adjoint("adaptive_avg_pool_gradient", _adaptive_pool_by_gathering)
register_adjoint("avg_pool_gradient", _average_pool_by_gathering)


def _blend_weights(distance: Tensor, mode: str, slope: float) -> Tensor:
    """A triangle for mode linear. For cubic it is Keys's filter, whose derivative at 1 is `slope`."""
    if mode == "linear":
        return brim.maximum(1 - distance, 0)
    near = ((slope + 2) * distance - (slope + 3)) * distance.square() + 1
    far = slope * (distance - 1) * (distance - 2).square()
    return brim.where(distance <= 1, near, brim.where(distance < 2, far, 0))
