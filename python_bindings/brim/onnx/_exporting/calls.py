"""A node as a rule sees it, and the table of rules."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import brim
from brim import DType, Tensor
from brim.onnx._exporting.inference import Shape
from brim.onnx._exporting.program import invoke


@dataclass
class Call:
    """A rule must not compare the sizes of `inputs`, which would record a guard. It decides by `shapes`."""

    op: str
    inputs: list[Tensor]
    attributes: dict[str, Any]  # a size is an int if it is fixed, and otherwise a Dim
    shapes: list[Shape]
    dtypes: list[DType]  # of the results, to which those of a rule are converted

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def again(self, inputs: Sequence[Tensor] | None = None, **changes: Any) -> list[Tensor]:
        return invoke(self.op, self.inputs if inputs is None else inputs, self.attributes | changes)


# It computes the same with other operators, or gives None if the call can stay.
Rule = Callable[[Call], Tensor | list[Tensor] | None]
RULES: dict[str, list[Rule]] = defaultdict(list)


def rewrites(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for op in ops:
            RULES[op].append(rule)
        return rule

    return register


def register_adjoint(op: str, forward: Callable[[Call], Tensor]) -> None:
    """For the gradient of a linear operator: it differentiates `forward`, which is written in simpler operators."""

    @rewrites(op)
    def rule(call: Call) -> Tensor:
        grad = call.inputs[0]
        attributes = dict(call.attributes)
        sizes = attributes.pop("input_shape")
        x = brim.zeros(sizes, grad.dtype, requires_grad=True)
        shape = [size if isinstance(size, int) else None for size in sizes]
        return brim.grad(forward(Call(op.removesuffix("_gradient"), [x], attributes, [shape], call.dtypes)), x, grad)[0]
