"""Mixed precision."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from brim._core import detail

if TYPE_CHECKING:
    from brim._types import DTypeLike


@contextlib.contextmanager
def _scope(dtype: DTypeLike | None) -> Iterator[None]:
    earlier = detail.set_autocast_dtype(dtype)
    try:
        yield
    finally:
        detail.set_autocast_dtype(earlier)


def autocast(*args: Any, device_type: str | None = None, **options: Any) -> Any:
    """`autocast(dtype="bfloat16", enabled=True)`, for a block or a function: this thread's convolutions and matrix
    products round float32 operands to `dtype`. The weights, their gradients and the losses stay float32.

    A device's name may come first, as in PyTorch. The scope still holds for all devices, and "cuda" makes float16 the
    default.
    """
    if args and args[0] in ("cpu", "cuda"):
        device_type, args = args[0], args[1:]

    def chosen(dtype: DTypeLike | None = None, enabled: bool = True) -> DTypeLike | None:
        return (dtype or ("float16" if device_type == "cuda" else "bfloat16")) if enabled else None

    return _scope(chosen(*args, **options))
