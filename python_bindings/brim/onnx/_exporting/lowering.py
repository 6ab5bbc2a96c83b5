"""Rewrites a program until it has only operators and dtypes that ONNX has too, by tracing it again under rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import brim
from brim import DType, Tensor
from brim._core import detail
from brim.nn import Module
from brim.onnx._exporting import rules as rules
from brim.onnx._exporting.calls import RULES, Call
from brim.onnx._exporting.complex_numbers import COMPLEX_RULES, Parts
from brim.onnx._exporting.emitters import EMITTERS
from brim.onnx._exporting.inference import Facts, Shape
from brim.onnx._exporting.program import Body, Named, Node, Program, invoke, invoke_control, trace


@dataclass
class _Round:
    """Not attributes of the module, which an export would restore."""

    program: Program
    facts: Facts
    has_changed: bool = False


class _Rewritten(Module):
    """The program under one round of rules. It takes the weights as further inputs."""

    def __init__(self, this_round: _Round) -> None:
        super().__init__()
        self._round = this_round

    def forward(self, *sources: Tensor) -> list[Tensor]:
        outputs, self._round.has_changed = _replay(self._round.program, self._round.facts, sources)
        return outputs


def _paired(x: Tensor) -> Tensor:
    """A complex weight or constant has its two parts along one more axis."""
    return detail.untraced(lambda: brim.view_as_real(x)) if x.dtype.is_complex else x  # type: ignore[return-value]


def _in_dtype(x: Any, dtype: DType) -> Any:
    return Parts(*(part.astype(brim.finfo(dtype).dtype) for part in x)) if dtype.is_complex else x.astype(dtype)


def _replay(program: Program, facts: Facts, sources: Sequence[Tensor]) -> tuple[list[Tensor], bool]:
    values: dict[int, Any] = dict(program.tensors)
    values |= {value: _paired(x) for value, x in program.tensors.items() if x.dtype.is_complex}
    values.update(zip((value for _, value in program.inputs + program.weights), sources, strict=True))
    values |= {value: Parts(x[..., 0], x[..., 1]) for value, x in values.items() if facts.dtype(value).is_complex}
    has_changed = False

    def size_of(value: int) -> Any:
        return facts.sizes[value] if value in facts.sizes else detail.as_size(values[value])

    def rewritten(node: Node) -> list[Tensor]:
        nonlocal has_changed
        inputs = [values[value] for value in node.inputs]
        if node.bodies():
            return invoke_control(node.op, inputs, node.bind(size_of), run)
        shapes = [facts.shape(value) for value in node.inputs]
        call = Call(node.op, inputs, node.bind(size_of), shapes, [facts.dtype(value) for value in node.outputs])
        if any(facts.dtype(value).is_complex for value in node.inputs + node.outputs):
            has_changed = True
            return [COMPLEX_RULES[node.op](call)]
        results = next((found for rule in RULES[node.op] if (found := rule(call)) is not None), None)
        if results is None and node.op not in EMITTERS:
            results = detail.by_instructions(node.op, inputs)
        has_changed |= results is not None
        if results is None:
            results = invoke(call.op, inputs, call.attributes)
        return results if isinstance(results, list) else [results]

    def run(body: Body, inputs: list[Tensor]) -> list[Tensor]:
        values.update(zip(body.inputs, inputs, strict=True))
        for node in body.nodes:
            is_fixed = node.outputs[0] in facts.sizes and len(node.outputs) == 1
            results = [brim.tensor(facts.sizes[node.outputs[0]])] if is_fixed else rewritten(node)
            values.update(
                (value, _in_dtype(x, facts.dtype(value))) for value, x in zip(node.outputs, results, strict=True)
            )
        for value in body.guards:
            int(size_of(value))  # records the guard again
        return [values[value] for value in body.outputs]

    outputs = run(Body([], program.nodes, program.guards, [value for _, value in program.outputs]), [])
    return outputs, has_changed


def _renamed(values: Sequence[Named], originals: Sequence[Named]) -> list[Named]:
    return [Named(name, value) for (_, value), (name, _) in zip(values, originals, strict=True)]


def lowered(program: Program, shapes: Sequence[Shape]) -> Program:
    """What a rule gives may need another rule, so this takes a few rounds."""
    while True:
        this_round = _Round(program, Facts(program, shapes))
        sources = [_paired(program.tensors[value]) for _, value in program.inputs + program.weights]
        traced = trace(_Rewritten(this_round), sources)
        count = len(program.inputs)
        program = replace(
            traced,
            inputs=_renamed(traced.inputs[:count], program.inputs),
            weights=_renamed(traced.inputs[count:], program.weights),
            outputs=_renamed(traced.outputs, program.outputs),
        )
        if not this_round.has_changed:
            return program
