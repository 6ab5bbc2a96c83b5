"""Reading an image at real positions."""

import functools
import itertools
import math
from typing import Any

import brim
from brim import Tensor
from brim.onnx._filters import blend_weights
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import check_choice, widened
from brim.onnx._sizes import larger


def _within(position: Tensor, size: Any, padding_mode: str, align_corners: int) -> Tensor:
    if padding_mode == "reflection":
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        position = span - abs((position - low) % larger(2 * span, 1) - span) + low
    return brim.clip(position, 0, size - 1)


def _taps(grid: Tensor, size: Any, mode: str, padding_mode: str, align_corners: int) -> list[tuple[Tensor, Tensor]]:
    """The indices along one axis, each with its weight."""
    position = (grid + 1) / 2 * (size - 1) if align_corners else ((grid + 1) * size - 1) / 2
    if padding_mode != "zeros" and mode != "cubic":
        position = _within(position, size, padding_mode, align_corners)
    if mode == "nearest":
        taps = [(position.round(), brim.ones_like(position))]
    else:
        places = [brim.floor(position) + offset for offset in ((0, 1) if mode == "linear" else (-1, 0, 1, 2))]
        taps = [(place, blend_weights(abs(place - position), mode, -0.75)) for place in places]
    if padding_mode == "zeros":
        taps = [(place, brim.where((place >= 0) & (place < size), weight, 0)) for place, weight in taps]
    return [(_within(place, size, padding_mode, align_corners).astype(brim.int64), weight) for place, weight in taps]


@imports("GridSample")
def grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    mode = mode.removeprefix("bi")
    check_choice("mode", mode, "nearest", "linear", "cubic")
    check_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    sizes: tuple[Any, ...] = x.shape[2:]
    points = widened(grid).flatten(1, -2)[:, None]
    # The grid names the last axis first.
    axes = [_taps(points[..., -1 - i], size, mode, padding_mode, align_corners) for i, size in enumerate(sizes)]
    terms = []
    for corner in itertools.product(*axes):
        offsets = [index * math.prod(sizes[i + 1 :]) for i, (index, _) in enumerate(corner)]
        weight = functools.reduce(brim.multiply, [weight for _, weight in corner])
        terms.append(x.flatten(2).take_along_axis(functools.reduce(brim.add, offsets), 2) * weight)
    return functools.reduce(brim.add, terms).astype(x.dtype).reshape(*x.shape[:2], *grid.shape[1:-1])
