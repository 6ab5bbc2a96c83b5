"""Transformers. Like `Sequential`, they only call their children, which may be any Python modules."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

from brim._core import Tensor, full, triu
from brim._generated import functional, layers
from brim.nn import init
from brim.nn._containers import ModuleList
from brim.nn._module import Module

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

Mask = Tensor | None


class _Layer(Module):
    """Blocks of attention, and then a small network, each with a norm and a residual sum."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in ("relu", "gelu"):
            raise ValueError(
                f"{type(self).__name__}: activation must be 'relu', 'gelu' or a function, not '{activation}'"
            )
        for name in self._attentions:
            self.add_module(name, layers.MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first))
        self.linear1 = layers.Linear(d_model, dim_feedforward, bias)
        self.dropout = layers.Dropout(dropout)
        self.linear2 = layers.Linear(dim_feedforward, d_model, bias)
        for block in range(1, len(self._attentions) + 2):
            self.add_module(f"norm{block}", layers.LayerNorm(d_model, layer_norm_eps, bias=bias))
            self.add_module(f"dropout{block}", layers.Dropout(dropout))
        self.norm_first = norm_first
        self.activation = getattr(functional, activation) if isinstance(activation, str) else activation
        self.to(device=device, dtype=dtype)

    def _run(self, x: Tensor, memory: Any, *masks: tuple[Mask, Mask, Any]) -> Tensor:
        for i in range(len(masks) + 1):
            norm = getattr(self, f"norm{i + 1}")
            y = norm(x) if self.norm_first else x
            if i < len(masks):
                seen, (mask, padding, is_causal) = memory if i else y, masks[i]
                options = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": bool(is_causal)}
                y = getattr(self, self._attentions[i])(y, seen, seen, need_weights=False, **options)[0]
            else:
                y = self.linear2(self.dropout(self.activation(self.linear1(y))))
            x = x + getattr(self, f"dropout{i + 1}")(y)
            x = x if self.norm_first else norm(x)
        return x


class TransformerEncoderLayer(_Layer):
    """Self-attention and a small network. A bool mask is true where a query may not look."""

    _attentions = ("self_attn",)

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        return self._run(src, None, (src_mask, src_key_padding_mask, is_causal))


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to a memory, and a small network."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        own = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        return self._run(tgt, memory, own, (memory_mask, memory_key_padding_mask, memory_is_causal))


class TransformerEncoder(Module):
    """Copies of a layer, and perhaps a last norm. The last two arguments are PyTorch's, and have no effect."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Module):
    """Copies of a layer, and perhaps a last norm. It takes the layer's arguments."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(decoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(self, tgt: Tensor, memory: Tensor, *masks: Any, **named_masks: Any) -> Tensor:
        for layer in self.layers:
            tgt = layer(tgt, memory, *masks, **named_masks)
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """An encoder and a decoder. Most of the arguments go to their layers."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        options = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias

        def made(custom: Module | None, stack: Any, layer: Any, count: int) -> Module:
            if custom is not None:
                return custom
            return stack(layer(*options), count, layers.LayerNorm(d_model, layer_norm_eps, bias=bias))

        self.encoder = made(custom_encoder, TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        self.decoder = made(custom_decoder, TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for parameter in self.to(device=device, dtype=dtype).parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        paddings = tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, tgt_mask, memory_mask, *paddings, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: str | None = None, dtype: Any = None) -> Tensor:
        """Minus infinity where a position would see a later one, and 0 elsewhere."""
        return triu(full((sz, sz), -math.inf, dtype, device=device), 1)
