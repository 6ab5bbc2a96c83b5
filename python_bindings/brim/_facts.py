"""What a trace has seen of Python's state, and whether it is still so."""

import collections
import gc
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from brim._core import Dim, Tensor, detail

MISSING = object()


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, float | complex) or (type(a).__module__ == "numpy" and isinstance(a, collections.abc.Hashable)):
        return repr(a) == repr(b)  # the text tells 0.0 from -0.0, and takes one NaN for another
    return isinstance(a, int | str | bytes | range) and bool(a == b)


class Fact:
    """The value of one piece of state. `name` is how the code spells it."""

    def __init__(self, name: str, holder: Any, key: Any = None) -> None:
        self.name, self.holder, self.key = name, holder, key
        self.is_read = False
        self.seen = self.now()

    def now(self) -> Any:
        raise NotImplementedError

    def holds(self) -> bool:
        return _same(self.now(), self.seen)

    def undo(self) -> None:
        """Restores the state, where that can be done."""


class Item(Fact):
    """An entry of a dict, which may be a global variable or an attribute."""

    def now(self) -> Any:
        return dict.get(self.holder, self.key, MISSING)

    def undo(self) -> None:
        if self.seen is MISSING:
            del self.holder[self.key]
        else:
            self.holder[self.key] = self.seen


class Attribute(Fact):
    """One that is in no dict of its own: a slot, a closure's variable, or an attribute of a class."""

    def now(self) -> Any:
        if isinstance(self.holder, type):
            return vars(self.holder).get(self.key, MISSING)
        try:
            return getattr(self.holder, self.key)
        except (AttributeError, ValueError):
            return MISSING

    def undo(self) -> None:
        if self.seen is MISSING:
            delattr(self.holder, self.key)
        else:
            setattr(self.holder, self.key, self.seen)


class Contents(Fact):
    """All that a list, dict, set or deque holds."""

    def now(self) -> tuple[Any, ...]:
        holder = self.holder
        return (*holder, *holder.values()) if isinstance(holder, Mapping) else tuple(holder)

    def holds(self) -> bool:
        now = self.now()
        return len(now) == len(self.seen) and (all(map(operator.is_, now, self.seen)) or _same(now, self.seen))

    def undo(self) -> None:
        self.holder.clear()
        if isinstance(self.holder, dict):
            for key, value in zip(self.seen, self.seen[len(self.seen) // 2 :], strict=False):
                self.holder[key] = value
        else:
            (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(self.seen)


class Digest(Fact):
    """State that is not made of Python's objects. The key is a function that sums it up."""

    def __init__(self, name: str, holder: Any, key: Callable[[Any], Any]) -> None:
        self._value = Tensor(holder) if isinstance(holder, Tensor) else None  # so that `+=` cannot reuse its memory
        super().__init__(name, holder, key)

    def now(self) -> Any:
        return self.key(self.holder)

    def holds(self) -> bool:
        return bool(self.now() == self.seen)


class Facts:
    """Those of one trace, laid out for a quick check at each call."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        self._all = list(facts)
        items = [fact for fact in self._all if isinstance(fact, Item)]
        self._others = [fact.holds for fact in self._all if not isinstance(fact, Item)]
        self._holders, self._keys = [item.holder for item in items], [item.key for item in items]
        self._seen = [item.seen for item in items]

    def first_change(self) -> str:
        """The name of one that no longer holds, or nothing."""
        now = map(dict.get, self._holders, self._keys, itertools.repeat(MISSING))
        if all(map(operator.is_, now, self._seen)) and all(map(operator.call, self._others)):
            return ""
        return next((f"`{fact.name}`" for fact in self._all if not fact.holds()), "")


def holds_traced(fact: Fact, older: Iterable[int]) -> bool:
    """Whether a changed fact now leads to a traced tensor or size, other than through the objects of those ids."""
    visited = set(older)
    values = [Tensor(fact.holder) if isinstance(fact.holder, Tensor) else fact.now()]
    for value in values:
        if isinstance(value, Dim) or (isinstance(value, Tensor) and detail.is_traced(value)):
            return True
        if id(value) not in visited and not isinstance(value, type | types.ModuleType | types.FrameType):
            visited.add(id(value))
            values += value.__closure__ or () if isinstance(value, types.FunctionType) else gc.get_referents(value)
    return False
