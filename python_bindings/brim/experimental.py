"""What may change in any release."""

from brim._core.detail import list_passes, set_pass_enabled

__all__ = ["list_passes", "set_pass_enabled"]
