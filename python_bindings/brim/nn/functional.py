"""The functions behind the layers and losses, under PyTorch's names."""

from brim._core.functional import *  # noqa: F403
