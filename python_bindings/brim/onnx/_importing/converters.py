"""The table from ONNX's operators to the functions that compute them.

A converter's positional parameters are the node's inputs, and its attributes arrive by name, with the schema's
defaults. So `axes` serves both the opsets that have it as an attribute and those that have it as an input. An input is
passed as a tensor unless its annotation is `Numbers`, `Number` or `Value`. A parameter `output_count` gets the number
of the node's outputs.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from brim.onnx._importing.values import Number, Numbers, Value, as_tensor, number, numbers

Function = TypeVar("Function", bound=Callable[..., Any])

# A later version of an operator may mean something else, so it is refused until this number is raised.
NEWEST_OPSET = 29

_READERS: dict[Any, Callable[[Value], Any]] = {
    Numbers: numbers,
    Numbers | None: numbers,
    Number: number,
    Value: lambda value: value,
    Value | None: lambda value: value,
}


class Converter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.parameters = inspect.signature(function).parameters
        self._readers = [_READERS.get(p.annotation, as_tensor) for p in self.parameters.values() if _is_input(p)]

    def _reader(self, position: int) -> Callable[[Value], Any]:
        return self._readers[min(position, len(self._readers) - 1)]

    def takes_tensor(self, position: int) -> bool:
        return self._reader(position) is as_tensor

    def arguments(self, inputs: Sequence[Value | None]) -> list[Any]:
        return [None if value is None else self._reader(i)(value) for i, value in enumerate(inputs)]


def _is_input(parameter: inspect.Parameter) -> bool:
    return parameter.kind != parameter.KEYWORD_ONLY


_CONVERTERS: dict[str, dict[int, Converter]] = defaultdict(dict)


def imports(*ops: str, since: int = 1) -> Callable[[Function], Function]:
    """Registers a converter for opset `since` and later."""

    def register(function: Function) -> Function:
        for op in ops:
            _CONVERTERS[op][since] = Converter(function)
        return function

    return register


def find_converter(op: str, opset: int) -> Converter | None:
    versions = [since for since in _CONVERTERS.get(op, ()) if since <= opset]
    return _CONVERTERS[op][max(versions)] if versions else None
