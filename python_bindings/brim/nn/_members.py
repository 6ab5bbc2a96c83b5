"""The part of a module that keeps its attributes and the C++ tree of cells in step."""

from __future__ import annotations

from typing import Any, Self

from brim import _watch
from brim._core import Tensor, detail
from brim.nn._cells import Buffer, Parameter


class Members(detail.Watched):
    """Parameters, buffers and children are ordinary attributes. `_tree` mirrors them, and does the work on them."""

    _tree: detail.Native
    _kinds: dict[str, type]  # of each member, in their order; a member may be None

    # Made again after unpickling, and never a reason to trace again.
    _INTERNAL = frozenset({"_tree", "_kinds", "_hybrid", "_hooks", "_layer", "_options"})

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Not in __init__, which pickle skips and a subclass may forget to call.
        self = super().__new__(cls)
        # Under a trace even `vars(self)` is a watched read, which needs these two.
        object.__setattr__(self, "_tree", detail.Native())
        object.__setattr__(self, "_kinds", {})
        _watch.note_new(self)
        return self

    def _is_member(self, name: str) -> bool:
        return name in self._INTERNAL or name in self._kinds

    def _note_read(self, name: str) -> None:
        """Called for each attribute that is looked up under a trace."""
        if self._is_member(name):
            self._tree.observe()
        else:
            _watch.note_read(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        kind = self._kinds.get(name)
        if isinstance(value, Members):
            self._set_member(name, Members, value)
        elif isinstance(value, Parameter | Buffer):
            self._set_member(name, Parameter if isinstance(value, Parameter) else Buffer, value)
        elif kind is None:
            _watch.note_write(self, name)
            super().__setattr__(name, value)
        elif value is None:
            self._set_member(name, kind, None)
        elif kind is Buffer and isinstance(value, Tensor):
            self._set_buffer_value(name, value)
        else:
            wanted = {Parameter: "an nn.Parameter", Buffer: "a tensor", Members: "an nn.Module"}[kind]
            raise TypeError(f"'{name}' of {type(self).__name__} takes {wanted} or None, not {type(value).__name__}")

    def __delattr__(self, name: str) -> None:
        if name in self._kinds:
            self._set_member(name, self._kinds[name], None)
            del self._kinds[name]
        super().__delattr__(name)

    def _set_buffer_value(self, name: str, value: Tensor) -> None:
        """`self.mean = ...` assigns to the cell where it can, because a graph can repeat that."""
        cell = vars(self)[name]
        if cell is not None and (detail.is_tracing() or _layout(cell) == _layout(value)):
            cell.assign(value)
        else:
            self._set_member(name, Buffer, Buffer(value, persistent=cell is None or cell.persistent))

    def _register(self, name: str, kind: type, value: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a str, not {type(name).__name__}")
        if name not in self._kinds and getattr(self, name, None) is not None:
            raise ValueError(f"{type(self).__name__} already has an attribute '{name}'")
        self._set_member(name, kind, value)

    def _set_member(self, name: str, kind: type, value: Any) -> None:
        old_kind = self._kinds.get(name)
        old = vars(self).get(name) if old_kind else None
        if old is value and old_kind is kind:
            return
        if value is not None and detail.is_tracing():
            raise ValueError(f"hybridize: '{name}' cannot become a new member within a graph; make it in __init__")
        keeps_place = old is not None and value is not None and old_kind is kind
        if keeps_place and kind is Members:
            self._tree.set_module(name, value._tree)
        elif keeps_place and kind is Parameter:
            self._tree.set_parameter(name, value)
        elif keeps_place and old.persistent == value.persistent:  # type: ignore[union-attr]
            self._tree.set_buffer(name, value)
        else:
            if old is not None:
                self._tree.remove(name)
            self._add_to_tree(name, kind, value)
            self._kinds.pop(name, None)
        self._kinds[name] = kind
        vars(self)[name] = value

    def _add_to_tree(self, name: str, kind: type, value: Any) -> None:
        if value is None:
            return
        if kind is Members:
            self._tree.add_module(name, value._tree)
        elif kind is Parameter:
            self._tree.add_parameter(name, value)
        else:
            self._tree.add_buffer(name, value, value.persistent)

    def _members(self, kind: type) -> list[tuple[str, Any]]:
        attributes = vars(self)
        return [
            (name, attributes[name])
            for name, found in self._kinds.items()
            if found is kind and attributes[name] is not None
        ]

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_tree", "_layer")}
        return state | {"training": self._tree.training}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        if not attributes.pop("training"):
            self._tree.training = False
        for name, kind in attributes.pop("_kinds").items():
            self._set_member(name, kind, attributes.pop(name))
        vars(self).update(attributes)
        for name, restore in attributes.get("_weight_rules", {}).items():
            restore(self, name)


def _layout(x: Tensor) -> tuple[Any, ...]:
    return x.shape, x.dtype, x.device
