"""Tells a model's weights from its constants, which ONNX stores alike."""

from collections import defaultdict

import numpy as np

from brim.nn import Buffer, Parameter
from brim.onnx._importing.graph import Node

_LAYERS = frozenset({
    "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "GroupNormalization", "InstanceNormalization",
    "LayerNormalization", "MatMul", "PRelu", "RMSNormalization",
})  # fmt: skip
_RUNNING_STATISTICS = (("BatchNormalization", 3), ("BatchNormalization", 4))
# Floating inputs that are taken as tensors, and are no weights.
_SETTINGS = frozenset({
    ("Clip", 1), ("Clip", 2), ("NegativeLogLikelihoodLoss", 2), ("OneHot", 2), ("Pow", 1), ("RotaryEmbedding", 1),
    ("RotaryEmbedding", 2), ("SoftmaxCrossEntropyLoss", 2), ("STFT", 2),
})  # fmt: skip


def untie(initializers: dict[str, np.ndarray], nodes: list[Node]) -> list[Node]:
    """PyTorch stores weights that happen to be equal once, and names the others by Identity. Each gets a copy."""
    rest = []
    for node in nodes:
        if node.op == "Identity" and node.inputs[0] in initializers:
            initializers[node.outputs[0]] = initializers[node.inputs[0]]
        else:
            rest.append(node)
    return rest


def make_cells(initializers: dict[str, np.ndarray], nodes: list[Node]) -> dict[str, Parameter | Buffer]:
    """For those initializers that are weights or running statistics."""
    uses = defaultdict(list)
    for node in nodes:
        for position, name in enumerate(node.inputs):
            uses[name].append((node, position))
    products = {name for node in nodes if node.op == "MatMul" for name in node.outputs}

    def is_weight(array: np.ndarray, node: Node, position: int) -> bool:
        if (node.op, position) in _SETTINGS or not (node.takes_tensor(position) or node.op == "If"):
            return False
        # A lone number is a factor or an epsilon of the model's source, unless a layer takes it.
        is_bias = node.op == "Add" and array.ndim == 1 and not products.isdisjoint(node.inputs)
        return array.size > 1 or (array.size == 1 and (node.op in _LAYERS or is_bias))

    cells: dict[str, Parameter | Buffer] = {}
    for name, array in initializers.items():
        if "float" not in array.dtype.name or not uses[name]:
            continue
        if any((node.op, position) in _RUNNING_STATISTICS for node, position in uses[name]):
            cells[name] = Buffer(array)
        # Infinities mark a mask, which a step of training would turn into NaN.
        elif all(is_weight(array, *use) for use in uses[name]) and not np.isinf(array).any():
            cells[name] = Parameter(array)
    return cells
