"""einops finds this class by itself, once it exists."""

from typing import Any

from einops._backends import AbstractBackend

from brim import _core as core
from brim._core import Tensor, detail


class BrimBackend(AbstractBackend):
    framework_name = "brim"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, Tensor)

    def shape(self, x: Tensor) -> Any:
        # einops caches its plans by a shape that it can hash, which would fix the sizes of a trace.
        return list(x.shape) if detail.is_tracing() else x.shape

    def is_float_type(self, x: Tensor) -> bool:
        return x.dtype.is_floating_point or x.dtype.is_complex

    def to_numpy(self, x: Tensor) -> Any:
        return x.numpy()

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return core.einsum(pattern, *x)

    from_numpy = staticmethod(core.tensor)
    arange = staticmethod(core.arange)
    stack_on_zeroth_dimension = staticmethod(core.stack)
    add_axis = staticmethod(core.expand_dims)
    tile = staticmethod(core.tile)
    concat = staticmethod(core.concatenate)
