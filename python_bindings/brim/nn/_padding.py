"""The pad layers. `padding` is one width for every side, or left, right, top, bottom, front, back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from brim.nn._layer import Layer

if TYPE_CHECKING:
    from brim._types import Sizes

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "Pad1D",
    "Pad1d",
    "Pad2D",
    "Pad2d",
    "Pad3D",
    "Pad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadLayer(Layer):
    _rank: ClassVar[int]
    padding: Sizes

    def __init__(self, padding: Sizes, **options: Any) -> None:
        if type(padding) is int:
            padding = (padding,) * (2 * self._rank)
        super().__init__(padding=tuple(padding) if isinstance(padding, list) else padding, **options)


class _AnyModePad(_PadLayer):
    _kind = "Pad"

    def __init__(
        self, padding: Sizes, mode: str = "constant", value: complex | None = 0, data_format: str | None = None
    ) -> None:
        super().__init__(padding, mode=mode, value=value, data_format=data_format)


class _ConstantPad(_PadLayer):
    _kind = "ConstantPad"

    def __init__(self, padding: Sizes, value: complex) -> None:
        super().__init__(padding, value=value)


class _FixedModePad(_PadLayer):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding)


class Pad1d(_AnyModePad):
    """`F.pad` as a layer, on NCL or NLC data."""

    _rank = 1


class Pad2d(_AnyModePad):
    """`F.pad` as a layer, on NCHW or NHWC data."""

    _rank = 2


class Pad3d(_AnyModePad):
    """`F.pad` as a layer, on NCDHW or NDHWC data."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`."""

    _rank = 3


class ZeroPad1d(_FixedModePad):
    """Pads the last axis with zeros."""

    _kind = "ZeroPad"
    _rank = 1


class ZeroPad2d(_FixedModePad):
    """Pads the last two axes with zeros."""

    _kind = "ZeroPad"
    _rank = 2


class ZeroPad3d(_FixedModePad):
    """Pads the last three axes with zeros."""

    _kind = "ZeroPad"
    _rank = 3


class ReflectionPad1d(_FixedModePad):
    """Mirrors the last axis about the edges."""

    _kind = "ReflectionPad"
    _rank = 1


class ReflectionPad2d(_FixedModePad):
    """Mirrors the last two axes about the edges."""

    _kind = "ReflectionPad"
    _rank = 2


class ReflectionPad3d(_FixedModePad):
    """Mirrors the last three axes about the edges."""

    _kind = "ReflectionPad"
    _rank = 3


class ReplicationPad1d(_FixedModePad):
    """Repeats the edges of the last axis."""

    _kind = "ReplicationPad"
    _rank = 1


class ReplicationPad2d(_FixedModePad):
    """Repeats the edges of the last two axes."""

    _kind = "ReplicationPad"
    _rank = 2


class ReplicationPad3d(_FixedModePad):
    """Repeats the edges of the last three axes."""

    _kind = "ReplicationPad"
    _rank = 3


class CircularPad1d(_FixedModePad):
    """Wraps the last axis around."""

    _kind = "CircularPad"
    _rank = 1


class CircularPad2d(_FixedModePad):
    """Wraps the last two axes around."""

    _kind = "CircularPad"
    _rank = 2


class CircularPad3d(_FixedModePad):
    """Wraps the last three axes around."""

    _kind = "CircularPad"
    _rank = 3


# Paddle's spelling.
Pad1D = Pad1d
Pad2D = Pad2d
Pad3D = Pad3d
