"""The GPU."""

from brim._core.detail import allows_tf32, device_name, is_available, set_allow_tf32, synchronize

__all__ = ["allows_tf32", "device_name", "is_available", "set_allow_tf32", "synchronize"]
