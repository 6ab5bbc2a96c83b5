"""Matrix products, attention, dropout and losses."""

from typing import Any

import brim
import brim.nn.functional as F
from brim import Tensor
from brim.onnx import UnsupportedError
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import Number, Value, as_tensor, is_readable, number

# No label is this, and F.nll_loss has no way to ignore none.
_NO_LABEL = -(2**62)


@imports("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@imports("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 0,
) -> Tensor:
    rows = a.mT if transA and a.ndim > 1 else a
    product = F.linear(rows, b) if transB else rows @ b
    if alpha != 1:
        product = (product * alpha).astype(product.dtype)
    if c is None or beta == 0:
        return product
    return product + (c if beta == 1 else c * beta).astype(product.dtype)


@imports("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return brim.einsum(equation.replace(" ", ""), *operands).astype(operands[0].dtype)


def plain_attention(
    *inputs: Value | None, is_causal: int = 0, scale: float | None = None, **other_attributes: Any
) -> Tensor | None:
    """The case of Attention that Brim's own computes without storing the scores, or None for any other."""
    tensors = [as_tensor(value) for value in inputs if value is not None]
    if len(tensors) < len(inputs) or len(inputs) > 4 or any(other_attributes.values()):
        return None
    if other_attributes.keys() & {"left_window_size", "right_window_size"}:
        return None
    query, key, value, *masks = tensors
    if query.ndim != 4 or value.dtype != query.dtype:
        return None
    # ONNX pads a mask that is too short, where Brim would broadcast it.
    if any(mask.dtype not in (brim.bool, query.dtype) or mask.shape[-1] != key.shape[2] for mask in masks):
        return None
    mask = masks[0] if masks else None
    is_grouped = query.shape[1] != key.shape[1]
    return F.scaled_dot_product_attention(query, key, value, mask, 0, bool(is_causal), scale, is_grouped)


@imports("Dropout")
def dropout_with_numeric_mask(x: Tensor, *, ratio: float, is_test: int = 1) -> tuple[Tensor, Tensor]:
    y, mask = dropout_by_attribute(x, ratio=ratio, is_test=is_test)
    return y, mask.astype(x.dtype)


@imports("Dropout", since=10)
def dropout_by_attribute(x: Tensor, *, ratio: float, is_test: int = 1) -> tuple[Tensor, Tensor]:
    return dropout(x, brim.tensor(ratio), not is_test)


@imports("Dropout", since=12)
def dropout(
    x: Tensor, ratio: Value | None = None, training: Number = False, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    if not training or (ratio is not None and is_readable(ratio) and number(ratio) == 0):
        return x, brim.broadcast_to(brim.tensor(True, device=x.device), x.shape)
    if seed is not None:
        raise UnsupportedError("Brim lacks a seed for one node; drop the attribute, and call brim.manual_seed")
    rate = brim.tensor(0.5) if ratio is None else as_tensor(ratio)
    keep = brim.rand(x.shape, device=x.device) >= rate
    return brim.where(keep, x / brim.where(rate < 1, 1 - rate, 1), 0).astype(x.dtype), keep


@imports("NegativeLogLikelihoodLoss")
def nll_loss(
    logs: Tensor, labels: Tensor, weight: Tensor | None = None, *, reduction: str, ignore_index: int = _NO_LABEL
) -> Tensor:
    return F.nll_loss(logs, labels, weight, ignore_index=ignore_index, reduction=reduction)


@imports("SoftmaxCrossEntropyLoss")
def cross_entropy(
    scores: Tensor, labels: Tensor, weight: Tensor | None = None, *, reduction: str, ignore_index: int = _NO_LABEL
) -> tuple[Tensor, Tensor]:
    logs = F.log_softmax(scores, 1)
    return nll_loss(logs, labels, weight, reduction=reduction, ignore_index=ignore_index), logs
