"""An ONNX graph without its protobuf, and how it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from brim import Tensor
from brim.onnx import UnsupportedError
from brim.onnx._importing.converters import find_converter
from brim.onnx._importing.size_rules import compute_sizes
from brim.onnx._importing.values import Value, constant


@dataclass
class Node:
    op: str
    opset: int
    name: str
    inputs: list[str]  # "" for one that is left out
    outputs: list[str]
    attributes: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}"

    def takes_tensor(self, position: int) -> bool:
        """False for an input whose content the converter reads."""
        converter = find_converter(self.op, self.opset)
        return converter is None or converter.takes_tensor(position)

    def compute(self, inputs: Sequence[Value | None]) -> Sequence[Value]:
        result = compute_sizes(self.op, inputs, self.attributes)
        if result is None:
            converter = find_converter(self.op, self.opset)
            assert converter is not None
            result = converter.function(*_on_one_device(converter.arguments(inputs)), **self.attributes)
        return result if isinstance(result, tuple | list) else [result]

    def run(self, values: Mapping[str, Value]) -> dict[str, Value]:
        try:
            results = self.compute([values[name] if name else None for name in self.inputs])
            if len(results) < len(self.outputs):
                raise UnsupportedError(f"Brim computes {len(results)} of its {len(self.outputs)} outputs")
        except (ValueError, TypeError) as error:
            raise type(error)(f"{self}: {error}") from error
        except (IndexError, ArithmeticError) as error:
            raise ValueError(f"{self}: its inputs do not suit it: {error}") from error
        return {name: result for name, result in zip(self.outputs, results, strict=False) if name}


def _on_one_device(arguments: list[Any]) -> list[Any]:
    """Constants and sizes start on the CPU, wherever the weights are."""
    devices = {x.device for x in arguments if isinstance(x, Tensor)} - {"cpu"}
    return [x.to(*devices) if isinstance(x, Tensor) else x for x in arguments] if devices else arguments


class Graph:
    def __init__(self, inputs: list[str], constants: dict[str, Value], nodes: list[Node], outputs: list[str]) -> None:
        """Keeps only what the outputs need."""
        needed = set(outputs)
        self.steps: list[tuple[Node, set[str]]] = []  # each node, and the values that it is the last to read
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                self.steps.append((node, set(node.inputs) - needed - {""}))
                needed.update(filter(None, node.inputs))
        self.steps.reverse()
        self.inputs = inputs
        self.constants = {name: value for name, value in constants.items() if name in needed}
        self.outputs = outputs

    @property
    def nodes(self) -> list[Node]:
        return [node for node, _ in self.steps]

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        values = self.constants | dict(zip(self.inputs, inputs, strict=True))
        for node, spent in self.steps:
            values.update(node.run(values))
            for name in spent:
                del values[name]
        return [values[name] for name in self.outputs]

    def folded(self) -> "Graph":
        """The same graph, with all that follows from constants alone computed."""
        constants = dict(self.constants)
        rest = []
        for node in self.nodes:
            if node.op != "Dropout" and all(name in constants for name in node.inputs if name):
                constants |= {name: constant(value) for name, value in node.run(constants).items()}
            else:
                rest.append(node)
        return Graph(self.inputs, constants, rest, self.outputs)
