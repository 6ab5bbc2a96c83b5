"""Attention with its projections."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from brim._core import Tensor
from brim._core.detail import layers
from brim.nn._cells import Parameter
from brim.nn._layer import Layer, arguments
from brim.nn._layers import Linear

if TYPE_CHECKING:
    from brim._types import DTypeLike

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Layer):
    """Projects queries, keys and values into heads, attends in each, and projects the joined results."""

    _kind = "MultiheadAttention"

    in_proj_weight: Parameter
    in_proj_bias: Parameter
    out_proj: Linear

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(**arguments(locals()))
        # A child that comes from C++ has its cells, but cannot be called.
        state = self.out_proj.state_dict()
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.out_proj.load_state_dict(state)
        for name in ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight", "in_proj_bias"):
            if name not in self._kinds:
                self.register_parameter(name, None)

    def forward(  # type: ignore[override]
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        """The output, and the weights or None. Without them it is faster. A bool mask is true where not to look."""
        output, weights = layers.attend(
            self._layer, query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        )
        return output, weights
