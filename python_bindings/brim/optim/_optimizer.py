"""PyTorch's view of a C++ optimizer: groups as dicts, and a nested `state_dict`."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, TypeAlias

from brim import _watch
from brim._autograd import enable_grad
from brim._core import Tensor, detail, tensor, zeros_like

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
        return self._native.options(self._index).get(key, self._entries[key])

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


class Optimizer:
    """Updates groups of parameters from their gradients. `step` can be part of a hybridized function."""

    _entry: ClassVar[detail.Entry]
    _native: detail.Optimizer

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if not hasattr(self, "_entry"):
            raise TypeError("Optimizer is the base of the built-in ones; write an update of your own with `p -= ...`")
        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__}: expected several parameters, and got one tensor; put it in a list")
        self.defaults = defaults
        self.param_groups: list[ParamGroup] = []
        groups: list[Any] = list(params)
        for group in groups if groups and isinstance(groups[0], Mapping) else [{"params": groups}]:
            self.add_param_group(group)

    def _construct(self, params: Params, **defaults: Any) -> None:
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
        result = None if closure is None else enable_grad()(closure)()
        self._native.step()
        return result

    def _parameters(self) -> list[Tensor]:
        return [cell for group in self.param_groups for cell in group["params"]]

    @property
    def state(self) -> Mapping[Tensor, dict[str, Tensor]]:
        """The present moments and step count of each parameter."""
        cells = self._parameters()
        state = self.state_dict()["state"]
        return types.MappingProxyType({cells[number]: _ParameterState(values) for number, values in state.items()})

    def state_dict(self) -> dict[str, Any]:
        """The present state and options, laid out as PyTorch's are."""
        state: dict[int, dict[str, Tensor]] = {}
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
        for number, saved_number in enumerate(saved_numbers):
            values = {name: x for name, x in state_dict["state"].get(saved_number, {}).items() if x is not None}
            if values and f"state.{number}.step" in flat:
                values.setdefault("step", 1)  # PyTorch's SGD marks its first step by having a momentum buffer
            flat.update({f"state.{number}.{name}": tensor(x) for name, x in values.items()})
        self._native.load_state_dict(flat)

    def __getstate__(self) -> dict[str, Any]:
        groups = [dict(group) for group in self.param_groups]
        return vars(self) | {"param_groups": groups, "_native": self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Optimizer.__init__(self, state["param_groups"], state["defaults"])
        self._load(state["_native"])

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({groups})"
