"""The whole state of a training run, in one file."""

import copy
import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from brim import _tree
from brim._core import Tensor, detail
from brim.amp import GradScaler
from brim.data import DataLoader
from brim.nn import Module
from brim.optim import Optimizer
from brim.optim.lr_scheduler import LRScheduler


class HasState(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...
    def load_state_dict(self, state_dict: Any, /) -> object: ...


Stateful: TypeAlias = HasState | DataLoader | Tensor


def _encode(value: Any, tensors: dict[str, Any]) -> Any:
    """As JSON, with the kind of each container before its items."""
    if _tree.is_array(type(value)):
        tensors[str(len(tensors))] = value
        return ["tensor", str(len(tensors) - 1)]
    if isinstance(value, Mapping):
        return ["dict", *(_encode(pair, tensors) for pair in value.items())]
    if isinstance(value, tuple | list):
        return ["tuple" if isinstance(value, tuple) else "list", *(_encode(item, tensors) for item in value)]
    if not isinstance(value, bool | int | float | str | None):
        raise TypeError(f"a checkpoint holds tensors, numbers, strings and containers, and no {type(value).__name__}")
    return value


def _decode(value: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(value, list):
        return value
    kind, *items = value
    containers: dict[str, Any] = {"dict": dict, "tuple": tuple, "list": list}
    return Tensor(tensors[items[0]]) if kind == "tensor" else containers[kind](_decode(x, tensors) for x in items)


def _described(given: HasState) -> tuple[Any, ...]:
    """For an object that only Python knows."""

    def prepare(text: str, tensors: dict[str, Tensor]) -> Callable[[], object]:
        def saved() -> Any:
            return _decode(json.loads(text), tensors)

        try:
            state = saved()
        except (KeyError, IndexError, TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"load_checkpoint: the state of the {type(given).__name__} is damaged") from error
        # A fault shows now, before any other object has changed.
        before = copy.deepcopy(given.state_dict())
        try:
            given.load_state_dict(state)
        finally:
            given.load_state_dict(before)
        return lambda: given.load_state_dict(saved())

    tensors: dict[str, Any] = {}
    text = json.dumps(_encode(given.state_dict(), tensors))
    return type(given).__name__, text, {key: Tensor(x) for key, x in tensors.items()}, prepare


def _native(name: str, given: Any) -> object:
    if isinstance(given, Module):
        return given._tree
    if isinstance(given, GradScaler) or (isinstance(given, Optimizer | LRScheduler) and hasattr(given, "_entry")):
        return given._native
    if isinstance(given, DataLoader):
        return given._batches
    if isinstance(given, Tensor):
        return given
    if hasattr(given, "state_dict") and hasattr(given, "load_state_dict"):
        return _described(given)
    raise TypeError(
        f"a checkpoint holds modules, optimizers, schedules, loaders and cells, and '{name}' is of type "
        f"{type(given).__name__}; keep a number in an nn.Buffer, or give it state_dict and load_state_dict"
    )


def save_checkpoint(path: str | os.PathLike[str], **objects: Stateful) -> None:
    """Writes the objects' state and the random state to one file, which stays as it was unless all goes well.

    An object is a module, an optimizer, a schedule, a loader, a cell, or anything else that has `state_dict` and
    `load_state_dict`.
    """
    natives = {name: _native(name, given) for name, given in objects.items()}
    if sys.exception() is not None:
        natives |= {name: x.interrupted() for name, x in natives.items() if isinstance(x, detail.Batches)}
    detail.save_checkpoint(path, natives)


def load_checkpoint(path: str | os.PathLike[str], **objects: Stateful) -> None:
    """Restores the random state and these objects, or raises and changes nothing. The file may hold more objects."""
    natives = {name: _native(name, given) for name, given in objects.items()}
    os.stat(path)  # noqa: PTH116 - a missing file is a FileNotFoundError, whatever names it
    detail.load_checkpoint(path, natives)
