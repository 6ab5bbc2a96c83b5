"""Mixed precision."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from brim._core import detail

if TYPE_CHECKING:
    from brim._types import DTypeLike


@contextlib.contextmanager
def autocast(dtype: DTypeLike = "bfloat16", enabled: bool = True) -> Iterator[None]:
    """For a block or a function: this thread's convolutions and matrix products round float32 operands to `dtype`.

    The weights and their gradients stay float32, and so do the losses.
    """
    earlier = detail.set_autocast_dtype(dtype if enabled else None)
    try:
        yield
    finally:
        detail.set_autocast_dtype(earlier)
