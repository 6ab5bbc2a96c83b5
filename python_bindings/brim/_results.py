"""The results that have several named parts."""

from typing import NamedTuple

from brim._core import Tensor


class TopK(NamedTuple):
    """What `topk` returns."""

    values: Tensor
    indices: Tensor
