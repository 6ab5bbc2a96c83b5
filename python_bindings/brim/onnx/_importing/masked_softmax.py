"""PyTorch exports attention as a Softmax whose NaNs, where a query sees no key, are then replaced by zeros."""

import math
from collections.abc import Sequence

import brim
from brim import Tensor
from brim.onnx._importing.graph import Node
from brim.onnx._importing.values import Value


class _MaskedSoftmax(Node):
    """The same values, but the rows of NaN have a gradient of zero and not NaN."""

    def compute(self, inputs: Sequence[Value | None]) -> Sequence[Value]:
        scores = inputs[0]
        if not isinstance(scores, Tensor) or not scores.requires_grad:
            return super().compute(inputs)
        sees_nothing = (scores == -math.inf).all(self.attributes["axis"], keepdims=True)
        return [brim.where(sees_nothing, math.nan, super().compute([brim.where(sees_nothing, 0, scores)])[0])]


def with_finite_gradients(nodes: list[Node]) -> list[Node]:
    tested = {node.inputs[0] for node in nodes if node.op == "IsNaN"}
    return [
        _MaskedSoftmax(**vars(node)) if node.op == "Softmax" and node.opset >= 13 and tested & {*node.outputs} else node
        for node in nodes
    ]
