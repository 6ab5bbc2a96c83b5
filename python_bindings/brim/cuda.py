"""The GPU."""

from brim._core.detail import is_available, synchronize

__all__ = ["is_available", "synchronize"]
