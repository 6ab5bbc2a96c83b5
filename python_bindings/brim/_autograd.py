"""Switching the tape, and gradients of one's own."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from brim import _watch
from brim._core import Tensor, detail, is_grad_enabled

Params = ParamSpec("Params")
Result = TypeVar("Result")


class _GradMode:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._earlier: list[bool] = []

    def __enter__(self) -> None:
        self._earlier.append(is_grad_enabled())
        detail.set_grad_enabled(self._enabled)

    def __exit__(self, *exception: object) -> None:
        detail.set_grad_enabled(self._earlier.pop())

    def __call__(self, function: Callable[Params, Result]) -> Callable[Params, Result]:
        @functools.wraps(function)
        def in_mode(*args: Params.args, **kwargs: Params.kwargs) -> Result:
            with _GradMode(self._enabled):
                return function(*args, **kwargs)

        return in_mode


class no_grad(_GradMode):
    """Keeps this thread's operators off the tape: `with brim.no_grad():`, or `@brim.no_grad()` on a function."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_GradMode):
    """Undoes `no_grad` for a block or a function."""

    def __init__(self) -> None:
        super().__init__(True)


class set_grad_enabled:
    """Switches this thread's tape at once. Used in a `with`, it switches back at the end."""

    def __init__(self, mode: bool) -> None:
        self._earlier = is_grad_enabled()
        detail.set_grad_enabled(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        detail.set_grad_enabled(self._earlier)


def custom_function(
    name: str, forward: Callable[..., Any], gradient: Callable[[list[Tensor], list[Tensor], list[Tensor]], Any]
) -> Callable[..., Any]:
    """`forward(*inputs)` with a gradient of your own.

    `gradient(inputs, outputs, grads)` returns a gradient, or None, for each input. Written in operators, both also
    work under `hybridize`.
    """

    def call(*inputs: Tensor) -> Any:
        return detail.call_custom(name, forward, lambda *given: _watch.call_watched(gradient, given), inputs)

    call.__name__ = name
    return call
