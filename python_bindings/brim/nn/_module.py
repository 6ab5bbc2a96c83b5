"""The base class of layers and models."""

from __future__ import annotations

import contextlib
import os
import textwrap
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from brim import _hybrid, _pickle, _tree, _watch
from brim._core import DType, Tensor, detail
from brim.nn._cells import Buffer, Parameter
from brim.nn._members import Members

if TYPE_CHECKING:
    from brim._types import DTypeLike, TensorLike


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` could not pair up."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class _Hook(NamedTuple):
    function: Callable[..., Any]
    is_pre: bool
    with_kwargs: bool


class HookHandle:
    """Takes a hook away again: by `remove`, or at the end of a `with`."""

    def __init__(self, module: Module, hook: _Hook) -> None:
        self._module, self._hook = weakref.ref(module), hook

    def remove(self) -> None:
        if (module := self._module()) is not None:
            module._set_hooks([hook for hook in module._hooks if hook is not self._hook])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Module(Members):
    """A function with state. Derive from it, set parameters and layers as attributes, and write `forward`."""

    _hybrid: Callable[..., Any] | None = None
    _hooks: Sequence[_Hook] = ()

    def __init__(self) -> None:
        super().__init__()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Override this, and call the module itself: that is what `hybridize` acts on."""
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooks:
            return self._call_hooked(args, kwargs)
        hybrid = self._hybrid
        if hybrid is None:
            return detail.call_module(self._tree, self.forward, args, kwargs)
        return hybrid(self, *args, **kwargs)

    def _call_hooked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hooks = self._hooks
        if (watch := _watch.current()) is not None:
            watch.reach(*(hook.function for hook in hooks))
        for function, is_pre, with_kwargs in hooks:
            if is_pre and (given := function(self, args, *[kwargs] * with_kwargs)) is not None:
                args, kwargs = given if with_kwargs else (given if isinstance(given, tuple) else (given,), kwargs)
        output = (self._hybrid or _forward)(self, *args, **kwargs)
        for function, is_pre, with_kwargs in hooks:
            if not is_pre and (given := function(self, args, *[kwargs] * with_kwargs, output)) is not None:
                output = given
        return output

    def register_forward_pre_hook(self, hook: Callable[..., Any], *, with_kwargs: bool = False) -> HookHandle:
        """Calls `hook(module, args)` before each call. It may return other arguments."""
        return self._add_hook(_Hook(hook, True, with_kwargs))

    def register_forward_hook(self, hook: Callable[..., Any], *, with_kwargs: bool = False) -> HookHandle:
        """Calls `hook(module, args, output)` after each call. It may return another output."""
        return self._add_hook(_Hook(hook, False, with_kwargs))

    def _add_hook(self, hook: _Hook) -> HookHandle:
        self._set_hooks([*self._hooks, hook])
        return HookHandle(self, hook)

    def _set_hooks(self, hooks: list[_Hook]) -> None:
        vars(self)["_hooks"] = tuple(hooks)
        self._tree.invalidate()

    def hybridize(self, active: bool = True, exact: bool = False) -> Self:
        """Makes later calls run as an optimised graph. With `exact` they equal eager calls bit for bit."""
        self._hybrid = _hybrid.Hybridized(_forward, exact, type(self).__name__) if active else None
        return self

    def export(
        self,
        path: str | os.PathLike[str],
        *example_inputs: Any,
        input_names: Sequence[str] = (),
        output_names: Sequence[str] = (),
    ) -> None:
        """Saves the eval-mode graph and the weights as one file, which `brim.load` and C++ run without this source.

        The examples fix ranks and dtypes, not sizes. Nested inputs and outputs become flat lists.
        """
        self._tree.export(path, *self._for_export(example_inputs, input_names, output_names))

    def _for_export(
        self, examples: tuple[Any, ...], input_names: Sequence[str], output_names: Sequence[str]
    ) -> tuple[Callable[..., Any], list[Any], Sequence[str], list[str]]:
        """What C++ traces: a flat function, its examples, and the names."""
        call = _hybrid.FlatCall(self, examples, {})
        call.first_positions = None  # a file has an input for each
        function = call.without_effect(refuses_changes=True)
        names = [*output_names]  # C++ reads them after the trace

        def outputs_alone(inputs: list[Tensor]) -> tuple[list[Any], None]:
            outputs, (structure, changed, _) = function(inputs)
            if not output_names:
                names.extend(map(str, _tree.top_keys(structure) or ()))
            return outputs[: len(outputs) - len(changed)], None

        return outputs_alone, call.tensors, input_names, names

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        if param is not None and not isinstance(param, Parameter):
            raise TypeError(f"register_parameter: '{name}' must be an nn.Parameter or None, not {type(param).__name__}")
        self._register(name, Parameter, param)

    def register_buffer(self, name: str, tensor: TensorLike | None, persistent: bool = True) -> None:
        """Adds state that has no gradient. Unless `persistent`, it stays out of `state_dict`."""
        is_ready = tensor is None or (isinstance(tensor, Buffer) and tensor.persistent == persistent)
        self._register(name, Buffer, tensor if is_ready else Buffer(tensor, persistent=persistent))  # type: ignore[arg-type]

    def add_module(self, name: str, module: Module | None) -> None:
        if module is not None and not isinstance(module, Module):
            raise TypeError(f"add_module: '{name}' must be an nn.Module or None, not {type(module).__name__}")
        self._register(name, Members, module)

    register_module = add_module

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _unique(self._members(Members))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module and all its descendants, with their dotted paths."""
        found = [(prefix, self)]
        for name, child in self._members(Members):
            found += child.named_modules(_join(prefix, name), False)
        return _unique(found) if remove_duplicate else iter(found)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def _named_cells(self, kind: type, prefix: str, recurse: bool, unique: bool) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix, unique) if recurse else [(prefix, self)]
        cells = [(_join(path, name), cell) for path, owner in owners for name, cell in owner._members(kind)]
        return _unique(cells) if unique else iter(cells)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_cells(Parameter, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters of this module and its descendants, a tied one once."""
        return (cell for _, cell in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Buffer]]:
        return self._named_cells(Buffer, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Buffer]:
        return (cell for _, cell in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        return _find(self.named_modules(remove_duplicate=False), target, "submodule")

    def get_parameter(self, target: str) -> Parameter:
        return _find(self.named_parameters(remove_duplicate=False), target, "parameter")

    def get_buffer(self, target: str) -> Buffer:
        return _find(self.named_buffers(remove_duplicate=False), target, "buffer")

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every descendant, children first, and then on this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def state_dict(self) -> OrderedDict[str, Tensor]:
        """The present values by name, which further training leaves alone. Until then, a change reaches the cell."""
        return OrderedDict(self._tree.state_dict())

    def load_state_dict(self, state_dict: Mapping[str, TensorLike], strict: bool = True) -> IncompatibleKeys:
        """Assigns Brim's, PyTorch's or NumPy's values to the existing cells, or raises and changes nothing.

        Unless `strict`, it reports the keys that have no partner instead of refusing them.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"load_state_dict: expected a mapping from names to tensors, and got {type(state_dict).__name__}"
            )
        return IncompatibleKeys(*self._tree.load_state_dict(state_dict, strict))

    @property
    def training(self) -> bool:
        return self._tree.training

    @training.setter
    def training(self, mode: bool) -> None:
        self._tree.training = mode

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreezes, or with False freezes, every parameter."""
        self._tree.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._tree.zero_grad(set_to_none)

    def to(self, target: Any = None, dtype: DTypeLike | None = None, *, device: str | None = None) -> Self:
        """Moves the cells to a device, or converts the floating ones to a dtype. Optimizers keep working."""
        dtype, device = detail.conversion(target, dtype, device)
        if dtype is not None:
            self._tree.to_dtype(dtype)
        if device is not None:
            self._tree.to_device(device)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")

    def half(self) -> Self:
        return self.to(DType("float16"))

    def bfloat16(self) -> Self:
        return self.to(DType("bfloat16"))

    def float(self) -> Self:
        return self.to(DType("float32"))

    def double(self) -> Self:
        return self.to(DType("float64"))

    def extra_repr(self) -> str:
        """What stands between the brackets when the module is printed."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._members(Members)]
        body = "\n" + textwrap.indent("\n".join(lines), "  ") + "\n" if lines else ""
        return f"{type(self).__name__}({self.extra_repr()}{body})"

    def _follow_tree(self, tied: dict[int, Tensor] | None = None) -> None:
        """After C++ has added or removed cells of this module's own."""
        tied = {} if tied is None else tied
        parameters = {name for name, _ in self._tree.named_parameters()}
        cells = {name: cell for name, cell in self._tree.named_state() if "." not in name}
        for name, cell in self._members(Parameter) + self._members(Buffer):
            tied[detail.cell_id(cell)] = cell
            if name not in cells and getattr(cell, "persistent", True):
                del vars(self)[name], self._kinds[name]
        for name, cell in cells.items():
            if vars(self).get(name) is None:
                kind = self._kinds[name] = Parameter if name in parameters else Buffer
                vars(self)[name] = tied.setdefault(detail.cell_id(cell), _pickle.wrap(kind, cell))

    def _adopt(self, native: detail.Native, tied: dict[int, Tensor] | None = None) -> None:
        """Makes the cells and children of a C++ module this one's."""
        tied = {} if tied is None else tied
        parameters = {detail.cell_id(cell) for _, cell in native.named_parameters()}
        for name, cell in native.named_state():
            if "." not in name:
                kind = Parameter if detail.cell_id(cell) in parameters else Buffer
                self._register(name, kind, tied.setdefault(detail.cell_id(cell), _pickle.wrap(kind, cell)))
        for name, native_child in native.named_children():
            child = Module()
            child._adopt(native_child, tied)
            self.add_module(name, child)


def summary(module: Module, *args: Any, **kwargs: Any) -> str:
    """A table of the layers, as they finish in a call with these arguments: their shapes and counts of parameters.

    It changes no cell.
    """
    rows, paths = [], {id(layer): path for path, layer in module.named_modules()}

    def note(layer: Module, args: Any, output: Any) -> None:
        tensors: list[Any] = []
        _tree.flatten(output, tensors)
        rows.append((paths[id(layer)], type(layer).__name__, tensors, list(layer.parameters())))

    with contextlib.ExitStack() as hooks:
        for layer in module.modules():
            hooks.enter_context(layer.register_forward_hook(note))
        detail.run_without_effect(lambda: module(*args, **kwargs))
    return detail.summary_table(rows)


def _forward(module: Module, *args: Any, **kwargs: Any) -> Any:
    return detail.call_module(module._tree, module.forward, args, kwargs)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _unique(named: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, item in named:
        first.setdefault(id(item), (name, item))
    return iter(first.values())


def _find(named: Iterator[tuple[str, Any]], target: str, what: str) -> Any:
    for name, item in named:
        if name == target:
            return item
    raise AttributeError(f"there is no {what} '{target}'")
