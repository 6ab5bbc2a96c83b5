"""Turns ONNX's protobuf messages into graphs, and collects all that Brim lacks on the way."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, helper, numpy_helper

from brim import DType
from brim.onnx import UnsupportedError, _dtypes
from brim.onnx._importing import operators as operators
from brim.onnx._importing.converters import NEWEST_OPSET, find_converter
from brim.onnx._importing.external_data import with_data
from brim.onnx._importing.functions import EXPANDED, function_body, input_types
from brim.onnx._importing.graph import Graph, Node
from brim.onnx._importing.operators.layers import plain_attention
from brim.onnx._importing.values import Value, constant

STANDARD_DOMAINS = ("", "ai.onnx")

_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")


class Reader:
    def __init__(self, opset: int, path: Path | None = None) -> None:
        self.opset = opset
        self.path = path
        self.lacking: set[str] = set()

    def refuse_what_is_lacking(self) -> None:
        if self.lacking:
            raise UnsupportedError(f"the model needs what Brim lacks: {', '.join(sorted(self.lacking))}")

    def dtype(self, element_type: int) -> DType | None:
        if element_type not in _dtypes.DTYPES:
            self.lacking.add(_dtypes.describe(element_type))
        return _dtypes.DTYPES.get(element_type)

    def array(self, tensor: onnx.TensorProto) -> np.ndarray:
        if onnx.external_data_helper.uses_external_data(tensor):
            if self.path is None:
                raise ValueError(
                    f"the data of {tensor.name!r} is in another file; give the model's path, to find it by"
                )
            tensor = with_data(tensor, self.path)
        if self.dtype(tensor.data_type) is None:
            return np.empty(0)
        try:
            return numpy_helper.to_array(tensor)
        except ValueError as error:
            raise ValueError(f"the tensor {tensor.name!r} cannot be read: {error}") from error

    def initializers(self, graph: onnx.GraphProto) -> dict[str, np.ndarray]:
        if graph.sparse_initializer:
            self.lacking.add("sparse tensors")
        return {tensor.name: self.array(tensor) for tensor in graph.initializer}

    def graph(self, inputs: list[str], constants: dict[str, Value], nodes: list[Node], outputs: list[str]) -> Graph:
        self.refuse_what_is_lacking()
        unknown = _free_names([*inputs, *constants], nodes, outputs)
        if unknown:
            raise ValueError(f"the value {unknown[0]!r} is used before it is defined")
        return Graph(inputs, constants, nodes, outputs)

    def nodes(self, protos: Iterable[NodeProto]) -> list[Node]:
        return [node for node in map(self._node, protos) if node is not None]

    def _node(self, proto: NodeProto) -> Node | None:
        op = proto.op_type
        given = {a.name: self._attribute(a) for a in proto.attribute if a.name != "consumed_inputs"}
        converter = find_converter(op, self.opset)
        if proto.domain not in STANDARD_DOMAINS or not (converter or op in EXPANDED):
            self.lacking.add(op if proto.domain in STANDARD_DOMAINS else f"{proto.domain}.{op}")
            return None
        if not onnx.defs.has(op, self.opset):
            self.lacking.add(f"{op} of opset {self.opset}")
            return None
        schema = onnx.defs.get_schema(op, self.opset)
        if schema.since_version > NEWEST_OPSET:
            self.lacking.add(f"{op} of opset {schema.since_version}")
            return None

        inputs, outputs = _without_last_blanks(proto.input), _without_last_blanks(proto.output)
        node = Node(op, self.opset, proto.name or next(iter(outputs), ""), inputs, outputs, given)
        _check_against(schema, node, proto)
        if converter is None:
            return _ExpandedNode(node, proto)
        self.lacking.update(f"{op} with {name}" for name in given if name not in converter.parameters)
        for name, attribute in schema.attributes.items():
            if name in converter.parameters and name not in given and attribute.default_value.type:
                given[name] = self._attribute(attribute.default_value)
        if "output_count" in converter.parameters:
            given["output_count"] = len(outputs)
        _capture(node)
        return node

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.TENSOR:
            return self.array(value)
        if attribute.type == AttributeProto.GRAPH:
            return self._branch(value)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        if attribute.type == AttributeProto.STRING:
            value = value.decode(errors="replace")
        if attribute.name in _TYPE_ATTRIBUTES:
            value = onnx.TensorProto.DataType.Value(value) if isinstance(value, str) else value
            self.dtype(value)
        return value

    def _branch(self, proto: onnx.GraphProto) -> Graph:
        """Its inputs are the values that it takes from the graph around it."""
        constants = {name: constant(array) for name, array in self.initializers(proto).items()}
        nodes, outputs = self.nodes(proto.node), [output.name for output in proto.output]
        return Graph(_free_names(constants, nodes, outputs), constants, nodes, outputs)


def _without_last_blanks(names: Iterable[str]) -> list[str]:
    result = list(names)
    while result and not result[-1]:
        result.pop()
    return result


def _free_names(known: Iterable[str], nodes: list[Node], outputs: list[str]) -> list[str]:
    defined = {"", *known}
    free = []
    for node in nodes:
        free += [name for name in node.inputs if name not in defined]
        for name in filter(None, node.outputs):
            if name in defined:
                raise ValueError(f"the value {name!r} is defined twice")
            defined.add(name)
    return list(dict.fromkeys(free + [name for name in outputs if name not in defined]))


def _capture(node: Node) -> None:
    """Makes what the branches read from outside further inputs of the node, and the inputs of every branch."""
    branches = [value for value in node.attributes.values() if isinstance(value, Graph)]
    captured = list(dict.fromkeys(name for branch in branches for name in branch.inputs))
    node.inputs += captured
    for branch in branches:
        branch.inputs = captured


def _check_against(schema: onnx.defs.OpSchema, node: Node, proto: NodeProto) -> None:
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        raise ValueError(f"{node}: it cannot have {len(node.inputs)} inputs")
    for formal, name in zip(schema.inputs, node.inputs, strict=False):
        if not name and formal.option != schema.FormalParameterOption.Optional:
            raise ValueError(f"{node}: the input {formal.name} is missing")
    for given in proto.attribute:
        if given.name not in schema.attributes:
            raise ValueError(f"{node}: it has no attribute {given.name!r} in opset {node.opset}")
        if given.type != int(schema.attributes[given.name].type):
            raise ValueError(f"{node}: the attribute {given.name} must be {schema.attributes[given.name].type.name}")
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in node.attributes:
            raise ValueError(f"{node}: the attribute {name} is missing")


class _ExpandedNode(Node):
    """Runs the body of an ONNX function. That depends on the inputs' dtypes and ranks, so it is made at a call."""

    def __init__(self, node: Node, proto: NodeProto) -> None:
        super().__init__(**vars(node))
        self._proto = proto.SerializeToString()
        self._bodies: dict[Any, Graph] = {}

    def compute(self, inputs: Sequence[Value | None]) -> Sequence[Value]:
        if self.op == "Attention" and len(self.outputs) == 1:
            result = plain_attention(*inputs, **self.attributes)
            if result is not None:
                return [result]
        types = input_types(self.op, inputs)
        if types not in self._bodies:
            self._bodies[types] = self._read(function_body(self._proto, self.opset, types))
        results = iter(self._bodies[types].run([value for value in inputs if value is not None]))
        return [next(results) if name else np.empty(0) for name in self.outputs]

    def _read(self, body: onnx.FunctionProto) -> Graph:
        reader = Reader(next(entry.version for entry in body.opset_import if entry.domain in STANDARD_DOMAINS))
        inputs = [formal for formal, name in zip(body.input, self.inputs, strict=False) if name]
        outputs = [formal for formal, name in zip(body.output, self.outputs, strict=False) if name]
        return reader.graph(inputs, {}, reader.nodes(body.node), outputs)
