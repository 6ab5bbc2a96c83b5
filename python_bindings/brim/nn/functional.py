"""The functions behind the layers and losses, under PyTorch's names."""

from brim._core.functional import pad as pad
from brim._generated.functional import *  # noqa: F403
