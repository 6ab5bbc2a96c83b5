"""Follows traced Python code line by line, so that its trace lasts only as long as the state that it used."""

import importlib.util
import random
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, TypeVar

from brim import _code
from brim._core import Dim, Tensor, detail
from brim._facts import MISSING, Attribute, Fact, Facts, Item, holds_traced
from brim._state import SILENT, State, is_library, package_of, torch_state

Result = TypeVar("Result")

_FOLLOWED, _SKIPPED, _MUTED = range(3)
_ENTROPY = (random.SystemRandom.getrandbits.__code__, random.SystemRandom.random.__code__)
# Modules whose functions look at files or other programs, and the methods of a path that do.
_OUTSIDE = {"genericpath", "glob", "shutil", "subprocess", "numpy.lib._npyio_impl", "torch.serialization"}
_PATH_READERS = ("open", "read_", "write_", "exists", "is_file", "is_dir", "stat", "iterdir", "glob", "rglob")
_local = threading.local()


class Watch(State):
    """The Python state that one run of a function has read or written."""

    def __init__(self) -> None:
        super().__init__()
        self._imports: list[str] = []  # by lines that have begun

    def run(self, function: Callable[[], Result]) -> Result:
        """Refuses a function that leaves a traced tensor in that state, and then restores the state."""
        outer, _local.watch = current(), self
        try:
            result, saw_all = detail.call_with_hook(self, function)
        except BaseException:
            if self._first_leak() is not None:
                self.undo()
            raise
        finally:
            _local.watch = outer
        if self.torch_state is not None and self.torch_state != torch_state():
            self.volatile = "torch's random state"
        if not saw_all:
            self.volatile = "a debugger"
        if (leak := self._first_leak()) is not None:
            self.undo()
            raise ValueError(
                f"hybridize: the function stores a tensor or a size that it has computed in `{leak.name}`, which "
                "outlives the call, and a graph cannot repeat that; return it, or assign it to an nn.Buffer"
            )
        return result

    def changes(self) -> list[Fact]:
        return [fact for fact in self.facts.values() if not fact.holds()]

    def undo(self) -> None:
        for fact in self.changes():
            if not fact.holds():
                fact.undo()

    def _first_leak(self) -> Fact | None:
        return next((fact for fact in self.changes() if holds_traced(fact, self.reached)), None)

    def limit_trace(self, keep: Callable[[Facts], Callable[[], str]]) -> None:
        """Ties the running trace to the state. `keep` makes the check that each later call runs."""
        if (changed := next((fact.name for fact in self.changes()), None)) is not None:
            detail.forbid_reuse(f"it changes `{changed}`")
        elif self.volatile is not None:
            detail.forbid_reuse(f"it depends on {self.volatile}")
        elif self.facts:
            detail.assume(keep(Facts(self.facts.values())))

    def enter(self, frame: types.FrameType) -> int:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if module == "importlib" and code.co_name == "import_module":
            self.expose(sys.modules.get(frame.f_locals["name"]), frame.f_locals["name"])
        if package_of(module) in SILENT or code.co_name in ("_note_read", "note_write", "__del__"):
            return _MUTED
        if code in _ENTROPY:
            self.volatile = "the system's random numbers"
        if is_library(module):
            self.use_library(module)
            reads_path = package_of(module) == "pathlib" and code.co_name.startswith(_PATH_READERS)
            caller = frame.f_back.f_globals.get("__name__") if frame.f_back else module
            if (reads_path or module in _OUTSIDE) and not is_library(caller):
                self.volatile = code.co_qualname
            return _SKIPPED
        is_output = code.co_name in ("write", "flush") and frame.f_locals.get("self", MISSING) in (
            sys.stdout,
            sys.stderr,
        )
        return _MUTED if is_output else _FOLLOWED

    def line(self, frame: types.FrameType) -> None:
        while self._imports:
            name = self._imports.pop()
            self.expose(sys.modules.get(name), name)
        line = _code.lines_of(frame.f_code, frame.f_code.co_filename).get(frame.f_lineno)
        if line is None:
            return
        variables, package = frame.f_locals, frame.f_globals.get("__package__")
        for path in line.paths:
            self._follow(self._variable(frame, variables, path), path, line.is_reflective)
        self.use_names(line.loose_names)
        self._imports += [
            importlib.util.resolve_name(name, package) for name in line.imports if package or name[0] != "."
        ]

    def _variable(self, frame: types.FrameType, variables: dict[str, Any], path: _code.Path) -> Any:
        """MISSING unless it holds something that is older than the trace."""
        code, name, is_read = frame.f_code, path.root, path.is_read or bool(path.steps)
        value = variables.get(name, MISSING)
        if name in code.co_freevars:
            for function in self.functions.get(code, ()):
                cell = (function.__closure__ or ())[code.co_freevars.index(name)]
                if Attribute(name, cell, "cell_contents").seen is value:
                    self.reach(self.note(Attribute, name, cell, "cell_contents", is_read))
        elif name not in code.co_varnames + code.co_cellvars and (value is MISSING or variables is frame.f_globals):
            if name == "super":
                self.expose(getattr(variables.get("__class__"), "__mro__", None), "super()")
            if is_read and name not in frame.f_globals and name in frame.f_builtins:
                return frame.f_builtins[name]
            return self.note(Item, name, frame.f_globals, name, is_read)
        if self.is_old(value):
            return value
        # A new object has an old class, and may hold anything that has been exposed.
        if value is not MISSING and not issubclass(type(value), Tensor | Dim):
            if not is_library(type(value).__module__):
                self.expose(type(value), type(value).__name__)
            self._lose_track(path.steps)
        return MISSING

    def _lose_track(self, steps: tuple[_code.Step, ...]) -> None:
        self.use_names({"get" if step.is_get else step.key for step in steps if step.is_get or not step.is_item})

    def _follow(self, value: Any, path: _code.Path, is_reflective: bool) -> None:
        name = path.root
        for position, (is_item, key, is_get) in enumerate(path.steps):
            if value is MISSING:
                return
            self.reach(value)
            method = "get" if is_get else "__getitem__"
            if (is_item and getattr(type(value), method, None) is not getattr(dict, method)) or key == "__dict__":
                self._lose_track(path.steps[position:])
                break
            if is_item:
                name = f"{name}[{key!r}]"
                value = self.note(Item, name, value, key)
                if value is MISSING:  # there may be a default
                    self._lose_track(path.steps[position + 1 :])
                continue
            owner, name = value, f"{name}.{key}"
            value = self.attribute(owner, key, name, path.is_read or position + 1 < len(path.steps))
            if value is MISSING:  # a property may return anything
                self._lose_track(path.steps[position + 1 :])
        else:
            if not path.is_read:
                return self.reach(value)
        self.expose(value, name, is_reflective)


def current() -> Watch | None:
    return getattr(_local, "watch", None)


def call_watched(function: Callable[..., Result], args: tuple[Any, ...]) -> Result:
    """For code that a graph may run while it is planned, after its own trace has ended."""
    if not detail.is_tracing() or current() is not None:
        return function(*args)
    watch = Watch()
    watch.reach(function)
    result = watch.run(lambda: function(*args))
    watch.limit_trace(lambda facts: facts.first_change)
    return result


def note_read(module: object, key: str) -> None:
    """Modules report their attributes themselves, since Brim's own code reads them too."""
    if (watch := current()) is not None and watch.is_old(module) and not key.startswith("__"):
        name = f"{type(module).__name__}.{key}"
        watch.reach(module)
        watch.expose(watch.attribute(module, key, name), name, is_read=False)


def note_write(module: object, key: str) -> None:
    if (watch := current()) is not None and watch.is_old(module):
        watch.attribute(module, key, f"{type(module).__name__}.{key}", is_read=False)


def note_item(items: dict[str, Any], key: str) -> None:
    if (watch := current()) is not None:
        watch.note(Item, repr(key), items, key)


def note_contents(container: object, name: str) -> None:
    if (watch := current()) is not None:
        watch.expose(container, name)


def note_new(module: object) -> None:
    if (watch := current()) is not None:
        watch.new_modules[id(module)] = None
