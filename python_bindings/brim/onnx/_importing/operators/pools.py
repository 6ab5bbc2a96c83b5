"""Pools. What Brim's own cannot do, such as wide padding, is done by a pad before them."""

import functools
import math
from typing import Any

import brim
import brim.nn.functional as F
from brim import Tensor
from brim.onnx import UnsupportedError
from brim.onnx._dtypes import extreme
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import root, widened
from brim.onnx._importing.windows import Window, auto_padded, explicit_window
from brim.onnx._sizes import along, larger, on_axis


def _is_native(window: Window) -> bool:
    return (
        window.is_symmetric
        and max(window.dilations) == 1
        and all(width <= size // 2 for width, size in zip(window.before, window.kernel, strict=True))
    )


def _rounded_up(window: Window, x: Tensor) -> Window:
    """`ceil_mode` as more padding: enough for a last window that runs over the end, if it starts within the input."""
    after = []
    for size, span, stride, before, old in zip(
        x.shape[2:], window.spans, window.strides, window.before, window.after, strict=True
    ):
        last = -larger((span - size - before - old) // stride, -((size + before - 1) // stride))
        after.append(last * stride + span - size - before)
    return window._replace(after=after)


def _window_sums(padded: Tensor, window: Window) -> Tensor:
    for axis, (size, span, stride, dilation) in enumerate(
        zip(padded.shape[2:], window.spans, window.strides, window.dilations, strict=True), 2
    ):
        taps = [padded[along(axis, slice(tap, tap + size - span + 1, stride))] for tap in range(0, span, dilation)]
        padded = functools.reduce(brim.add, taps)
    return padded


@imports("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    ceil_mode: int = 0,
    storage_order: int = 0,
    output_count: int,
) -> tuple[Tensor, ...]:
    window = auto_padded(explicit_window(x, kernel_shape, strides, dilations, pads), x, auto_pad)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    if _is_native(window) and output_count == 1:
        pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[x.ndim - 3]
        return (pool(x, window.kernel, window.strides, window.before, 1, rounds_up),)
    window = _rounded_up(window, x) if rounds_up else window
    padded = window.pad(x, extreme(x.dtype, False))
    y, positions = brim.invoke(
        "max_pool", [padded], kernel_size=window.kernel, stride=window.strides, dilation=window.dilations
    )
    return (y,) if output_count == 1 else (y, _flat_indices(x, padded, window, positions, storage_order))


def _flat_indices(x: Tensor, padded: Tensor, window: Window, positions: Tensor, column_major: int) -> Tensor:
    """From positions in a padded channel to those in the whole input."""
    sizes: tuple[Any, ...] = x.shape[2:]
    channels = brim.arange(x.shape[0] * x.shape[1], device=x.device).reshape(x.shape[:2])
    indices = on_axis(channels, 0, x.ndim) * math.prod(sizes)
    for i, size in enumerate(sizes):
        coordinate = positions.astype(brim.int64) // math.prod(padded.shape[3 + i :]) % padded.shape[2 + i]
        # The padding wins a tie with the dtype's lowest value.
        inside = brim.clip(coordinate - window.before[i], 0, size - 1)
        indices = indices + inside * math.prod(sizes[:i] if column_major else sizes[i + 1 :])
    return indices


@imports("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    window = auto_padded(explicit_window(x, kernel_shape, strides, dilations, pads), x, auto_pad)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    if rounds_up and count_include_pad and max(window.dilations) > 1:
        raise UnsupportedError(
            "Brim lacks dilations with both ceil_mode and count_include_pad, where ONNX's tests and ONNX Runtime differ"
        )
    if _is_native(window):
        pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[x.ndim - 3]
        return pool(x, window.kernel, window.strides, window.before, rounds_up, bool(count_include_pad))
    whole = _rounded_up(window, x) if rounds_up else window
    wide = widened(x)
    # What `ceil_mode` adds never counts.
    counted = window.pad(brim.ones((1, 1, *x.shape[2:]), wide.dtype, device=x.device), count_include_pad)
    added = [new - old for new, old in zip(whole.after, window.after, strict=True)]
    counts = _window_sums(window._replace(before=[0] * len(added), after=added).pad(counted), window)
    return (_window_sums(whole.pad(wide), window) / counts).astype(x.dtype)


@imports("LpPool")
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    p: float,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    ceil_mode: int = 0,
) -> Tensor:
    window = auto_padded(explicit_window(x, kernel_shape, strides, dilations, pads), x, auto_pad)
    window = _rounded_up(window, x) if ceil_mode and auto_pad == "NOTSET" else window
    return root(_window_sums(window.pad(abs(widened(x)) ** p), window), p).astype(x.dtype)


@imports("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdims=True)


@imports("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(list(range(2, x.ndim)), keepdims=True)


@imports("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    return root((abs(widened(x)) ** p).sum(list(range(2, x.ndim)), keepdims=True), p).astype(x.dtype)
