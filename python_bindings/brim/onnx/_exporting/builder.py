"""Collects the nodes and initializers of an ONNX graph."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from brim import DType
from brim.onnx._exporting.dtypes import ELEMENT_TYPES

# A size: a number, or the name of a 0-d int64 value.
Size = int | str


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """With all that its bodies read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


class Builder:
    """Values are their names. Equal nodes are made once, and those that no output needs are left out."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self._taken = set(reserved)
        self._nodes: list[onnx.NodeProto] = []
        self._arrays: dict[str, np.ndarray] = {}
        self._made: dict[Any, list[str]] = {}

    def fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def nested(self) -> "Builder":
        """For a body, whose names must differ from those of every graph around it."""
        inner = Builder(())
        inner._taken = self._taken
        return inner

    def initializer(self, name: str, array: np.ndarray) -> str:
        name = self.fresh(name)
        self._arrays[name] = array
        return name

    def constant(self, data: Any, dtype: DType | None = None) -> str:
        """By default int64. It is a node, and so no weight to whoever imports the model."""
        numpy_dtype = np.int64 if dtype is None else helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[dtype])
        return self("Constant", value=numpy_helper.from_array(np.asarray(data, numpy_dtype)))

    def several(self, count: int, op: str, *inputs: str, draw: str = "", **attributes: Any) -> list[str]:
        """Random nodes are equal only if they stand for one `draw`."""
        node = helper.make_node(op, inputs, [], **attributes)
        key = node.SerializeToString(), draw
        if key not in self._made:
            node.name = f"{op}_{len(self._nodes)}"
            node.output.extend(self.fresh(f"{node.name}:{i}" if i else node.name) for i in range(count))
            self._nodes.append(node)
            self._made[key] = list(node.output)
        return self._made[key]

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def cast(self, x: str, dtype: DType) -> str:
        return self("Cast", x, to=ELEMENT_TYPES[dtype])

    def scalar(self, size: Size) -> str:
        return size if isinstance(size, str) else self.constant(size)

    def vector(self, sizes: Sequence[Size]) -> str:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes)
        first = self.constant([0])
        parts = [self("Unsqueeze", size, first) if isinstance(size, str) else self.constant([size]) for size in sizes]
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)

    def size(self, x: str, axis: int) -> str:
        return self("Gather", self("Shape", x), self.constant(axis))

    def check(self, condition: str, message: str) -> str:
        """A 0 that cannot be computed unless the condition holds. A runtime's error quotes the node's name."""
        zero = self("Gather", self.constant([0]), self("Cast", self("Not", condition), to=onnx.TensorProto.INT64))
        next(node for node in reversed(self._nodes) if zero in node.output).name = self.fresh(message)
        return zero

    def finish(self, outputs: dict[str, str], graph: onnx.GraphProto) -> None:
        """`outputs` has the value for each name."""
        nodes = [helper.make_node("Identity", [value], [name]) for name, value in reversed(outputs.items())]
        needed = set(outputs.values())
        for node in reversed(self._nodes):
            if needed.isdisjoint(node.output):
                continue
            # A pool is faster without its positions.
            if node.op_type == "MaxPool" and node.output[1] not in needed:
                del node.output[1]
            nodes.append(node)
            needed.update(_reads(node))
        graph.node.extend(reversed(nodes))
        for name, array in self._arrays.items():
            if name in needed:
                graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
