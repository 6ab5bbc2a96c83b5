"""Runs Python functions as graphs."""

import functools
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from brim import _tree, _watch
from brim._core import Tensor, detail
from brim._facts import MISSING, Digest, Facts

Function = TypeVar("Function", bound=Callable[..., Any])

_MAX_KEYS = 256


def _first_positions(tensors: list[Any]) -> tuple[int, ...] | None:
    """For each, where the same object first occurs. None if all are distinct."""
    if len(tensors) < 2 or len(set(map(id, tensors))) == len(tensors):
        return None
    first: dict[int, int] = {}
    return tuple(first.setdefault(id(x), i) for i, x in enumerate(tensors))


class FlatCall:
    """`function(*args, **kwargs)` as a function from `tensors` to tensors and a structure."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Any] = []
        self._function = function
        self._structure = _tree.flatten((args, kwargs), self.tensors)
        self._self = args[0] if args and hasattr(type(args[0]), getattr(function, "__name__", "")) else MISSING
        self.first_positions = _first_positions(self.tensors)

    def __call__(self, inputs: list[Tensor]) -> tuple[list[Any], Any]:
        """The tensors that it returns end with the new values of the arguments that the function changed."""
        first = self.first_positions or range(len(inputs))
        inputs = [inputs[i] for i in first]
        originals = [Tensor(x) for x in inputs]
        args, kwargs = _tree.unflatten(self._structure, iter(inputs))
        result = self._function(*args, **kwargs)
        after: list[Any] = []
        if _tree.flatten((args, kwargs), after) != self._structure or any(map(operator.is_not, after, inputs)):
            raise ValueError(
                "hybridize: the function changes a list, dict or dataclass among its arguments; return a new one"
            )
        outputs: list[Any] = []
        result_structure = _tree.flatten(result, outputs)
        changed = [i for i in set(first) if not inputs[i].is_cell and not detail.is_same(inputs[i], originals[i])]
        # Where the very object of an argument or of an earlier result is returned, a change to one is a change to both.
        earlier = (_first_positions(inputs + outputs) or ())[len(inputs) :]
        repeats = [(i, position) for i, position in enumerate(earlier) if position != len(inputs) + i]
        return outputs + [inputs[i] for i in changed], (result_structure, changed, repeats)

    def watched(self, watch: _watch.Watch, inputs: list[Tensor]) -> tuple[list[Any], Any]:
        """The same under a trace."""
        watch.reach(self._function)
        for value in _tree.plain_values(self._structure):
            self._refuse_hidden_tensors(value)
            watch.reach(value)
        return watch.run(lambda: self(inputs))

    def _refuse_hidden_tensors(self, value: Any) -> None:
        held: list[Any] = []
        if value is not self._self and not isinstance(value, detail.Watched):
            _tree.flatten(dict(getattr(value, "__dict__", {})), held)
        if any(isinstance(x, Tensor) and not x.is_cell for x in held):
            raise TypeError(
                f"hybridize: a {type(value).__name__} holds tensors, which a graph would keep at their present values; "
                "make it a dataclass or an nn.Module, or pass the tensors themselves"
            )

    def without_effect(self, refuses_changes: bool) -> Callable[[list[Tensor]], tuple[list[Any], Any]]:
        """A function that leaves Python's state as it was. Its first call must be under a trace."""
        watch = _watch.Watch()

        def call(inputs: list[Tensor]) -> tuple[list[Any], Any]:
            try:
                result = self.watched(watch, inputs) if detail.is_tracing() else self(inputs)
                if refuses_changes:
                    _refuse_carried_state(watch)
                return result
            finally:
                watch.undo()

        return call


def _refuse_carried_state(watch: _watch.Watch) -> None:
    """A cache that is filled on first use is none: it held nothing that the call could depend on."""

    def is_empty(value: Any) -> bool:
        return value is None or value is MISSING or hasattr(value, "__get__") or (type(value) is tuple and not value)

    read = {fact.name for fact in watch.facts.values() if fact.is_read and not is_empty(fact.seen)}
    for fact in watch.changes():
        if fact.name in read:
            raise ValueError(
                f"export: the model reads and changes `{fact.name}`, which a file cannot repeat; "
                "keep it in an nn.Buffer"
            )


def _write_back(argument: Any, value: Tensor) -> None:
    if isinstance(argument, Tensor):
        detail.replace_value(argument, value)
    elif type(argument).__module__ == "torch":
        argument[...] = sys.modules["torch"].from_dlpack(value)
    else:
        argument[...] = value


def _is_host_array(value: Any) -> bool:
    is_array = not isinstance(value, Tensor) and _tree.is_array(type(value))
    return is_array and (not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] == 1)


class _Changes(NamedTuple):
    """Of a function that changes its arguments. A graph would not see that through another name for their memory."""

    positions: list[int]
    captured: list[Any]
    cells: set[int]

    def refuse_overlap(self, tensors: list[Any]) -> None:
        for argument in (tensors[i] for i in self.positions):
            if isinstance(argument, Tensor) and argument.is_cell:
                continue  # a graph sees each change to a cell
            others = [x for x in tensors if x is not argument] + self.captured
            if any(x is argument for x in others) or self._overlaps(argument, others):
                raise ValueError(
                    "hybridize: the function changes an argument that it also reaches in another way; pass a copy"
                )

    def _overlaps(self, argument: Any, others: list[Any]) -> bool:
        if _is_host_array(argument):
            return any(sys.modules["numpy"].shares_memory(x, argument) for x in others if _is_host_array(x))
        # A change to `p.grad` or `p.data` goes to the cell that it came from.
        own = detail.argument_cells(argument) if isinstance(argument, Tensor) else None
        reached = (detail.argument_cells(x) for x in others if isinstance(x, Tensor))
        return bool(own and own & self.cells.union(*reached))


class _Check:
    """What a trace asks at each call. C++ holds it, so it must not keep alive what may hold the trace."""

    def __init__(self, facts: Facts) -> None:
        self._facts = weakref.ref(facts)

    def __call__(self) -> str:
        facts = self._facts()
        return "the function" if facts is None else facts.first_change()


class Hybridized:
    """A function that runs as a graph. Any number of threads may call it at once."""

    def __init__(self, function: Callable[..., Any], exact: bool, name: str = "a module") -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._exact = exact
        self._name = name
        self._cache = detail.HybridCache(exact, name)
        self._keys: dict[Any, str] = {}
        self._key_numbers = itertools.count()
        self._facts: weakref.WeakKeyDictionary[_Check, Facts] = weakref.WeakKeyDictionary()
        self._changes: dict[str, _Changes] = {}  # by key

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if detail.is_tracing():
            return self._function(*args, **kwargs)
        tensors: list[Any] = []
        structure = (
            _tree.flatten(args, tensors),
            _tree.flatten(kwargs, tensors) if kwargs else None,
            _first_positions(tensors),
        )
        key = self._keys.get(structure) or self._new_key(structure)
        if key in self._changes:
            self._changes[key].refuse_overlap(tensors)
        outputs, (result_structure, changed, repeats) = self._cache.call(
            tensors, key, lambda inputs: self._trace(FlatCall(self._function, args, kwargs), key, inputs)
        )
        for position in reversed(changed):
            _write_back(tensors[position], outputs.pop())
        for position, earlier in repeats:
            if isinstance(same := (tensors + outputs)[earlier], Tensor):
                outputs[position] = same
        return outputs[0] if result_structure is Tensor else _tree.unflatten(result_structure, iter(outputs))

    def _new_key(self, structure: Any) -> str:
        if len(self._keys) >= _MAX_KEYS:
            self._keys.clear()
            self._changes.clear()
        return self._keys.setdefault(structure, f"{next(self._key_numbers)};")

    def _keep(self, facts: Facts) -> _Check:
        check = _Check(facts)
        self._facts[check] = facts
        return check

    def _trace(self, call: FlatCall, key: str, inputs: list[Tensor]) -> tuple[list[Any], Any]:
        if not detail.is_tracing():
            return call(inputs)
        watch = _watch.Watch()
        outputs, structure = call.watched(watch, inputs)
        if changed := structure[1]:
            captured = [
                fact.holder for fact in watch.facts.values() if isinstance(fact, Digest) and fact.key is not len
            ]
            self._changes[key] = _Changes(changed, captured, detail.traced_cells())
            self._changes[key].refuse_overlap(call.tensors)
        watch.limit_trace(self._keep)
        return outputs, structure

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hybridized, (self._function, self._exact, self._name)


def hybridize(function: Function, exact: bool = False) -> Function:
    """Runs `function`, which may be a whole training step, as an optimised graph. It is called only to be traced.

    Arguments and results may be nested tuples, lists, dicts and dataclasses. With `exact`, the results have the same
    bits as eager ones.
    """
    if not callable(function):
        raise TypeError(f"hybridize: expected a function or a module, and got {type(function).__name__}")
    return cast(Function, Hybridized(function, exact, getattr(function, "__qualname__", type(function).__name__)))


def check_consistency(net_or_fn: Callable[..., Any], *inputs: Any, **kwargs: Any) -> None:
    """Runs a module or function eagerly, as a new graph, and as its next call would, with the traces that it has now.

    Compares results, gradients and changes of state, and for a module the results of its export too. Raises a
    ValueError that says where they differ. Leaves all state as it found it.
    """
    call = FlatCall(net_or_fn, inputs, kwargs)
    detail.check_consistency(call.without_effect(refuses_changes=False), call.tensors)
    if isinstance(net_or_fn, detail.Watched):
        call.first_positions = None  # a file has an input for each
        net_or_fn._tree.check_export(call.without_effect(refuses_changes=True), call.tensors)
