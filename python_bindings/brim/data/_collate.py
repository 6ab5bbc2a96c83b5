"""From samples to a batch. A sample may be tensors, arrays, numbers and strings, nested in tuples, lists and dicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from brim._core import Tensor, detail, tensor


def _collate(samples: Sequence[Any], stack: Callable[[Sequence[Any]], Tensor]) -> Any:
    first = samples[0]
    if isinstance(first, Mapping):
        if any(sample.keys() != first.keys() for sample in samples):
            raise ValueError("collate: the samples have different keys")
        return {key: _collate([sample[key] for sample in samples], stack) for key in first}
    if isinstance(first, tuple | list):
        if any(len(sample) != len(first) for sample in samples):
            raise ValueError(
                "collate: the samples are lists of different lengths; make each a tensor, and use PadCollate"
            )
        parts = [_collate(column, stack) for column in zip(*samples, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    if isinstance(first, str | bytes):
        return list(samples)
    return tensor(samples) if type(first) in (bool, int, float) else stack(samples)


def default_collate(samples: Sequence[Any]) -> Any:
    """Stacks each part of the samples. Strings become a list, and Python's floats float32."""
    return _collate(samples, detail.stack_equal)


@dataclass
class PadCollate:
    """`default_collate` for samples of unequal size: each axis is first padded at its end, in any mode of `pad`."""

    mode: str = "constant"
    value: complex = 0

    def __call__(self, samples: Sequence[Any]) -> Any:
        return _collate(samples, lambda parts: detail.stack_padded(parts, self.mode, self.value))
