"""Operators that rearrange, cut, join and extend tensors."""

import itertools
import math
from typing import Any

import brim
from brim import Dim, Tensor
from brim._core import detail
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import (
    Number,
    Numbers,
    Value,
    as_tensor,
    axes_in,
    axis_in,
    check_choice,
    is_readable,
    number,
)
from brim.onnx._sizes import along, larger


def _unless(size: Any, special: int, replacement: Any) -> Any:
    """`size`, or the replacement if it equals `special`, with no guard."""
    if not isinstance(size, Dim):
        return replacement if size == special else size
    return detail.as_size(brim.where(brim.tensor(size) == special, replacement, size))


@imports("Reshape")
def reshape(x: Tensor, shape: Numbers, *, allowzero: int = 0) -> Tensor:
    if not allowzero:
        shape = [_unless(size, 0, old) for size, old in zip(shape, x.shape, strict=False)] + shape[x.ndim :]
    return x.reshape(shape)


@imports("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    cut = axis if axis == x.ndim else axis_in(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:cut]), math.prod(x.shape[cut:]))


@imports("Squeeze")
def squeeze(x: Tensor, axes: Numbers | None = None) -> Tensor:
    return x.squeeze(axes or None)


@imports("Unsqueeze")
def unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    return brim.expand_dims(x, axes)


@imports("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return brim.transpose(x, perm)


@imports("Expand")
def expand(x: Tensor, shape: Numbers) -> Tensor:
    """Unlike `broadcast_to`, a size of 1 in the shape gives way to the input's."""
    pairs = itertools.zip_longest(reversed(shape), reversed(x.shape), fillvalue=1)
    return brim.broadcast_to(x, [_unless(size, 1, old) for size, old in pairs][::-1])


@imports("Concat")
def concat(*parts: Tensor, axis: int = 1) -> Tensor:
    return brim.concatenate(parts, axis)


@imports("Split")
def split_up(
    x: Tensor, split: Numbers | None = None, *, axis: int = 0, num_outputs: int | None = None, output_count: int
) -> list[Tensor]:
    axis = axis_in(axis, x.ndim)
    if split:
        if sum(split) != x.shape[axis]:
            raise ValueError(f"the parts {split} do not add up to the size {x.shape[axis]}")
        return brim.split(x, list(itertools.accumulate(split[:-1])), axis)
    count = num_outputs or output_count
    longest = (x.shape[axis] + count - 1) // count
    return brim.split(x, [longest * i for i in range(1, count)], axis)


@imports("Slice")
def cut(x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers | None = None) -> Tensor:
    chosen = axes_in(axes or range(len(starts)), x.ndim)
    for axis, start, end, step in zip(chosen, starts, ends, map(int, steps or [1] * len(starts)), strict=True):
        # Going backwards from before the first element, ONNX takes that element, and Python takes none.
        x = x[along(axis, slice(larger(start, -x.shape[axis]) if step < 0 else start, end, step))]
    return x


@imports("Tile")
def tile_one_axis(x: Tensor, tiles: Number, axis: Number) -> Tensor:
    return brim.tile(x, [int(tiles) if i == axis_in(axis, x.ndim) else 1 for i in range(x.ndim)])


@imports("Tile", since=6)
def tile(x: Tensor, repeats: Numbers) -> Tensor:
    return brim.tile(x, repeats)


@imports("Trilu")
def triangle(x: Tensor, k: Number = 0, *, upper: int) -> Tensor:
    return brim.triu(x, k) if upper else brim.tril(x, k)


@imports("Pad")
def pad_of_opset_1(x: Tensor, *, paddings: list[int], mode: str, value: float) -> Tensor:
    return _pad(x, paddings, None, mode, value)


@imports("Pad", since=2)
def pad_by_attributes(x: Tensor, *, pads: list[int], mode: str, value: float) -> Tensor:
    return _pad(x, pads, None, mode, value)


@imports("Pad", since=11)
def pad(x: Tensor, pads: Numbers, value: Value | None = None, axes: Numbers | None = None, *, mode: str) -> Tensor:
    if value is None or mode != "constant":
        return _pad(x, pads, axes, mode, 0)
    if is_readable(value):
        return _pad(x, pads, axes, mode, number(value) if value.size else 0)
    is_inside = _pad(brim.ones(x.shape, brim.bool, device=x.device), pads, axes, mode, False)
    return brim.where(is_inside, _pad(x, pads, axes, mode, 0), as_tensor(value).reshape(()))


def _pad(x: Tensor, pads: Numbers, axes: Numbers | None, mode: str, value: Any) -> Tensor:
    check_choice("mode", mode, "constant", "reflect", "edge", "wrap")
    chosen = axes_in(range(x.ndim) if axes is None else axes, x.ndim)
    if len(pads) != 2 * len(chosen):
        raise ValueError(f"{len(chosen)} axes need {2 * len(chosen)} widths, and there are {len(pads)}")
    widths = {axis: (pads[i], pads[i + len(chosen)]) for i, axis in enumerate(chosen)}
    if mode == "constant":
        return brim.pad(x, widths, crop=True, constant_values=value)
    # ONNX crops first, and copies from what is left.
    for axis, pair in widths.items():
        if any(isinstance(width, Dim) or width < 0 for width in pair):
            x = x[along(axis, slice(larger(-pair[0], 0), larger(x.shape[axis] - larger(-pair[1], 0), 0)))]
    return brim.pad(x, {axis: (larger(a, 0), larger(b, 0)) for axis, (a, b) in widths.items()}, mode)


@imports("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    check_choice("mode", mode, "DCR", "CRD")
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@imports("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    check_choice("mode", mode, "DCR", "CRD")
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)
