"""Runs Python functions as graphs."""

import functools
import itertools
import operator
import types
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from brim import _tree, _watch
from brim._core import Tensor, detail

Function = TypeVar("Function", bound=Callable[..., Any])
FlatFunction = Callable[[list[Tensor]], tuple[list[Any], Any]]

_MOST_KEYS = 256
_SUSPICIOUS_TRACES = 50


def flat_call(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[FlatFunction, list[Any]]:
    """`function(*args, **kwargs)` as a function from tensors to tensors and a structure, and its tensors."""
    tensors: list[Any] = []
    structure = _tree.flatten((args, kwargs), tensors)
    return functools.partial(_call_flat, function, structure), tensors


def _refuse_hidden_tensors(structure: Any) -> None:
    for value in _tree.plain_values(structure):
        held: list[Any] = []
        if not isinstance(value, detail.Watched):
            _tree.flatten(dict(getattr(value, "__dict__", {})), held)
        if any(isinstance(x, Tensor) and not x.is_cell for x in held):
            raise TypeError(
                f"hybridize: a {type(value).__name__} holds tensors, which a graph would keep at their present values; "
                "make it a dataclass or an nn.Module, or pass the tensors themselves"
            )


def _call_flat(function: Callable[..., Any], structure: Any, inputs: list[Tensor]) -> tuple[list[Any], Any]:
    """The tensors that it returns end with the new values of the arguments that the function changed."""
    originals = [Tensor(x) for x in inputs]
    args, kwargs = _tree.unflatten(structure, iter(inputs))
    if detail.is_tracing():
        _refuse_hidden_tensors(structure)
    with _watch.watching():
        result = function(*args, **kwargs)
    after: list[Any] = []
    if _tree.flatten((args, kwargs), after) != structure or any(map(operator.is_not, after, inputs)):
        raise ValueError(
            "hybridize: the function changes a list, dict or dataclass among its arguments; return a new one"
        )
    outputs: list[Any] = []
    result_structure = _tree.flatten(result, outputs)
    changed = [i for i, x in enumerate(inputs) if not x.is_cell and not detail.is_same(x, originals[i])]
    return outputs + [inputs[i] for i in changed], (result_structure, changed)


class Hybridized:
    """A function that runs as a graph. Any number of threads may call it at once."""

    def __init__(self, function: Callable[..., Any], exact: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._exact = exact
        self._cache = detail.HybridCache(exact)
        self._keys: dict[Any, str] = {}
        self._key_numbers = itertools.count()
        self._traces = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if detail.is_tracing():
            return self._function(*args, **kwargs)
        tensors: list[Any] = []
        structure = _tree.flatten(args, tensors), _tree.flatten(kwargs, tensors) if kwargs else None
        key = self._keys.get(structure) or self._new_key(structure)
        outputs, (result_structure, changed) = self._cache.call(
            tensors, key, lambda inputs: self._trace(args, kwargs, inputs)
        )
        for position in reversed(changed):
            value, argument = outputs.pop(), tensors[position]
            if isinstance(argument, Tensor):
                detail.replace_value(argument, value)
            else:
                argument[...] = value
        return outputs[0] if result_structure is Tensor else _tree.unflatten(result_structure, iter(outputs))

    def _new_key(self, structure: Any) -> str:
        if len(self._keys) >= _MOST_KEYS:
            self._keys.clear()
        return self._keys.setdefault(structure, f"{next(self._key_numbers)};")

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: list[Tensor]) -> tuple[list[Any], Any]:
        self._traces += detail.is_tracing()
        if self._traces == _SUSPICIOUS_TRACES:
            name = getattr(self._function, "__qualname__", type(self._function).__name__)
            message = (
                f"hybridize: {name} has been traced {_SUSPICIOUS_TRACES} times, which is slow. Each new value of a "
                "non-tensor argument, or of a module attribute that it reads, needs a trace: pass a changing number "
                "as a tensor, or keep it in an nn.Buffer"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return flat_call(self._function, args, kwargs)[0](inputs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hybridized, (self._function, self._exact)


def hybridize(function: Function, exact: bool = False) -> Function:
    """Runs `function`, which may be a whole training step, as an optimised graph. It is called only to be traced.

    Arguments and results may be nested tuples, lists, dicts and dataclasses. With `exact`, the results have the same
    bits as eager ones.
    """
    if not callable(function):
        raise TypeError(f"hybridize: expected a function or a module, and got {type(function).__name__}")
    return cast(Function, Hybridized(function, exact))


def check_consistency(net_or_fn: Callable[..., Any], *inputs: Any, **kwargs: Any) -> None:
    """Runs a module or function eagerly and as a graph, and compares results, gradients and changes of state.

    Raises a ValueError that names the first node that differs. Leaves all state as it found it.
    """
    detail.check_consistency(*flat_call(net_or_fn, inputs, kwargs))
