"""The GPU."""

from brim._core import manual_seed
from brim._core.detail import allows_tf32, device_name, is_available, set_allow_tf32, synchronize

__all__ = [
    "allows_tf32",
    "device_name",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "set_allow_tf32",
    "synchronize",
]

# One generator serves all devices.
manual_seed_all = manual_seed
