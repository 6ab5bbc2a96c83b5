"""Loops and branches on nested tensors. In a graph each is one node, whatever the count of steps."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from brim import _tree, _watch
from brim._core import Tensor, detail, tensor

Carry = TypeVar("Carry")


class _Structure:
    """Nested tensors that a function gives several times, and that may differ in their tensors alone."""

    def __init__(self, what: str) -> None:
        self._what, self._structure, self.count = what, None, 0

    def flatten(self, value: Any) -> list[Any]:
        tensors: list[Any] = []
        structure = _tree.flatten(value, tensors)
        if self._structure not in (None, structure):
            raise ValueError(
                f"{self._what} must differ in their tensors alone, and not in their nesting or their plain values; "
                "make a number that changes a tensor"
            )
        self._structure, self.count = structure, len(tensors)
        return tensors

    def rebuild(self, tensors: list[Tensor], first: int = 0) -> Any:
        return _tree.unflatten(self._structure, iter(tensors[first:]))


def _closure(function: Callable[..., Any]) -> dict[str, Any]:
    """The variables of enclosing functions that it uses. Of a list, a dict or a set, a copy."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            value = cell.cell_contents
            items = (
                [*value.items()] if type(value) is dict else [*enumerate(value)] if type(value) in (list, set) else []
            )
            found[name] = [value, *(item for _, item in items)]
    return found


def _call(op: str, function: Callable[..., Any], *args: Any) -> Any:
    """A trace calls the function a fixed number of times, whatever a run does. So it must change no Python state."""
    if not detail.is_tracing():
        return function(*args)
    watch = _watch.current()
    is_plain = hasattr(function, "__closure__")
    variables = _closure(function) if is_plain else {}
    changed_before = set(map(id, watch.changes())) if watch else set()
    result = function(*args)
    changed = [fact.name for fact in watch.changes() if id(fact) not in changed_before] if watch else []
    for name, values in (_closure(function) if is_plain else {}).items():
        if [*map(id, values)] != [*map(id, variables.get(name, ()))]:
            changed.append(name)
    if changed:
        raise ValueError(
            f"{op}: its function changes `{changed[0]}`, which a graph cannot repeat; return the value, or keep it in "
            "an nn.Buffer"
        )
    return result


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, xs: Any, reverse: bool = False
) -> tuple[Carry, Any]:
    """Calls `carry, y = step(carry, x)` for each `x` along axis 0 of `xs`, and gives the last carry and the `y`s.

    Each may be a tensor, or tensors nested in tuples, lists, dicts and dataclasses. The `y`s are stacked in the order
    of `xs`, also with `reverse`.
    """
    carries, rows, ys = _Structure("scan: the carries"), _Structure("scan: xs"), _Structure("scan: the ys")

    def flat(inputs: list[Tensor]) -> list[Any]:
        result = _call("scan", step, carries.rebuild(inputs), rows.rebuild(inputs, carries.count))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("scan: the step must return a pair (carry, y); either may be None")
        return carries.flatten(result[0]) + ys.flatten(result[1])

    results = detail.scan(flat, carries.flatten(carry), rows.flatten(xs), reverse)
    return carries.rebuild(results), ys.rebuild(results, carries.count)


def while_loop(condition: Callable[[Carry], Any], body: Callable[[Carry], Carry], state: Carry) -> Carry:
    """Replaces `state`, a tensor or nested tensors, with `body(state)` for as long as `condition(state)` is true."""
    states = _Structure("while_loop: the states")
    results = detail.while_loop(
        lambda inputs: _call("while_loop", condition, states.rebuild(inputs)),
        lambda inputs: states.flatten(_call("while_loop", body, states.rebuild(inputs))),
        states.flatten(state),
    )
    return states.rebuild(results)


def cond(predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`, as `predicate`, a tensor of one element, has it."""
    if isinstance(predicate, bool):
        return (if_true if predicate else if_false)(*operands)
    results, arguments = _Structure("cond: the results of the branches"), _Structure("")
    tensors = [x if isinstance(x, Tensor) else tensor(x) for x in arguments.flatten(operands)]

    def flat(branch: Callable[..., Any]) -> Callable[[], list[Any]]:
        # With handles of its own, so that `x += 1` in one branch is not seen in the other.
        return lambda: results.flatten(_call("cond", branch, *arguments.rebuild([Tensor(x) for x in tensors])))

    return results.rebuild(detail.cond(predicate, flat(if_true), flat(if_false)))
