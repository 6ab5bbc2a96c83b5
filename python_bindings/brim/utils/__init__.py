"""Where PyTorch keeps its loaders and its recomputation."""

import sys as _sys

from brim import data as data
from brim.utils import checkpoint as checkpoint

_sys.modules[f"{__name__}.data"] = data
