"""Resize and Upsample. What Brim's `resize` can do goes to it, and the rest is done axis by axis with `take`."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import brim
from brim import Dim, Tensor
from brim._core import detail
from brim.onnx._dtypes import FLOATS, extreme
from brim.onnx._filters import blend_weights
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import Numbers, Value, as_tensor, axes_in, check_choice, is_readable, numbers, widened
from brim.onnx._sizes import on_axis

_TRANSFORMATIONS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)  # fmt: skip
_ROUNDINGS = {
    "round_prefer_floor": lambda x: brim.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: brim.floor(x + 0.5),
    "floor": brim.floor,
    "ceil": brim.ceil,
}
# The old versions take the earlier neighbour on an axis that they enlarge, and the later one on one that they shrink.
_BY_SCALE = "by_scale"


class _Axis(NamedTuple):
    """How one axis is resized. The tensors are 0-d float64, so that they may come from `Dim`s."""

    position: int
    size: Any
    scale: Tensor
    region: tuple[Any, Any] = (0.0, 1.0)
    scale_error: float = 1e-13  # relative


def _real(number: Any) -> Tensor:
    return brim.tensor(number, brim.float64)


def _whole(x: Tensor) -> Any:
    return detail.as_size(brim.floor(x).astype(brim.int64))


@dataclass
class _Method:
    mode: str
    transformation: str
    rounding: str
    cubic_a: float = 0
    antialias: int = 0
    exclude_outside: int = 0
    outside_value: float = 0

    def sources(self, axis: _Axis, old: Any) -> Tensor:
        """Where each element of the result lies in the input."""
        new = brim.arange(axis.size, dtype=brim.float64)
        is_single = _real(axis.size) == 1
        if self.transformation == "asymmetric":
            return new / axis.scale
        if self.transformation in ("align_corners", "tf_crop_and_resize"):
            start, end = axis.region
            spread = new * (end - start) * (old - 1) / brim.maximum(_real(axis.size - 1), 1) + _real(start) * (old - 1)
            if self.transformation == "align_corners":
                return spread
            return brim.where(is_single, _real(start + end) / 2 * (old - 1), spread)
        centres = (new + 0.5) / axis.scale
        if self.transformation == "half_pixel_symmetric":
            return centres - 0.5 + (old - axis.size / axis.scale) / 2
        if self.transformation == "pytorch_half_pixel":
            return brim.where(is_single, 0, centres - 0.5)
        return centres if self.transformation == "tf_half_pixel_for_nn" else centres - 0.5

    def nearest(self, axis: _Axis, sources: Tensor) -> Tensor:
        # Neither a division's error nor that of a float32 scale, such as 0.6, must decide a tie.
        ties = (2 * sources).round() / 2
        sources = brim.where(abs(sources - ties) <= axis.scale_error * (abs(ties) + 0.5) + 1e-9, ties, sources)
        if self.rounding != _BY_SCALE:
            return _ROUNDINGS[self.rounding](sources)
        return brim.where(axis.scale < 1, brim.ceil(sources), brim.floor(sources))

    def interpolate(self, x: Tensor, axis: _Axis, sources: Tensor) -> Tensor:
        old = x.shape[axis.position]
        radius: Any = 1 if self.mode == "linear" else 2
        stretch = brim.minimum(axis.scale, 1) if self.antialias else _real(1)
        if self.antialias:
            radius = -_whole(-radius / stretch)
        taps = brim.floor(sources)[:, None] + brim.arange(1 - radius, radius + 1)
        weights = blend_weights(abs(taps - sources[:, None]) * stretch, self.mode, self.cubic_a)
        if self.exclude_outside:
            weights = brim.where((taps >= 0) & (taps < old), weights, 0)
        weights = (weights / weights.sum(1, keepdims=True)).astype(x.dtype).to(x.device)
        neighbours = x.take(brim.clip(taps.astype(brim.int64), 0, old - 1), axis.position)
        return (neighbours * on_axis(weights, axis.position, x.ndim + 1)).sum(axis.position + 1)

    def resize(self, x: Tensor, axes: list[_Axis]) -> Tensor:
        y = x if self.mode == "nearest" else widened(x) if x.dtype in FLOATS else x.astype(brim.float64)
        is_outside = brim.tensor(False)
        for axis in axes:
            old = x.shape[axis.position]
            sources = self.sources(axis, old)
            if self.mode == "nearest":
                nearest = self.nearest(axis, sources).astype(brim.int64)
                y = y.take(brim.clip(nearest, 0, old - 1), axis.position)
            else:
                y = self.interpolate(y, axis, sources)
            is_outside = is_outside | on_axis((sources < 0) | (sources > old - 1), axis.position, x.ndim)
        if self.transformation == "tf_crop_and_resize":
            y = brim.where(is_outside.to(x.device), self.outside_value, y)
        if x.dtype not in FLOATS and self.mode != "nearest":
            y = brim.clip(y.round(), extreme(x.dtype, False), extreme(x.dtype, True))
        return y.astype(x.dtype)

    def native_options(self, x: Tensor, may_become_single: bool) -> dict[str, Any] | None:
        """For Brim's `resize`, if that computes the same."""
        if not 3 <= x.ndim <= 5 or self.antialias:
            return None
        if self.mode == "cubic" and (x.ndim, self.cubic_a, self.exclude_outside) != (4, -0.75, 0):
            return None
        if self.mode == "nearest":
            return {"exact": True} if (self.transformation, self.rounding) == ("asymmetric", "floor") else None
        alike = ("half_pixel", "align_corners", *(() if may_become_single else ("pytorch_half_pixel",)))
        if self.transformation not in alike or x.dtype not in FLOATS:
            return None
        return {"mode": self.mode, "align_corners": self.transformation == "align_corners"}

    def keeps_equal_sizes(self) -> bool:
        return self.transformation not in ("tf_crop_and_resize", "tf_half_pixel_for_nn")


def _by_scales(x: Tensor, scales: Value, axes: list[int], regions: list[Any], method: _Method) -> Tensor:
    known = dict(zip(axes, numbers(scales), strict=True)) if is_readable(scales) else {}
    if known:
        factors = [known.get(axis, 1) for axis in range(x.ndim)]
        if min(factors) <= 0:
            raise ValueError(f"the scales {factors} must be above 0")
        options = method.native_options(x, may_become_single=False)
        if options is not None and factors[:2] == [1, 1] and all(factor % 1 == 0 for factor in factors):
            return brim.invoke("resize", [x], scale_factors=factors[2:], **options)
    given = as_tensor(scales).cpu()
    resized = [
        # ONNX Runtime and PyTorch's exporter count on a product in float32.
        _Axis(axis, _whole(given[i] * x.shape[axis]), given[i].astype(brim.float64), regions[i], 2**-24)
        for i, axis in enumerate(axes)
        if known.get(axis) != 1 or not method.keeps_equal_sizes()
    ]
    return method.resize(x, resized)


def _by_sizes(x: Tensor, sizes: Numbers, axes: list[int], regions: list[Any], policy: str, method: _Method) -> Tensor:
    check_choice("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    scales = [_real(size) / x.shape[axis] for axis, size in zip(axes, sizes, strict=True)]
    if policy != "stretch":
        scales = [functools.reduce(brim.minimum if policy == "not_larger" else brim.maximum, scales)] * len(axes)
        sizes = [_whole(scales[0] * x.shape[axis] + 0.5) for axis in axes]
    resized = list(map(_Axis, axes, sizes, scales, regions))
    if policy == "stretch" and method.keeps_equal_sizes():
        # Under a trace, this guards that the batch and the channels stay as they are.
        resized = [axis for axis in resized if axis.position >= 2 or x.ndim < 3 or axis.size != x.shape[axis.position]]
        options = method.native_options(x, any(isinstance(axis.size, Dim) or axis.size == 1 for axis in resized))
        if options is not None and all(axis.position >= 2 for axis in resized):
            spatial = {axis.position: axis.size for axis in resized}
            return brim.invoke("resize", [x], sizes=[spatial.get(i, x.shape[i]) for i in range(2, x.ndim)], **options)
    return method.resize(x, resized)


@imports("Resize", since=11)
def resize(
    x: Tensor,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Numbers | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    check_choice("mode", mode, "nearest", "linear", "cubic")
    check_choice("coordinate_transformation_mode", coordinate_transformation_mode, *_TRANSFORMATIONS)
    check_choice("nearest_mode", nearest_mode, *_ROUNDINGS)
    method = _Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        antialias,
        exclude_outside,
        extrapolation_value,
    )
    chosen = axes_in(axes or range(x.ndim), x.ndim)
    regions: list[Any] = [(0.0, 1.0)] * len(chosen)
    if roi is not None and coordinate_transformation_mode == "tf_crop_and_resize":
        ends = as_tensor(roi).cpu().astype(brim.float64).reshape(2, len(chosen))
        regions = [(ends[0, i], ends[1, i]) for i in range(len(chosen))]
    if sizes:
        return _by_sizes(x, sizes, chosen, regions, keep_aspect_ratio_policy, method)
    if scales is None:
        raise ValueError("it needs scales or sizes")
    return _by_scales(x, scales, chosen, regions, method)


@imports("Resize")
@imports("Upsample", since=7)
def upsample(x: Tensor, scales: Value, *, mode: str) -> Tensor:
    check_choice("mode", mode, "nearest", "linear", "bilinear")
    given: Any = np.array(scales, np.float32) if isinstance(scales, list) else scales
    rounding = "floor" if is_readable(given) and min(numbers(given)) >= 1 else _BY_SCALE
    method = _Method(mode.removeprefix("bi"), "asymmetric", rounding)
    return _by_scales(x, given, list(range(x.ndim)), [(0.0, 1.0)] * x.ndim, method)


@imports("Upsample")
def upsample_image(x: Tensor, *, height_scale: float, width_scale: float, mode: str) -> Tensor:
    return upsample(x, np.array([1, 1, height_scale, width_scale], np.float32), mode=mode)
