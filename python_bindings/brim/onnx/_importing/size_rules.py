"""The operators with which models compute shapes, on ints and `Dim`s, so that they leave no tensor work in a graph.

Any other operator takes sizes as a tensor, which a plan folds just as well. Only which entries were fixed is lost.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import brim
from brim._core import detail
from brim.onnx._importing.values import Value, are_sizes, sizes


def _arithmetic(operation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def rule(a: np.ndarray, b: np.ndarray, broadcast: int = 0, axis: int | None = None) -> Any:
        return np.frompyfunc(operation, 2, 1)(a, b) if axis is None else None

    return rule


def _quotient(a: Any, b: Any) -> Any:
    return detail.as_size(truncated_quotient(brim.tensor(a, brim.int64), brim.tensor(b, brim.int64)))


def truncated_quotient(a: brim.Tensor, b: brim.Tensor) -> brim.Tensor:
    """Of integers. Brim's own division rounds down."""
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


def _are_fixed(*lists: Any) -> bool:
    return all(np.asarray(items).dtype != object for items in lists)


def _gather(x: np.ndarray, indices: np.ndarray, axis: int) -> Any:
    is_simple = x.ndim == 1 and axis == 0 and _are_fixed(indices) and all(-len(x) <= i < len(x) for i in indices.flat)
    return x[indices] if is_simple else None


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any = (0,), steps: Any = (1,)) -> Any:
    is_simple = x.ndim == 1 and _are_fixed(starts, ends, axes, steps) and [*axes, *steps] == [0, 1]
    return x[starts[0] : ends[0]] if is_simple else None


def _reshape(x: np.ndarray, shape: Any, allowzero: int = 0) -> Any:
    return x.reshape(shape) if _are_fixed(shape) and 0 not in shape else None


_RULES: dict[str, Callable[..., Any]] = {
    "Add": _arithmetic(lambda a, b: a + b),
    "Sub": _arithmetic(lambda a, b: a - b),
    "Mul": _arithmetic(lambda a, b: a * b),
    "Div": _arithmetic(_quotient),
    "Cast": lambda x, to, **_: x if to == TensorProto.INT64 else None,
    "Concat": lambda *parts, axis=1: np.concatenate(parts, axis),
    "Gather": _gather,
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=(): x.squeeze(tuple(map(int, axes)) or None),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(map(int, np.ravel(axes)))),
}


def compute_sizes(op: str, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> np.ndarray | None:
    """None unless all inputs are sizes and a rule covers the case."""
    if op not in _RULES or not all(value is not None and are_sizes(value) for value in inputs):
        return None
    result = _RULES[op](*inputs, **attributes)
    return None if result is None else sizes(result)
