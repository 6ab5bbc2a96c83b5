"""The two kinds of state that a module holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from brim._core import Tensor, detail

if TYPE_CHECKING:
    from brim._types import TensorLike


class Parameter(Tensor):
    """A new cell that is trained. Set as a module's attribute, it is among that module's `parameters()`."""

    def __init__(self, data: TensorLike, requires_grad: bool = True) -> None:
        super().__init__(detail.make_cell(data))
        self.requires_grad = requires_grad


class Buffer(Tensor):
    """A new cell for state that has no gradient. Unless `persistent`, it stays out of its module's `state_dict`."""

    persistent = True

    def __init__(self, data: TensorLike, *, persistent: bool = True) -> None:
        super().__init__(detail.make_cell(data))
        self.persistent = persistent
