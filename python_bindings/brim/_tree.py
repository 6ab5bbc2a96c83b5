"""Takes nested tuples, lists, dicts and dataclasses apart into their tensors and a structure, and back."""

import copy
import dataclasses
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from brim._core import Dim, Tensor

# One of: `Tensor` for a tensor; (_PLAIN, type, text, value); (_CONTAINER, type, keys, the items' structures).
# Equal structures stand for values that differ in their tensors alone.
Structure = Any
_PLAIN, _CONTAINER = range(2)


class _DefaultDict(NamedTuple):
    factory: Any


class _AttributeDict(NamedTuple):
    kind: Any
    is_own_dict: bool  # after `self.__dict__ = self`
    mirrored: tuple[str, ...]  # the attributes that are items too
    others: tuple[str, ...]  # their values follow those of the items


def _is_array(kind: type) -> bool:
    """True for the arrays of other libraries, but not for NumPy's scalars."""
    is_scalar = any(base.__module__ == "numpy" and base.__name__ == "generic" for base in kind.__mro__)
    return not is_scalar and any(hasattr(kind, name) for name in ("__dlpack__", "__array__", "__array_interface__"))


is_array: Callable[[type], bool] = functools.lru_cache(maxsize=256)(_is_array)


@functools.lru_cache(maxsize=256)
def _is_plain(kind: type) -> bool:
    """True if its values hold no tensors to take out, and compare as they are. Each call of a module asks."""
    is_special = issubclass(kind, tuple | list | dict | Dim | float | complex) or kind.__module__ == "numpy"
    return not (is_special or is_array(kind) or dataclasses.is_dataclass(kind)) and issubclass(kind, Hashable)


def flatten(value: Any, tensors: list[Any]) -> Structure:
    """Appends the tensors and arrays within `value` to `tensors`, and returns the rest."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return Tensor
    kind: Any = type(value)
    if isinstance(value, (tuple, list)):
        return _CONTAINER, kind, None, tuple([flatten(item, tensors) for item in value])
    if _is_plain(kind):
        return _PLAIN, kind, None, value
    if isinstance(value, defaultdict):
        kind = _DefaultDict(value.default_factory)
    if isinstance(value, dict):
        items = list(value.values())
        if kind is not dict and (own := getattr(value, "__dict__", None)):
            mirrored = tuple(name for name in own if name in value and own[name] is value[name])
            kind = _AttributeDict(kind, own is value, mirrored, tuple(name for name in own if name not in mirrored))
            items += [own[name] for name in kind.others]
        return _CONTAINER, kind, tuple(value), tuple([flatten(item, tensors) for item in items])
    if kind is Dim:
        return flatten(operator.index(value), tensors)
    if is_array(kind):
        tensors.append(value)
        return Tensor
    if isinstance(value, float | complex) or kind.__module__ == "numpy":
        return _PLAIN, kind, repr(value), value  # the text tells 0.0 from -0.0
    if dataclasses.is_dataclass(kind):
        names = tuple({**{field.name: 0 for field in dataclasses.fields(kind)}, **getattr(value, "__dict__", {})})
        return _CONTAINER, kind, names, tuple([flatten(getattr(value, name), tensors) for name in names])
    return _PLAIN, kind, None, _Unhashable(value)


def unflatten(structure: Structure, tensors: Iterator[Tensor]) -> Any:
    if structure is Tensor:
        return next(tensors)
    form, kind, keys, content = structure
    if form == _PLAIN:
        return content.value if isinstance(content, _Unhashable) else content
    items = [unflatten(item, tensors) for item in content]
    if keys is None:
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    return _rebuild(kind, keys, items)


def _rebuild(kind: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
    if isinstance(kind, _DefaultDict):
        return defaultdict(kind.factory, zip(keys, items, strict=True))
    if isinstance(kind, _AttributeDict):
        result = _rebuild(kind.kind, keys, items[: len(keys)])
        if kind.is_own_dict:
            result.__dict__ = result
        vars(result).update({name: result[name] for name in kind.mirrored})
        vars(result).update(zip(kind.others, items[len(keys) :], strict=True))
        return result
    result = kind.__new__(kind)
    store = operator.setitem if issubclass(kind, dict) else object.__setattr__
    for key, item in zip(keys, items, strict=True):
        store(result, key, item)
    return result


def plain_values(structure: Structure) -> Iterator[Any]:
    """What is neither a tensor nor taken apart."""
    if structure is not Tensor and structure[0] == _PLAIN:
        yield structure[3].value if isinstance(structure[3], _Unhashable) else structure[3]
    elif structure is not Tensor:
        for item in structure[3]:
            yield from plain_values(item)


def top_keys(structure: Structure) -> list[Any] | None:
    """The keys of a dict, dataclass or named tuple that holds tensors alone."""
    if structure is Tensor or structure[0] == _PLAIN or any(item is not Tensor for item in structure[3]):
        return None
    keys = structure[2] or getattr(structure[1], "_fields", None)
    return None if keys is None or len(keys) != len(structure[3]) else list(keys)


class _Unhashable:
    """A value such as a set or a slice. It equals what the value equalled when it was met."""

    def __init__(self, value: object) -> None:
        self.value = value
        self._seen = copy.copy(value)

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unhashable) and bool(self._seen == other._seen)
