"""Linear, and the layers that belong to no family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from brim.nn._cells import Parameter
from brim.nn._layer import Layer, WeightedLayer, arguments
from brim.nn._module import Module

if TYPE_CHECKING:
    from brim._types import DTypeLike, Sizes, TensorLike

__all__ = ["Dropout", "Embedding", "Flatten", "Identity", "Linear", "Upsample"]


class Linear(WeightedLayer):
    """input @ weight.T + bias"""

    _kind = "Linear"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class Embedding(WeightedLayer):
    """A table of vectors, looked up by index. Row `padding_idx` starts as zeros and gets no gradient."""

    _kind = "Embedding"

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(**arguments(locals()))

    @classmethod
    def from_pretrained(cls, embeddings: TensorLike, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A layer with these rows, which are trained only if not `freeze`."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ValueError(f"Embedding: the embeddings must be a matrix, but have shape {weight.shape}")
        layer = cls(weight.shape[0], weight.shape[1], padding_idx)
        layer.weight = weight
        return layer


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer's class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Merges the axes from `start_dim` to `end_dim`."""

    _kind = "Flatten"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)


class Dropout(Layer):
    """In training, zeroes each element with probability `p`, and scales the others by 1 / (1 - p)."""

    _kind = "Dropout"

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(p=p, inplace=inplace)


class Upsample(Layer):
    """Resizes the spatial axes to `size` or by `scale_factor`: nearest, linear, bilinear, trilinear or bicubic."""

    _kind = "Upsample"

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__(**arguments(locals()))
