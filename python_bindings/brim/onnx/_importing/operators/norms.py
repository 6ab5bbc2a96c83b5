"""Normalisation. Brim's statistics are always in float32 or wider, which is all that `stash_type` asks for."""

from collections.abc import Iterable

import brim
import brim.nn.functional as F
from brim import Tensor
from brim.onnx._dtypes import dtype_of
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import axes_in, axis_in, check_choice, root, widened
from brim.onnx._sizes import on_axis


def _moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor]:
    chosen = list(axes)
    return widened(x).mean(chosen, keepdims=True), widened(x).var(chosen, keepdims=True)


@imports("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    is_test: int = 1,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    if x.ndim == 1 or not spatial:
        # Each position is a channel of its own.
        y, *running = batch_norm(
            x.reshape(x.shape[0], scale.size),
            *(operand.ravel() for operand in (scale, bias, mean, variance)),
            epsilon=epsilon,
            momentum=momentum,
            training_mode=training_mode,
            is_test=is_test,
        )
        return (y.reshape(x.shape), *running)
    if is_test and not training_mode:
        return (F.batch_norm(x, mean, variance, scale, bias, eps=epsilon),)
    observed = [moment.ravel() for moment in _moments(x, [0, *range(2, x.ndim)])]
    running = [
        (old * momentum + new.detach() * (1 - momentum)).astype(old.dtype)
        for old, new in zip((mean, variance), observed, strict=True)
    ]
    return (F.batch_norm(x, observed[0], observed[1], scale, bias, eps=epsilon), *running)


@imports("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    # Not F.instance_norm, which refuses a single position.
    operands = [x, on_axis(scale, 1, x.ndim), on_axis(bias, 1, x.ndim)]
    return brim.invoke("normalize", operands, axes=list(range(2, x.ndim)), eps=epsilon)[0]


def _spans(scale: Tensor, axes: range) -> bool:
    """Whether it has the sizes of those axes, as Brim's layers want it, and does not broadcast."""
    return scale.ndim == len(axes) and 1 not in scale.shape


@imports("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    output_count: int,
) -> tuple[Tensor, ...]:
    axes = range(axis_in(axis, x.ndim), x.ndim)
    if _spans(scale, axes) and (bias is None or bias.shape == scale.shape):
        y = F.layer_norm(x, scale.shape, scale, bias, epsilon)
    else:
        scaled = brim.invoke("normalize", [x, 1.0, 0.0], axes=list(axes), eps=epsilon)[0] * scale
        y = scaled if bias is None else scaled + bias
    if output_count == 1:
        return (y,)
    mean, variance = _moments(x, axes)
    return y, mean.astype(dtype_of(stash_type)), brim.rsqrt(variance + epsilon).astype(dtype_of(stash_type))


@imports("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    axes = range(axis_in(axis, x.ndim), x.ndim)
    if _spans(scale, axes) and scale.dtype == x.dtype:
        return F.rms_norm(x, scale.shape, scale, epsilon)
    squares = widened(x).square().mean(list(axes), keepdims=True)
    return (x * brim.rsqrt(squares + epsilon)).astype(scale.dtype) * scale


@imports("GroupNormalization")
def group_norm_scaled_by_group(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int) -> Tensor:
    members = x.shape[1] // scale.size
    return F.group_norm(x, num_groups, scale.repeat(members), bias.repeat(members), epsilon)


@imports("GroupNormalization", since=21)
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int) -> Tensor:
    return F.group_norm(x, num_groups, scale, bias, epsilon)


@imports("MeanVarianceNormalization")
def standardize(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    mean, variance = _moments(x, axes_in(axes or range(x.ndim), x.ndim))
    return ((x - mean) / (root(variance, 2) + epsilon)).astype(x.dtype)


@imports("LpNormalization")
def lp_normalize(x: Tensor, *, axis: int, p: int) -> Tensor:
    check_choice("p", p, 1, 2)
    wide = widened(x)
    total = (abs(wide) if p == 1 else wide.square()).sum(axis, keepdims=True)
    total = brim.where(total == 0, 1, total)
    return (wide / (total if p == 1 else total.sqrt())).astype(x.dtype)


@imports("LRN")
def local_response_norm(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    squares = brim.pad(widened(x).square(), {1: ((size - 1) // 2, size // 2)})
    total = sum((squares[:, i : i + x.shape[1]] for i in range(1, size)), squares[:, : x.shape[1]])
    return (x / (bias + alpha / size * total) ** beta).astype(x.dtype)
