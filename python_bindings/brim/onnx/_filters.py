"""The weights with which resizing blends elements."""

import brim
from brim import Tensor


def blend_weights(distance: Tensor, mode: str, slope: float) -> Tensor:
    """A triangle for mode linear. For cubic it is Keys's filter, whose derivative at 1 is `slope`."""
    if mode == "linear":
        return brim.maximum(1 - distance, 0)
    near = ((slope + 2) * distance - (slope + 3)) * distance.square() + 1
    far = slope * (distance - 1) * (distance - 2).square()
    return brim.where(distance <= 1, near, brim.where(distance < 2, far, 0))
