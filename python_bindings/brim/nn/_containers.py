"""Modules that hold other modules, or parameters, in a list or under keys."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from brim._core import Tensor
from brim.nn._cells import Parameter
from brim.nn._module import Module

__all__ = ["Identity", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    """Its items are its members of one kind, unless that is overridden for parameters."""

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def _names(self) -> list[str]:
        return list(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)


class _OfParameters(_Container):
    def _put(self, name: str, item: Any) -> None:
        is_plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        self.register_parameter(name, Parameter(item) if is_plain else item)


class _List(_Container):
    def __init__(self, items: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(items or ())

    def __iter__(self) -> Iterator[Any]:
        return iter([getattr(self, name) for name in self._names()])

    def _position(self, index: int) -> int:
        count = len(self)
        if not -count <= operator.index(index) < count:
            raise IndexError(f"index {index} is out of range for a {type(self).__name__} of {count}")
        return operator.index(index) % count

    def _name_at(self, index: int) -> str:
        name = str(self._position(index))
        return name if name in self._kinds else self._names()[index]

    def __getitem__(self, index: int | slice) -> Any:
        return self._slice(index) if isinstance(index, slice) else getattr(self, self._name_at(index))

    def _slice(self, part: slice) -> Self:
        return type(self)(list(self)[part])

    def __setitem__(self, index: int, item: Any) -> None:
        if item is not None and self[index] is not None:
            return self._put(self._name_at(index), item)
        items = list(self)  # a member that comes or goes would move to the end
        items[index] = item
        self._renumber(items)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def _renumber(self, items: list[Any]) -> None:
        for name in self._names():
            delattr(self, name)
        self.extend(items)

    def append(self, item: Any) -> Self:
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Self:
        number = len(self)
        for item in list(items):
            while str(number) in self._kinds:  # a slice of a Sequential keeps its names
                number += 1
            self._put(str(number), item)
        return self

    __iadd__ = extend

    def insert(self, index: int, item: Any) -> Self:
        *items, added = self.append(item)
        items.insert(index, added)
        self._renumber(items)
        return self

    def pop(self, index: int = -1) -> Any:
        item = self[index]
        del self[index]
        return item


class _Dict(_Container):
    def __init__(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        super().__init__()
        self.update(items or ())

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __contains__(self, key: object) -> bool:
        return key in self._kinds

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> list[str]:
        return self._names()

    def values(self) -> list[Any]:
        return [self[key] for key in self]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self]

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        for key, item in dict(items).items():
            self[key] = item

    def pop(self, key: str) -> Any:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in self:
            self.pop(key)


class ModuleList(_List):
    """A list whose modules are children, named "0", "1" and so on."""

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])


class ParameterList(_List, _OfParameters):
    """A list whose tensors are parameters, named "0", "1" and so on."""


class ModuleDict(_Dict):
    """A dict whose modules are children, named by their keys."""


class ParameterDict(_Dict, _OfParameters):
    """A dict whose tensors are parameters, named by their keys."""


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer's class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Sequential(_List):
    """Calls its modules in turn. Give them as arguments, or with names in one dict."""

    def __init__(self, *layers: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            for name, layer in layers[0].items():
                self.add_module(name, layer)
        else:
            self.extend(layers)

    def _names(self) -> list[str]:
        return [name for name in self._kinds if isinstance(vars(self)[name], Module)]

    def __len__(self) -> int:
        return len(self._names())

    def _name_at(self, index: int) -> str:
        return self._names()[self._position(index)]

    def _slice(self, part: slice) -> Any:
        return Sequential({name: getattr(self, name) for name in self._names()[part]})

    def __add__(self, other: Iterable[Module]) -> Sequential:
        return Sequential(*self, *other)

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


MutableSequence.register(_List)
MutableMapping.register(_Dict)
