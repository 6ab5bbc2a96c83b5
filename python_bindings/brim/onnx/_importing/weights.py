"""Tells a model's weights from its constants, which ONNX stores alike."""

import itertools
import re
from collections import Counter

import numpy as np

from brim.nn import Buffer, Parameter
from brim.onnx._importing.graph import Node
from brim.onnx._importing.tables import likely_tables

_LAYERS = frozenset({
    "BatchNormalization", "Conv", "ConvTranspose", "GRU", "Gemm", "GroupNormalization", "InstanceNormalization", "LSTM",
    "LayerNormalization", "MatMul", "PRelu", "RMSNormalization", "RNN",
})  # fmt: skip
_MEASURING = ("Shape", "Size")
_RUNNING_STATISTICS = (("BatchNormalization", 3), ("BatchNormalization", 4))
# Floating inputs that are taken as tensors, and are no weights.
_SETTINGS = frozenset({
    ("Clip", 1), ("Clip", 2), ("NegativeLogLikelihoodLoss", 2), ("OneHot", 2), ("RotaryEmbedding", 1),
    ("RotaryEmbedding", 2), ("SoftmaxCrossEntropyLoss", 2), ("STFT", 2), ("GRU", 5), ("LSTM", 5), ("LSTM", 6),
    ("RNN", 5), ("GridSample", 1),
})  # fmt: skip


def untie(initializers: dict[str, np.ndarray], nodes: list[Node]) -> list[Node]:
    """PyTorch stores weights that happen to be equal once, and names the others by Identity. Each gets a copy."""
    rest = []
    for node in nodes:
        if node.op == "Identity" and node.inputs[0] in initializers:
            initializers[node.outputs[0]] = initializers[node.inputs[0]]
        else:
            rest.append(node)
    _untie_statistics(initializers, rest)
    return rest


def _untie_statistics(initializers: dict[str, np.ndarray], nodes: list[Node]) -> None:
    """Fresh running statistics are all 0 or all 1, and may be stored as one with others. Training writes to them."""
    uses = Counter(name for node in nodes for name in node.inputs)
    taken = {*initializers, *uses, *(name for node in nodes for name in node.outputs)}
    for node in nodes:
        for position, name in enumerate(node.inputs):
            is_shared = (node.op, position) in _RUNNING_STATISTICS and name in initializers and uses[name] > 1
            if is_shared and np.unique(initializers[name]).size == 1:
                own = next(f"{name}_{i}" for i in itertools.count(1) if f"{name}_{i}" not in taken)
                taken.add(own)
                uses[name] -= 1
                node.inputs[position], initializers[own] = own, initializers[name]


def _sources(starts: set[str], nodes: list[Node], from_data: set[str]) -> set[str]:
    """Those values and all that they are computed from, as far as no input's data has a part in it."""
    found = starts - {""}
    for node in reversed(nodes):
        if node.op not in _MEASURING and from_data.isdisjoint(node.outputs) and not found.isdisjoint(node.outputs):
            found.update(filter(None, node.inputs[:1] if node.op == "CastLike" else node.inputs))
    return found


def _stands_for_none(node: Node, name: str, initializers: dict[str, np.ndarray]) -> bool:
    """ONNX's norms must have a scale, so PyTorch gives ones and zeros to those that have none, under a made-up name."""
    is_made_up = node.op.endswith("Normalization") and name in initializers and re.fullmatch(r"val_\d+", name)
    return bool(is_made_up) and np.unique(initializers[name]).tolist() in ([0], [1])


def make_cells(
    initializers: dict[str, np.ndarray], nodes: list[Node], inputs: list[str], is_table: dict[str, bool]
) -> dict[str, Parameter | Buffer]:
    """For those initializers that are weights, running statistics or tables. `is_table` is what the file says."""
    from_data = set(inputs)
    statistics, settings, operands, of_layers = set(), set(), set(), set()
    products = {name for node in nodes if node.op == "MatMul" for name in node.outputs}
    for node in (node for node in nodes if node.op not in _MEASURING):
        if not from_data.isdisjoint(node.inputs):
            from_data.update(filter(None, node.outputs))
        for position, name in enumerate(node.inputs):
            is_setting = (node.op, position) in _SETTINGS or not (node.takes_tensor(position) or node.op == "If")
            if (node.op, position) in _RUNNING_STATISTICS:
                statistics.add(name)
            elif is_setting or _stands_for_none(node, name, initializers):
                settings.add(name)
            elif node.op in _LAYERS or (node.op == "Add" and not products.isdisjoint(node.inputs)):
                of_layers.add(name)
            operands.add(name)
    statistics, settings = _sources(statistics, nodes, from_data), _sources(settings, nodes, from_data)

    kept = {}
    for name, array in initializers.items():
        if "float" not in array.dtype.name or name not in operands or name in settings:
            continue
        # A lone number is a factor or an epsilon of the model's source, unless a layer takes it.
        is_lone = array.ndim == 0 or array.size == 0 or (array.size == 1 and name not in of_layers)
        # Infinities mark a mask, which a step of training would turn into NaN.
        if name in statistics or not (is_lone or np.isinf(array).any()):
            kept[name] = array
    likely = likely_tables({name: kept[name] for name in kept.keys() - statistics}, nodes, inputs, _LAYERS)
    buffers = statistics | {name for name in kept if is_table.get(name, name in likely)}
    return {name: Buffer(array) if name in buffers else Parameter(array) for name, array in kept.items()}
