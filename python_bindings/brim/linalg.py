"""Norms, linear systems and factorisations, under NumPy's names. The axes before the last two are a batch."""

from brim import _dialect
from brim._core import matmul as matmul
from brim._generated.functions import vecdot as vecdot
from brim._generated.linalg import *  # noqa: F403

_dialect.accept_renamed(globals(), "norm vector_norm matrix_norm", dim="axis", keepdim="keepdims")
_dialect.accept_renamed(globals(), "vecdot", dim="axis")
