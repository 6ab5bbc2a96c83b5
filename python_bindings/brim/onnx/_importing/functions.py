"""The operators that ONNX defines by a body of other operators."""

from collections.abc import Iterable, Sequence

import onnx
from onnx import AttributeProto, NodeProto, helper

from brim.onnx._dtypes import ELEMENT_TYPES
from brim.onnx._importing.values import Value, as_tensor

# The others have a converter, or a body that needs loops or random numbers.
EXPANDED = frozenset({
    "AffineGrid", "Attention", "BlackmanWindow", "CausalConvWithState", "CenterCropPad", "GeGLU",
    "GroupedMatMul", "HammingWindow", "HannWindow", "Mish", "Pack", "RotaryEmbedding", "Shrink", "Softsign", "SwiGLU",
    "ThresholdedRelu", "Unpack",
})  # fmt: skip
# The inputs on whose sizes a body depends.
_SIZED_INPUTS = (("CausalConvWithState", 1),)

# For each input that is given, its element type and its sizes.
Types = tuple[tuple[int, tuple[int | None, ...]] | None, ...]


def input_types(op: str, inputs: Sequence[Value | None]) -> Types:
    """All that the body may depend on."""
    return tuple(
        None
        if x is None
        else (ELEMENT_TYPES[as_tensor(x).dtype], tuple(int(n) if (op, i) in _SIZED_INPUTS else None for n in x.shape))
        for i, x in enumerate(inputs)
    )


def function_body(serialized_node: bytes, opset: int, types: Types) -> onnx.FunctionProto:
    """With the node's attributes filled in."""
    node = NodeProto.FromString(serialized_node)
    schema = onnx.defs.get_schema(node.op_type, opset)
    if schema.has_context_dependent_function:
        protos = [helper.make_tensor_type_proto(*given) if given else onnx.TypeProto() for given in types]
        serialized = schema.get_context_dependent_function_with_opset_version(
            schema.context_dependent_function_opset_versions[-1],
            serialized_node,
            [proto.SerializeToString() for proto in protos],
        )
    else:
        serialized = schema.get_function_with_opset_version(schema.function_opset_versions[-1])
    body = onnx.FunctionProto.FromString(serialized)
    if not body.node:
        raise ValueError("ONNX does not define it for these inputs and attributes")
    defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
    _bind(body.node, defaults | {a.name: a for a in node.attribute})
    return body


def _bind(nodes: Iterable[NodeProto], values: dict[str, AttributeProto]) -> None:
    """Replaces the references to a function's attributes by their values."""
    for node in nodes:
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in values:
                attribute.CopyFrom(values[reference])
                attribute.name = name
            elif reference:
                node.attribute.remove(attribute)
            else:
                _bind(attribute.g.node, values)
