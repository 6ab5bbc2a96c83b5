"""Functions of functions, on nested tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from brim import _core, _tree
from brim._control import _Structure
from brim._core import Tensor, detail, moveaxis


class _FlatCall:
    """A call with nested arguments, as one on flat lists."""

    def __init__(self, op: str, function: Callable[..., Any], args: Any) -> None:
        self._function = function
        self.arguments, self.results = _Structure(""), _Structure(f"{op}: the results of the function")
        self.inputs = self.arguments.flatten(args)

    def __call__(self, inputs: list[Tensor]) -> list[Any]:
        return self.results.flatten(self._function(*self.arguments.rebuild(inputs)))


def _axis_of_each(axes: Any, value: Any) -> list[int | None]:
    """For each tensor within `value`. `axes` is nested as that is, as far as it goes."""
    if isinstance(axes, dict) and isinstance(value, dict) and axes.keys() == value.keys():
        return [axis for key in value for axis in _axis_of_each(axes[key], value[key])]
    if isinstance(axes, tuple | list) and isinstance(value, tuple | list) and len(axes) == len(value):
        return [axis for part, item in zip(axes, value, strict=True) for axis in _axis_of_each(part, item)]
    if axes is not None and not isinstance(axes, int):
        raise ValueError(f"vmap: the axes {axes!r} need an integer or None for all the items, or one for each")
    tensors: list[Any] = []
    _tree.flatten(value, tensors)
    return [axes] * len(tensors)


def vmap(
    function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, in_dims: Any = ..., out_dims: Any = ...
) -> Callable[..., Any]:
    """A function that applies `function` to each slice of its arguments along an axis, as one batched computation.

    `in_axes` has an axis for all the arguments, or one for each; None passes one on whole, as are keyword arguments.
    Each sample draws its own random numbers. `in_dims` and `out_dims` are PyTorch's names.
    """
    in_axes, out_axes = in_axes if in_dims is ... else in_dims, out_axes if out_dims is ... else out_dims

    def mapped(*args: Any, **kwargs: Any) -> Any:
        call = _FlatCall("vmap", functools.partial(function, **kwargs), args)
        results = detail.vmap(call, call.inputs, _axis_of_each(in_axes, args))
        axes = _axis_of_each(out_axes, call.results.rebuild(results))
        if None in axes:
            raise ValueError("vmap: each result needs an axis in out_axes")
        return call.results.rebuild([moveaxis(y, 0, axis or 0) for y, axis in zip(results, axes, strict=True)])

    return mapped


def jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`function(*primals)`, and how fast that changes as they move along `tangents`. One argument needs no tuple."""
    call = _FlatCall("jvp", function, primals if isinstance(primals, tuple | list) else (primals,))
    found = detail.jvp(call, call.inputs, _Structure("").flatten(tangents))
    return call.results.rebuild(found), call.results.rebuild(found, call.results.count)


def recompute(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which now keeps only its arguments for the backward pass, and there runs again.

    It then sees the same weights and random numbers, and assigns to no cell.
    """

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        call = _FlatCall("recompute", lambda given, named: function(*given, **named), (args, kwargs))
        return call.results.rebuild(detail.recompute(call, call.inputs))

    return recomputed


@overload
def grad(outputs: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]: ...
@overload
def grad(
    outputs: Any, inputs: Any, grad_outputs: Any = None, create_graph: bool = False, retain_graph: bool = False
) -> list[Tensor]: ...
def grad(outputs: Any, *args: Any, **kwargs: Any) -> Any:
    """`grad(outputs, inputs, grad_outputs=None, create_graph=False, retain_graph=False)` gives gradients, as a list.

    No `grad` changes, and an input that plays no part gets zeros. With `create_graph` the result can be differentiated.
    `grad(function, argnums=0)` gives a function: the gradient of that one's result for these of its arguments.
    """
    return (_gradient_function if callable(outputs) else _core.grad)(outputs, *args, **kwargs)


def _gradient_function(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        def of_varied(*varied: Any) -> Any:
            given = list(args)
            for number, value in zip(numbers, varied, strict=True):
                given[number] = value
            return function(*given, **kwargs)

        call = _FlatCall("grad", of_varied, tuple(args[number] for number in numbers))
        found = call.arguments.rebuild(detail.grad(call, call.inputs))
        return found[0] if isinstance(argnums, int) else found

    return gradient
