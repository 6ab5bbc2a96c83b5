"""PyTorch's name for `brim.recompute`."""

from collections.abc import Callable
from typing import Any

from brim._transforms import recompute


def checkpoint(function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, **kwargs: Any) -> Any:
    """`brim.recompute(function)(*args, **kwargs)`"""
    return recompute(function)(*args, **kwargs)
