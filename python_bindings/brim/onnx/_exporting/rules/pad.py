"""Pad. ONNX's own is kept to the widths for which ONNX Runtime is right: none negative, none beyond the axis."""

import math
from dataclasses import replace
from typing import Any

import brim
from brim import Dim, Tensor
from brim.onnx import UnsupportedError
from brim.onnx._exporting.calls import Call, register_adjoint, rewrites
from brim.onnx._exporting.dtypes import FLOATS
from brim.onnx._exporting.rules.arithmetic import wide
from brim.onnx._exporting.sizes import along, larger, on_axis, smaller

_COPYING = ("edge", "reflect", "symmetric", "wrap")


def _is_zero(width: Any) -> bool:
    return isinstance(width, int) and width == 0


def _may_crop(call: Call, width: Any) -> bool:
    return call["crop"] if isinstance(width, Dim) else width < 0


def _on_side(values: list[Any], side: int, default: Any = 0) -> Any:
    return values[side % len(values)] if values else default


def _is_native(call: Call) -> bool:
    mode, shape = call["mode"], call.shapes[0]
    if call.dtypes[0] not in (*FLOATS[:1], *FLOATS[2:], brim.int32, brim.int64, brim.uint8, brim.int8, brim.bool):
        return False
    if mode in ("constant", "edge"):
        return len(call["constant_values"]) <= 1
    if mode not in ("reflect", "wrap") or call["reflect_type"] == "odd":
        return False
    return (mode == "reflect" and call["reflect_once"]) or all(
        _is_zero(width) or (isinstance(width, int) and width < (shape[side // 2] or 0))
        for side, width in enumerate(call["widths"])
    )


def _cropped(x: Tensor, widths: list[Any]) -> Tensor:
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        start, rest = larger(-before, 0), larger(-after, 0)
        if not (_is_zero(start) and _is_zero(rest)):
            x = x[along(axis, slice(start, x.shape[axis] - rest))]
    return x


def _by_gathering(call: Call, x: Tensor, axis: int, before: Any, after: Any) -> Tensor:
    mode, size = call["mode"], x.shape[axis]
    positions = brim.arange(-before, size + after)
    if mode == "edge":
        return x.take(brim.minimum(brim.maximum(positions, 0), size - 1), axis)
    period = larger(size - 1 if mode == "reflect" else size, 1)
    if mode == "wrap":
        return x.take(positions % period, axis)
    turns, phases = positions // period, positions % period
    is_flipped = turns % 2
    y = x.take(phases + is_flipped * (size - 1 - 2 * phases), axis)
    if call["reflect_type"] == "even":
        return y
    if x.dtype == brim.bool:
        raise UnsupportedError("onnx.export: ONNX lacks a pad of bools by odd reflection")
    # Each reflection turns the values about the edge that it passes.
    terms = (y, x[along(axis, slice(1))], x[along(axis, slice(-1, None))])
    factors = (1 - 2 * is_flipped, is_flipped - turns, is_flipped + turns)
    dtype = wide(x.dtype)
    a, b, c = (term * on_axis(f, axis, x.ndim).astype(dtype) for term, f in zip(terms, factors, strict=True))
    is_inside = on_axis((positions >= 0) & (positions < size), axis, x.ndim)
    return brim.where(is_inside, y, a + b + c).astype(x.dtype)


def middle(x: Tensor, axis: int) -> Tensor:
    """The one or two elements in the middle of the sorted axis, or NaN if there is one."""
    size = x.shape[axis]
    chosen = brim.topk(x, size // 2 + 1, axis, largest=False).values[along(axis, slice((size - 1) // 2, None))]
    return brim.where(brim.isnan(x).any(axis, keepdims=True), math.nan, chosen) if x.dtype in FLOATS else chosen


@rewrites("middle")
def middle_of_sorted(call: Call) -> Tensor:
    return middle(call.inputs[0], call["axis"] % call.inputs[0].ndim)


def _border(call: Call, x: Tensor, side: int) -> Tensor:
    """What fills one side, in a shape that broadcasts to it."""
    mode, axis, width = call["mode"], side // 2, call["widths"][side]
    if mode == "constant":
        return brim.full((), _on_side(call["constant_values"], side), x.dtype)
    length = 1 if mode == "linear_ramp" else _on_side(call["stat_length"], side, x.shape[axis])
    start = 0 if side % 2 == 0 else larger(x.shape[axis] - length, 0)
    chunk = x[along(axis, slice(start, start + smaller(length, x.shape[axis])))]
    if mode in ("maximum", "minimum"):
        return (brim.max if mode == "maximum" else brim.min)(chunk, axis, keepdims=True)
    is_whole = x.dtype not in FLOATS
    if mode == "linear_ramp":
        steps = on_axis(brim.arange(width) if side % 2 == 0 else brim.arange(width - 1, -1, -1), axis, x.ndim)
        end = _on_side(call["end_values"], side)
        ramp = (chunk.astype(brim.float64) - end) * steps / width + end
        return brim.floor(ramp) if is_whole else ramp
    terms = middle(chunk, axis) if mode == "median" else chunk
    return terms.astype(brim.float64).mean(axis, keepdims=True).round() if is_whole else terms.mean(axis, keepdims=True)


def _by_joining(call: Call, x: Tensor, axis: int) -> Tensor:
    parts = [x]
    for side in (2 * axis, 2 * axis + 1):
        if not _is_zero(call["widths"][side]):
            shape = [call["widths"][side] if i == axis else size for i, size in enumerate(x.shape)]
            parts.insert(side % 2 * len(parts), brim.broadcast_to(_border(call, x, side), shape).astype(x.dtype))
    return brim.concatenate(parts, axis)


def _without_pad(call: Call) -> Tensor:
    x, widths = call.inputs[0], call["widths"]
    if call["crop_first"] and call["mode"] == "wrap":
        x, widths = _cropped(x, widths), [larger(width, 0) for width in widths]
    for axis in range(x.ndim):
        before, after = widths[2 * axis : 2 * axis + 2]
        if not (_is_zero(before) and _is_zero(after)):
            is_copied = call["mode"] in _COPYING
            x = _by_gathering(call, x, axis, before, after) if is_copied else _by_joining(call, x, axis)
    return x


@rewrites("pad")
def pad(call: Call) -> Tensor | list[Tensor] | None:
    x, widths = call.inputs[0], call["widths"]
    if call["mode"] == "empty" or (call["mode"] != "constant" and 0 in call.shapes[0]):
        return call.again(mode="constant", reflect_type="even", stat_length=[], end_values=[])
    if any(_may_crop(call, width) for width in widths):
        added = [larger(width, 0) for width in widths]
        if call["crop_first"] and call["mode"] == "wrap":
            return call.again([_cropped(x, widths)], widths=added, crop=False)
        return _cropped(call.again(widths=added, crop=False)[0], widths)
    return None if _is_native(call) and not all(map(_is_zero, widths)) else _without_pad(call)


@rewrites("PadImage")
def pad_image(call: Call) -> Tensor:
    options = {name: call[name] for name in ("pad_t", "pad_l", "pad_b", "pad_r", "mode", "value", "order")}
    return brim.pad_image(call.inputs[0], **options)


def _linear_part(call: Call) -> Tensor:
    if call["mode"] in _COPYING:
        return _without_pad(call)
    return replace(call, attributes=call.attributes | {"constant_values": []}).again()[0]


register_adjoint("pad_gradient", _linear_part)
