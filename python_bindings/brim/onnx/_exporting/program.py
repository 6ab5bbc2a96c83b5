"""A traced graph, as the JSON of a .brim file describes it."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import brim
from brim import Tensor
from brim._core import detail
from brim.nn import Module
from brim.onnx import UnsupportedError


class Computed(NamedTuple):
    """A size among the attributes that the graph computes."""

    value: int


@dataclass
class Node:
    op: str
    inputs: list[int]
    outputs: list[int]
    attributes: dict[str, Any]

    def bind(self, size_of: Callable[[int], Any]) -> dict[str, Any]:
        """The attributes, with a size for each value that stands for one."""

        def bound(item: Any) -> Any:
            if isinstance(item, list):
                return list(map(bound, item))
            return size_of(item.value) if isinstance(item, Computed) else item

        return {name: bound(item) for name, item in self.attributes.items()}

    def bodies(self) -> list["Body"]:
        return [item for item in self.attributes.values() if isinstance(item, Body)]


@dataclass
class Body:
    """Of a loop or a branch. No other graph of the program has a value with one of its ids."""

    inputs: list[int]
    nodes: list[Node]
    guards: dict[int, int]
    outputs: list[int]


def all_nodes(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.bodies():
            yield from all_nodes(body.nodes)


class Named(NamedTuple):
    name: str
    value: int


@dataclass
class Program:
    inputs: list[Named]
    weights: list[Named]
    tensors: dict[int, Tensor]  # the examples of the inputs, the weights, and the constants
    nodes: list[Node]
    guards: dict[int, int]
    outputs: list[Named]
    changes_state: bool


class _Reader:
    """Reads the nodes of one graph, whose ids it moves past those of the graphs before."""

    def __init__(self, stored: dict[str, Tensor], constants: dict[int, Tensor], offsets: Iterator[int]) -> None:
        self._stored, self._constants, self._offsets, self._offset = stored, constants, offsets, next(offsets)

    def body(self, graph: dict[str, Any]) -> Body:
        def values(key: str) -> list[int]:
            return [self._offset + entry["value"] for entry in graph[key]]

        tensors = [self._stored[entry["tensor"]] for entry in graph["constants"]]
        self._constants.update(zip(values("constants"), tensors, strict=True))
        guards = dict(zip(values("guards"), (guard["expected"] for guard in graph["guards"]), strict=True))
        return Body(values("inputs"), list(map(self._node, graph["nodes"])), guards, values("outputs"))

    def _node(self, entry: dict[str, Any]) -> Node:
        inputs, outputs = ([self._offset + value for value in entry[key]] for key in ("inputs", "outputs"))
        attributes = {name: self._decode(item) for name, item in entry["attributes"].items() if name != "device"}
        return Node(entry["op"], inputs, outputs, attributes)

    def _decode(self, item: Any) -> Any:
        if not isinstance(item, dict):
            return list(map(self._decode, item)) if isinstance(item, list) else item
        if "nodes" in item:
            return _Reader(self._stored, self._constants, self._offsets).body(item)
        if "value" in item:
            return Computed(self._offset + item["value"])
        return complex(float(item["real"]), float(item["imag"])) if "imag" in item else float(item["real"])


def trace(
    net: Module, examples: Sequence[Any], input_names: Sequence[str] = (), output_names: Sequence[str] = ()
) -> Program:
    function, flat_examples, input_names, output_names = net._for_export(tuple(examples), input_names, output_names)
    text, stored = net._tree.trace(function, flat_examples, input_names, output_names)
    graph = json.loads(text)

    inputs = [Named(entry["name"], entry["value"]) for entry in graph["inputs"]]
    tensors = {
        value: brim.tensor(x) if isinstance(x, np.ndarray) else x
        for (_, value), x in zip(inputs, flat_examples, strict=True)
    }
    main = _Reader(stored, tensors, itertools.count(0, 2**31)).body(graph)
    weights = []
    for read in graph["reads"]:
        name = graph["cells"][read["cell"]].get("tensor")
        # The generator's state means nothing to ONNX, which draws numbers of its own.
        tensors[read["value"]] = brim.zeros(2, brim.int64) if name is None else stored[name]
        weights.append(Named(name or "generator", read["value"]))
    return Program(
        inputs,
        weights,
        {value: x.detach().cpu() for value, x in tensors.items()},
        main.nodes,
        main.guards,
        [Named(entry["name"], entry["value"]) for entry in graph["outputs"]],
        any("generator" not in graph["cells"][write["cell"]] for write in graph["writes"]),
    )


def invoke(op: str, inputs: Sequence[Tensor], attributes: dict[str, Any]) -> list[Tensor]:
    results = brim.invoke(op, inputs, **attributes)
    return results if isinstance(results, list) else [results]


def invoke_control(
    op: str, inputs: list[Tensor], attributes: dict[str, Any], run_body: Callable[[Body, list[Tensor]], list[Tensor]]
) -> list[Tensor]:
    """Makes a loop or a branch again, around what `run_body` does with a body and its inputs."""
    inputs = inputs + [brim.reshape(size, ()) for size in attributes["sizes"]]
    if op == "cond":
        first, second = attributes["if_true"], attributes["if_false"]
        return detail.cond(inputs[0], lambda: run_body(first, inputs[1:]), lambda: run_body(second, inputs[1:]))
    carries = attributes["carries"]
    own = carries + attributes.get("sequences", 0)

    def step(given: list[Tensor]) -> list[Tensor]:
        return run_body(attributes["body"], given + inputs[own:])

    if op == "scan":
        return detail.scan(step, inputs[:carries], inputs[carries:own], attributes["reverse"])
    if op == "while_loop":
        return detail.while_loop(lambda state: state[0], step, inputs[:own])
    raise UnsupportedError("onnx.export: the model needs what ONNX lacks: the gradient of a while_loop")
