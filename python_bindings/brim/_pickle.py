"""How `pickle` and `copy` take a tensor apart. Its value is kept, and its gradient and history are not."""

from typing import Any

from brim._core import Tensor, detail


def reduce(x: Tensor) -> tuple[Any, ...]:
    content = (detail.to_bytes(x), x.shape, x.dtype.name, str(x.device))
    return rebuild, (type(x), *content, x.is_cell, x.requires_grad), getattr(x, "__dict__", None) or None


def rebuild(
    kind: type[Tensor], data: bytes, shape: tuple[int, ...], dtype: str, device: str, is_cell: bool, requires_grad: bool
) -> Tensor:
    value = detail.from_bytes(data, shape, dtype).to(device)
    return wrap(kind, detail.make_cell(value) if is_cell else value).requires_grad_(requires_grad)


def wrap(kind: type[Tensor], x: Tensor) -> Tensor:
    """`x` as an object of a class derived from Tensor, without the new cell that its constructor would make."""
    result = kind.__new__(kind)
    Tensor.__init__(result, x)
    return result
