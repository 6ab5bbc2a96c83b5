"""Makes a graph's Dropout and BatchNormalization nodes follow `train()` and `eval()`."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

import brim.nn.functional as F
from brim.onnx._importing.graph import Graph, Node
from brim.onnx._importing.values import Value, as_tensor


class _TrainingDropout(Node):
    def compute(self, inputs: Sequence[Value | None]) -> Sequence[Value]:
        x, ratio, *_ = *inputs, None
        return super().compute([x, ratio, np.array(True)] if self.opset >= 12 else [x])


class _TrainingNorm(Node):
    """As a layer in training: it updates running statistics that are buffers."""

    def compute(self, inputs: Sequence[Value | None]) -> Sequence[Value]:
        x, scale, bias, mean, variance = (as_tensor(value) for value in inputs if value is not None)
        running = (mean, variance) if mean.is_cell and variance.is_cell else (None, None)
        channels = x.reshape(-1, 1) if x.ndim == 1 else x
        if scale.ndim != 1:
            raise ValueError("statistics for each position cannot be trained; call eval(), which still has gradients")
        momentum, eps = 1 - self.attributes["momentum"], self.attributes["epsilon"]
        y = F.batch_norm(channels, running[0], running[1], scale.to(x.device), bias.to(x.device), True, momentum, eps)
        return [y.reshape(x.shape) if x.ndim == 1 else y]


def _branches(node: Node) -> dict[str, Graph]:
    return {name: value for name, value in node.attributes.items() if isinstance(value, Graph)}


def _switches(graph: Graph, outer: Mapping[str, Value]) -> Iterator[tuple[Node, bool]]:
    """The nodes that have a fixed mode, and whether it is training. An input of the model overrides the module's."""
    constants = {**outer, **graph.constants}
    used = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
    for node in graph.nodes:
        is_old_training = not node.attributes.get("is_test", 1)
        if node.op == "Constant":
            constants[node.outputs[0]] = node.compute([])[0]
        elif node.op == "Dropout" and len(node.inputs) < 3:
            yield node, is_old_training
        elif node.op == "Dropout" and node.inputs[2] in constants:
            yield node, bool(constants[node.inputs[2]].any())
        # One whose running statistics go on through the graph is no layer.
        elif node.op == "BatchNormalization" and used.isdisjoint(filter(None, node.outputs[1:])):
            yield node, is_old_training or len(node.outputs) > 1 or bool(node.attributes.get("training_mode"))
        for branch in _branches(node).values():
            yield from _switches(branch, constants)


def _in_mode(node: Node, training: bool) -> Node:
    changed = copy.copy(node)
    if node.op == "Dropout":
        changed.inputs = node.inputs[:2]
        changed.attributes = node.attributes | ({"is_test": int(not training)} if node.opset < 12 else {})
        return _TrainingDropout(**vars(changed)) if training else changed
    changed.outputs = node.outputs[:1]
    changed.attributes = node.attributes | {"is_test": 1, "training_mode": 0}
    return _TrainingNorm(**vars(changed)) if training else changed


def _switched(graph: Graph, chosen: set[int], training: bool) -> Graph:
    nodes = []
    for node in graph.nodes:
        branches = {name: _switched(branch, chosen, training) for name, branch in _branches(node).items()}
        if id(node) in chosen:
            nodes.append(_in_mode(node, training))
        else:
            nodes.append(dataclasses.replace(node, attributes=node.attributes | branches) if branches else node)
    return Graph(graph.inputs, graph.constants, nodes, graph.outputs)


def in_both_modes(graph: Graph) -> tuple[Graph, Graph, bool]:
    """For eval mode and for training, and whether the file is in training. Then its other nodes were frozen."""
    switches = list(_switches(graph, {}))
    is_training = any(mode for _, mode in switches)
    chosen = {id(node) for node, mode in switches if mode == is_training}
    return _switched(graph, chosen, False), _switched(graph, chosen, True), is_training
