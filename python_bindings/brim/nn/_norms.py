"""Normalisation layers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from brim.nn._cells import Buffer
from brim.nn._layer import WeightedLayer, arguments

if TYPE_CHECKING:
    from brim._types import DTypeLike, Sizes

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
]


class LayerNorm(WeightedLayer):
    """Normalises over the last axes, which have `normalized_shape`."""

    _kind = "LayerNorm"

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        normalized_shape = (normalized_shape,) if isinstance(normalized_shape, int) else normalized_shape
        super().__init__(**arguments(locals()))


class RMSNorm(WeightedLayer):
    """Divides by the root mean square over the last axes, which have `normalized_shape`."""

    _kind = "RMSNorm"

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        normalized_shape = (normalized_shape,) if isinstance(normalized_shape, int) else normalized_shape
        super().__init__(**arguments(locals()))


class GroupNorm(WeightedLayer):
    """Normalises each group of channels of each sample."""

    _kind = "GroupNorm"

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class _RunningNorm(WeightedLayer):
    """The buffers are None without `track_running_stats`."""

    running_mean: Buffer
    running_var: Buffer
    num_batches_tracked: Buffer

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            if name not in self._kinds:
                self.register_buffer(name, None)

    def reset_running_stats(self) -> None:
        self._tree.load_state_dict(dict(self._make(self._options).named_buffers()), False)


class _BatchNorm(_RunningNorm):
    _kind = "BatchNorm"

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        """With no `momentum` the running statistics are the plain mean over all batches."""
        super().__init__(**arguments(locals()))


class _InstanceNorm(_RunningNorm):
    _kind = "InstanceNorm"

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class BatchNorm1d(_BatchNorm):
    """Normalises each channel over (batch, length)."""

    _rank = 1


class BatchNorm2d(_BatchNorm):
    """Normalises each channel over (batch, height, width)."""

    _rank = 2


class BatchNorm3d(_BatchNorm):
    """Normalises each channel over (batch, depth, height, width)."""

    _rank = 3


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample over (length)."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample over (height, width)."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample over (depth, height, width)."""

    _rank = 3
