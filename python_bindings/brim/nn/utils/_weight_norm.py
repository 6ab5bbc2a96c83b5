"""C++ replaces the parameter and computes the weight. The layer's attributes follow."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from brim._core import detail
from brim.nn._module import Module

AnyModule = TypeVar("AnyModule", bound=Module)


class _Computed:
    """Stands on `Module` under a weight's name, where only a layer that has no such attribute reaches it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: Module | None, owner: type) -> Any:
        if module is None or self._name not in vars(module).get("_weight_rules", ()):
            raise AttributeError(f"'{owner.__name__}' object has no attribute '{self._name}'")
        return module._tree.find_parameter(self._name)


def _apply(add: str, options: tuple[Any, ...], module: Module, name: str, has_cells: bool = True) -> None:
    getattr(detail, add)(module._tree, name, *options, has_cells)
    if name not in vars(Module):
        setattr(Module, name, _Computed(name))


def _add(add: str, module: AnyModule, name: str, *options: Any) -> AnyModule:
    rule: Callable[..., None] = functools.partial(_apply, add, options)
    rule(module, name, has_cells=False)
    module._follow_tree()
    # For a copy, or after unpickling.
    vars(module)["_weight_rules"] = vars(module).get("_weight_rules", {}) | {name: rule}
    return module


def _remove(op: str, module: AnyModule, name: str) -> AnyModule:
    detail.remove_weight_rule(op, module._tree, name)
    module._follow_tree()
    del vars(module)["_weight_rules"][name]
    return module


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Computes the weight as the direction `<name>_v` scaled to the length `<name>_g`, for each position of `dim`."""
    return _add("add_weight_norm", module, name, dim)


def spectral_norm(
    module: AnyModule, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> AnyModule:
    """Computes the weight as `<name>_orig` over its largest singular value, which each training call estimates."""
    is_transposed = any(kind.__name__.startswith("ConvTranspose") for kind in type(module).__mro__)
    return _add("add_spectral_norm", module, name, n_power_iterations, eps, int(is_transposed) if dim is None else dim)


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Makes the present value of the weight a parameter again."""
    return _remove("remove_weight_norm", module, name)


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Makes the present value of the weight a parameter again."""
    return _remove("remove_spectral_norm", module, name)
