"""PyTorch's name for `brim.grad`."""

from typing import Any, NoReturn

from brim import _core
from brim._core import Tensor
from brim._torch.methods import refuse

__all__ = ["grad"]


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
) -> tuple[Tensor, ...]:
    """The gradients as a tuple, with zeros for an input that the outputs do not depend on."""
    return tuple(_core.grad(outputs, inputs, grad_outputs, create_graph, bool(retain_graph)))


def __getattr__(name: str) -> NoReturn:
    refuse("module 'brim.autograd'", name)
