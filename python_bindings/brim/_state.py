"""Collects facts about the objects that traced code can reach."""

import collections
import contextvars
import enum
import functools
import gc
import os
import pickle
import random
import sys
import threading
import time
import types
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from brim import _tree
from brim._core import Tensor, detail
from brim._facts import MISSING, Attribute, Contents, Digest, Fact, Item, holds_traced

_ATOMS = (type(None), int, float, complex, str, bytes, range, slice, types.CodeType)
_MUTABLE_CONTAINERS = (list, dict, set, collections.deque, types.MappingProxyType)
_NAMESPACES = (types.ModuleType, type, types.FunctionType, types.SimpleNamespace)
_LIBRARIES = (sys.stdlib_module_names - {"test"}) | {"brim", "numpy", "torch", "nanobind", "einops"}
# What these do is output, or keeps no state of the program's.
SILENT = frozenset({"logging", "warnings", "importlib", "_frozen_importlib", "traceback", "pdb", "bdb", "typing", "re"})
# These give another result at each call.
_CLOCKS = (time.time, time.time_ns, time.monotonic, time.monotonic_ns, time.perf_counter, time.perf_counter_ns)
_FILE_READERS = (open, input, os.stat, os.listdir, os.scandir, os.urandom)
_VOLATILE = {id(function) for function in (*_CLOCKS, time.process_time, *_FILE_READERS, globals)}
_VOLATILE_NAMES = {"datetime": ("now", "utcnow", "today"), "brim": ("load", "read_")}
# The objects of these hold state where Python cannot see it.
_OPAQUE = frozenset({"_queue", "multiprocessing", "ctypes", "mmap", "socket"})
_LAYOUT = ("shape", "ndim", "dtype", "size", "device")


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_library(module: object) -> bool:
    """The code of these modules is not followed. Their objects are watched as a whole."""
    return package_of(module) in _LIBRARIES


def _is_atom(value: Any) -> bool:
    return issubclass(type(value), _ATOMS) and is_library(type(value).__module__)


def _own_dict(value: Any) -> dict[str, Any] | None:
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return found if isinstance(found, dict) else None


def _wrapped(value: Any) -> list[Any]:
    """What a method, a property or a library's wrapper holds. A cache keeps its results in a dict."""
    parts = gc.get_referents(value)
    return parts + gc.get_referents(*(part for part in parts if type(part) is dict))


def _array_digest(value: Any) -> Any:
    if package_of(type(value).__module__) == "torch":
        return value.shape, value.dtype, detail.untraced(lambda: detail.to_bytes(value.to_dense()))
    array = sys.modules["numpy"].asarray(value)
    return array.shape, array.dtype, array.tobytes()


def torch_state() -> bytes:
    return sys.modules["torch"].get_rng_state().numpy().tobytes()


def _layout(array: Any) -> Any:
    return array.shape, array.dtype, getattr(array, "device", None)


class State:
    """An object is *reached* if it is older than the trace, and *exposed* if the code may have used any part of it."""

    def __init__(self) -> None:
        self.facts: dict[tuple[int, Any], Fact] = {}
        self.reached: dict[int, Any] = {}
        self.new_modules: dict[int, Any] = {}
        self.functions: dict[types.CodeType, list[types.FunctionType]] = collections.defaultdict(list)
        self.volatile: str | None = None  # the name of something that changes unseen
        self.torch_state: bytes | None = None  # of its generator, from before the code first used torch
        self._exposed: set[tuple[int, bool]] = set()
        self._namespaces: list[tuple[Any, str]] = []
        self._loose_names: set[str] = set()

    def note(self, kind: type[Fact], name: str, holder: Any, key: Any = None, is_read: bool = True) -> Any:
        """Returns the value of an item or an attribute."""
        fact = self.facts.get((id(holder), (kind, key)))
        if fact is None:
            fact = self.facts[id(holder), (kind, key)] = kind(name, holder, key)
        elif kind in (Item, Attribute) and not fact.holds():
            return MISSING  # what the function has put there is its own
        fact.is_read |= is_read
        return fact.seen

    def use_library(self, module: object) -> None:
        if self.torch_state is None and package_of(module) == "torch":
            self.torch_state = torch_state()

    def is_old(self, value: Any) -> bool:
        return (
            id(value) in self.reached
            or type(value) is types.ModuleType
            or (issubclass(type(value), detail.Watched) and id(value) not in self.new_modules)
        )

    def reach(self, *values: Any) -> None:
        """Also finds the functions that may run on their behalf, since a frame does not tell its closure."""
        pending = list(values)
        while pending:
            value = pending.pop()
            kind = type(value)
            if _is_atom(value) or id(value) in self.reached:
                continue
            self.reached[id(value)] = value
            if kind is types.FunctionType:
                self.functions[value.__code__].append(value)
                pending += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
                held = gc.get_referents(*(value.__closure__ or ()))
                if is_library(value.__globals__.get("__name__")):  # `singledispatch` keeps functions in a dict
                    held += gc.get_referents(*(part for part in held if type(part) is dict))
                pending += filter(callable, held)
            elif issubclass(kind, type):
                pending += [] if is_library(value.__module__) else [*value.__bases__, *vars(value).values()]
            elif not is_library(kind.__module__):
                pending.append(kind)
            elif kind is not types.ModuleType and (callable(value) or hasattr(kind, "__get__")):
                pending += _wrapped(value)

    def attribute(self, owner: Any, key: str, name: str, is_read: bool = True) -> Any:
        """The value as far as it can be found without running code, or MISSING."""
        kind: type = type(owner)
        # These two spare each call from comparing all of a large array or list.
        if (
            key in (*_LAYOUT, "__len__")
            and is_library(kind.__module__)
            and _tree.is_array(kind)
            and not issubclass(kind, Tensor)
        ):
            self.note(Digest, name, owner, _layout)
            return MISSING
        if key == "__len__" and kind in (*_MUTABLE_CONTAINERS, tuple):
            self.note(Digest, name, owner, len)
            return MISSING
        own = _own_dict(owner)
        if issubclass(type(owner), detail.Watched) and own is not None and owner._is_member(key):
            return own.get(key) if key in own["_kinds"] else MISSING
        if type(owner) is types.ModuleType and is_library(owner.__name__):
            self.use_library(owner.__name__)
            return MISSING if package_of(owner.__name__) in SILENT else getattr(owner, key, MISSING)
        if issubclass(kind, enum.EnumType) and key in owner.__members__:
            return owner[key]
        if issubclass(type(owner), threading.local):
            self.note(Digest, name, owner, _thread_values)
            return getattr(owner, key, MISSING)
        if own is not None:
            value = self.note(Item, name, own, key, is_read)
            if key in own:
                return value
        for kind in owner.__mro__ if issubclass(type(owner), type) else type(owner).__mro__:
            is_fixed = is_library(kind.__module__)
            value = vars(kind).get(key, MISSING) if is_fixed else self.note(Attribute, name, kind, key, is_read)
            if key in vars(kind):
                return self._bound(owner, key, value, name, is_read)
        if hasattr(type(owner), "__getattr__"):
            self.expose(owner, name.rpartition(".")[0])
        return MISSING

    def _bound(self, owner: Any, key: str, value: Any, name: str, is_read: bool) -> Any:
        """What an attribute of the class is to the object."""
        if type(value) is types.MemberDescriptorType and not is_library(value.__objclass__.__module__):
            return self.note(Attribute, name, owner, key, is_read)
        if not hasattr(type(value), "__get__"):
            return value
        self.reach(value)
        if issubclass(type(owner), type):
            self._check_volatile(owner.__module__, key, name)
        elif is_library(getattr(getattr(value, "fget", value), "__module__", None) or "builtins"):
            # Of `log.append(x)` and its like, only the change matters.
            self.expose(owner, name.rpartition(".")[0], is_read=key not in ("append", "extend", "add"))
        return MISSING

    def _check_volatile(self, module: object, function: str, name: str) -> None:
        self.use_library(module)
        if function.startswith(_VOLATILE_NAMES.get(package_of(module), ())):
            self.volatile = name

    def use_names(self, names: set[str]) -> None:
        """These attributes are read from objects that could be any of the exposed ones."""
        new = names - self._loose_names
        self._loose_names |= new
        for owner, name in list(self._namespaces) if new else ():
            for value, part in self._attributes(owner, name, new):
                self.expose(value, part)

    def _attributes(self, owner: Any, name: str, keys: Iterable[str]) -> list[tuple[Any, str]]:
        return [(self.attribute(owner, key, f"{name}.{key}"), f"{name}.{key}") for key in keys]

    def expose(self, value: Any, name: str, wholly: bool = False, is_read: bool = True) -> None:
        """With `wholly`, also the attributes that the code does not name."""
        pending = [(value, name)]
        while pending:
            value, name = pending.pop()
            if value is MISSING or _is_atom(value):
                continue
            if issubclass(type(value), _MUTABLE_CONTAINERS):
                self.note(Contents, name, value, is_read=is_read)
            if (id(value), wholly) not in self._exposed:
                self._exposed.add((id(value), wholly))
                self.reach(value)
                pending += self._parts(value, name, wholly)

    def _parts(self, value: Any, name: str, wholly: bool) -> list[tuple[Any, str]]:
        kind: type = type(value)
        if issubclass(kind, Tensor):
            if not value.is_cell and not detail.is_traced(value):
                self.note(Digest, name, value, detail.tensor_state)
            return []
        parts = []
        if issubclass(kind, (*_MUTABLE_CONTAINERS, tuple, frozenset)):
            items = (*value, *value.values()) if issubclass(kind, Mapping) else value
            parts = [(item, name) for item in items if not _is_atom(item)]
            if is_library(kind.__module__):
                return parts
        if _tree.is_array(kind):
            self.note(Digest, name, value, _array_digest)
        elif issubclass(kind, _NAMESPACES) or kind.__module__ == "argparse" or not is_library(kind.__module__):
            parts += self._namespace_parts(value, name, wholly)
        elif package_of(kind.__module__) in _OPAQUE:
            self.volatile = name
        elif package_of(kind.__module__) not in SILENT | {"brim"}:
            parts += [(part, name) for part in self._library_parts(value, name)]
        return parts

    def _namespace_parts(self, value: Any, name: str, wholly: bool) -> list[tuple[Any, str]]:
        if value is os.getenv:
            return [(os.environ, "os.environ")]
        if issubclass(type(value), detail.Watched):
            return []  # a module reports each read itself
        if type(value) is types.ModuleType and is_library(value.__name__):
            return []
        self._namespaces.append((value, name))
        keys = set(self._loose_names)
        if issubclass(type(value), enum.Enum):
            keys.add("_value_")
        if callable(value) and not issubclass(type(value), _NAMESPACES):
            keys.add("__call__")
        # A base such as UserDict reads attributes in code that is not followed.
        if wholly or any(base.__module__ == "collections" for base in type(value).__mro__):
            keys |= {key for key in dir(value) if not key.startswith("__")}
            if (own := _own_dict(value)) is not None:
                self.note(Contents, name, own)
        return self._attributes(value, name, keys)

    def _library_parts(self, value: Any, name: str) -> Iterable[Any]:
        kind = type(value)
        if value is sys.stdout or value is sys.stderr:
            return ()
        if kind is functools.partial:
            return value.args, value.keywords, value.func
        if kind is functools._lru_cache_wrapper:
            self.note(_Cache, name, value, _cached_objects)
            return [result.value for result in _cached_objects(value)]
        if kind is weakref.ref:
            return (value(),)
        if kind is contextvars.ContextVar:
            self.note(Digest, name, value, _context_value)
            return (value.get(None),)
        if id(value) in _VOLATILE or hasattr(kind, "__next__"):
            self.volatile = name
        elif callable(value):
            self._check_volatile(getattr(value, "__module__", None), getattr(value, "__name__", ""), name)
            is_followed = not is_library(getattr(getattr(value, "__func__", None), "__module__", "builtins"))
            return () if is_followed else (getattr(value, "__self__", None),)
        elif (own := _own_dict(value)) is not None and not isinstance(value, random.Random):
            return (own,)
        elif _can_sum_up(pickle.dumps, value):
            self.note(Digest, name, value, pickle.dumps)
        return ()


def _can_sum_up(digest: Callable[[Any], Any], value: Any) -> bool:
    try:
        digest(value)
    except (TypeError, ValueError, NotImplementedError, pickle.PicklingError):
        return False  # a lock or the like
    return True


class _Identity:
    """Compares by `is`."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value

    __hash__ = None  # type: ignore[assignment]


def _thread_values(local: threading.local) -> dict[str, _Identity]:
    return {key: _Identity(value) for key, value in vars(local).items()}


def _cached_objects(cache: Any) -> list[_Identity]:
    """The results that can change. A bounded cache lists them before its function, and any other in a dict after it."""
    parts = gc.get_referents(cache)
    position = next(i for i, part in enumerate(parts) if part is cache.__wrapped__)
    results = [*parts[:position], *gc.get_referents(parts[position + 1])]
    kept = [x for x in results if _holds_tensor(x) or type(x) in (dict, list) or not is_library(type(x).__module__)]
    return [_Identity(x) for x in sorted(kept, key=id)]  # a bounded cache reorders them at each use


def _holds_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (type(value) is tuple and any(map(_holds_tensor, value)))


class _Cache(Digest):
    def undo(self) -> None:
        if holds_traced(self, ()):
            self.holder.cache_clear()


def _context_value(variable: contextvars.ContextVar[Any]) -> _Identity:
    return _Identity(variable.get(MISSING))
