"""Pad layers."""

from brim.nn._layer import Layer

__all__ = ["ReflectionPad2d"]


class ReflectionPad2d(Layer):
    """Mirrors (height, width) at their first and last elements."""

    _kind = "ReflectionPad"
    _rank = 2

    def __init__(self, padding: int) -> None:
        super().__init__(padding=padding)
