"""A traced graph, as the JSON of a .brim file describes it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import brim
from brim import Tensor
from brim.nn import Module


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


def _decode(item: Any) -> Any:
    if not isinstance(item, dict):
        return list(map(_decode, item)) if isinstance(item, list) else item
    if "value" in item:
        return Computed(item["value"])
    return complex(float(item["real"]), float(item["imag"])) if "imag" in item else float(item["real"])


def _node(entry: dict[str, Any]) -> Node:
    attributes = {name: _decode(item) for name, item in entry["attributes"].items() if name != "device"}
    return Node(entry["op"], entry["inputs"], entry["outputs"], attributes)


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
    tensors |= {entry["value"]: stored[entry["tensor"]] for entry in graph["constants"]}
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
        list(map(_node, graph["nodes"])),
        {guard["value"]: guard["expected"] for guard in graph["guards"]},
        [Named(entry["name"], entry["value"]) for entry in graph["outputs"]],
        any("generator" not in graph["cells"][write["cell"]] for write in graph["writes"]),
    )


def invoke(op: str, inputs: Sequence[Tensor], attributes: dict[str, Any]) -> list[Tensor]:
    results = brim.invoke(op, inputs, **attributes)
    return results if isinstance(results, list) else [results]
