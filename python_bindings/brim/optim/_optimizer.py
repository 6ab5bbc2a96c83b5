"""PyTorch's view of a C++ optimizer: groups as dicts, and a nested `state_dict`."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, TypeAlias

from brim import _watch
from brim._core import Tensor, detail, tensor, zeros_like
from brim._tree import is_array

Params: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class ParamGroup(MutableMapping[str, Any]):
    """A group's parameters and options. Setting one reaches the optimizer, and a new "lr" needs no new trace."""

    def __init__(self, native: detail.Optimizer, index: int, entries: dict[str, Any]) -> None:
        self._native, self._index, self._entries = native, index, entries

    def __getitem__(self, key: str) -> Any:
        if key == "lr":
            rate = self._native.lr(self._index)
            return rate.detach() if detail.is_tracing() else rate.item()
        _watch.note_item(self._entries, key)
        value = self._native.options(self._index).get(key, self._entries[key])
        if key in ("momentum", "betas") and (cell := self._native.scheduled_momentum(self._index)) is not None:
            momentum = cell.detach() if detail.is_tracing() else cell.item()
            return momentum if key == "momentum" else (momentum, value[1])
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise ValueError("a group's parameters cannot be replaced; use add_param_group, or make a new optimizer")
        if key == "lr" and detail.is_tracing():
            self._native.lr(self._index).assign(value)
        elif detail.is_tracing():
            raise ValueError(f"hybridize: a graph can change 'lr' but not '{key}'; set it outside the function")
        else:
            self._native.set_options(self._index, {key: value})
            self._entries[key] = value

    def __delitem__(self, key: str) -> None:
        raise TypeError("an optimizer's options cannot be removed")

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(dict(self))


class _ParameterState(dict[str, Tensor]):
    """Setting an entry reaches the optimizer."""

    def __setitem__(self, key: str, value: Any) -> None:
        self[key][...] = value


class _OwnState(dict[str, Any]):
    """What a derived optimizer keeps for a parameter. A tensor here becomes a cell, which a graph can update."""

    def __setitem__(self, key: str, value: Any) -> None:
        if isinstance(value, Tensor) and not value.is_cell:
            if detail.is_tracing():
                raise ValueError(
                    f"hybridize: a graph cannot put a tensor into an optimizer's state; make '{key}' in __init__ or in "
                    "one eager step, and change it in place, as with copy_"
                )
            detail.turn_into_cell(value)
        super().__setitem__(key, value)

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


class Optimizer:
    """Updates groups of parameters from their gradients. `step` can be part of a hybridized function.

    To derive from it, pass the default options to `__init__`, and write `step` with `param_groups` and `state`.
    """

    _entry: ClassVar[detail.Entry]
    _native: detail.Optimizer

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__}: expected several parameters, and got one tensor; put it in a list")
        self.defaults = defaults
        self._own_state: dict[Tensor, _OwnState] = collections.defaultdict(_OwnState)
        self.param_groups: list[ParamGroup] = []
        groups: list[Any] = list(params)
        for group in groups if groups and isinstance(groups[0], Mapping) else [{"params": groups}]:
            self.add_param_group(group)

    def _construct(self, params: Params, foreach: Any = None, fused: Any = None, **defaults: Any) -> None:
        Optimizer.__init__(self, params, defaults)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds "params", with the options in which they differ from the defaults."""
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("an optimizer's parameters need an order, which a set does not have")
        cells = [given] if isinstance(given, Tensor) else [p[1] if isinstance(p, tuple) else p for p in given]
        entries = {**self.defaults, **param_group, "params": cells}
        if self.param_groups:
            self._native.add_param_group(cells, entries)
        elif not hasattr(self, "_entry"):
            self._native = detail.Optimizer.holding(cells, entries.get("lr", 0))
        else:
            self._native = self._entry(*(entries[name] for name in self._entry.names))
            self.defaults = self._native.options(0) | self.defaults  # AdamW is Adam with one more option set
            entries = self.defaults | entries
            self._native.set_options(0, entries)
        self.param_groups.append(ParamGroup(self._native, len(self.param_groups), entries))

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._native.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have a gradient. Calls `closure` first, and returns its result."""
        if not hasattr(self, "_entry"):
            raise NotImplementedError(f"{type(self).__name__} has no step")
        if closure is None:
            return self._native.step()
        results = []  # LBFGS calls it several times

        def call() -> Any:
            results.append(closure())
            return results[-1]

        self._native.step_with(call)
        return results[0]

    def _parameters(self) -> list[Tensor]:
        return [cell for group in self.param_groups for cell in group["params"]]

    @property
    def state(self) -> Mapping[Tensor, dict[str, Any]]:
        """The present moments and step count of each parameter."""
        if not hasattr(self, "_entry"):
            _watch.note_contents(self._own_state, "the optimizer's state")
            return self._own_state
        cells = self._parameters()
        state = self.state_dict()["state"]
        return types.MappingProxyType({cells[number]: _ParameterState(values) for number, values in state.items()})

    def state_dict(self) -> dict[str, Any]:
        """The present state and options, laid out as PyTorch's are."""
        state: dict[int, dict[str, Any]] = {
            number: {name: x.data if isinstance(x, Tensor) else x for name, x in self._own_state[cell].items()}
            for number, cell in enumerate(self._parameters())
            if self._own_state.get(cell)
        }
        for key, value in self._native.state_dict().items():
            part, number, name = key.split(".")
            if part == "state":
                state.setdefault(int(number), {})[name] = value
        numbers = iter(range(len(self._parameters())))
        groups = [{**group, "params": [next(numbers) for _ in group["params"]]} for group in self.param_groups]
        return {"state": dict(sorted(state.items())), "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes Brim's or PyTorch's `state_dict`, or raises and changes nothing."""
        groups = state_dict["param_groups"]
        sizes, wanted = ([len(group["params"]) for group in listed] for listed in (groups, self.param_groups))
        if sizes != wanted:
            raise ValueError(f"load_state_dict: the groups have {sizes} parameters, and this optimizer's {wanted}")
        # A fault shows on a twin, before this one is touched.
        twin = Optimizer.__new__(type(self))
        Optimizer.__init__(twin, self.param_groups, self.defaults)
        twin._load(state_dict)
        self._load(state_dict)

    def _load(self, state_dict: Mapping[str, Any]) -> None:
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            group._entries.update({key: value for key, value in saved.items() if key != "params"})
            self._native.set_options(group._index, dict(saved))
        # PyTorch has no state for a parameter until its first step.
        flat = {key: zeros_like(x) if key.startswith("state.") else x for key, x in self._native.state_dict().items()}
        saved_numbers = [number for group in state_dict["param_groups"] for number in group["params"]]
        if not hasattr(self, "_entry"):
            self._own_state.clear()
            for cell, saved_number in zip(self._parameters(), saved_numbers, strict=True):
                for name, x in state_dict["state"].get(saved_number, {}).items():
                    self._own_state[cell][name] = tensor(x, device=cell.device) if is_array(type(x)) else x
            return
        for number, saved_number in enumerate(saved_numbers):
            values = {name: x for name, x in state_dict["state"].get(saved_number, {}).items() if x is not None}
            if values and f"state.{number}.step" in flat:
                values.setdefault("step", 1)  # PyTorch's SGD marks its first step by having a momentum buffer
            flat.update({f"state.{number}.{name}": tensor(x) for name, x in values.items()})
        self._native.load_state_dict(flat)

    def __getstate__(self) -> dict[str, Any]:
        groups = [dict(group) for group in self.param_groups]
        return vars(self) | {"param_groups": groups, "_native": self.state_dict(), "_own_state": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Optimizer.__init__(self, state["param_groups"], state["defaults"])
        self._load(state["_native"])

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({groups})"
