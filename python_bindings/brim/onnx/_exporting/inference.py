"""What is known of a program's values whatever its free sizes are, and which sizes those are."""

from collections.abc import Sequence
from typing import Any

import brim
from brim import DType, Tensor
from brim._core import detail
from brim.onnx._exporting.program import Body, Node, Program, invoke, invoke_control

Shape = Sequence[int | None]  # None for a free size


def _known(size: Any) -> int | None:
    return None if size == None else int(size)  # noqa: E711 - a free Dim equals None


class Facts:
    """Brim's own inference, on a graph built by hand. Raises a ValueError if the program does not take the shapes."""

    def __init__(self, program: Program, shapes: Sequence[Shape]) -> None:
        graph = brim.Graph()
        self._values = dict(program.tensors)
        for i, ((_, value), shape) in enumerate(zip(program.inputs, shapes, strict=True)):
            self._values[value] = graph.input(str(i), list(shape), program.tensors[value].dtype)
        self.sizes: dict[int, int] = {}  # the values that are sizes, and fixed
        self._shapes = {value: self._shape_of(x) for value, x in self._values.items()}
        # Within the graph's scope, operators on weights alone are inferred too, and not computed.
        detail.call_in_graph(lambda _: self._infer(program.nodes, program.guards), (graph.input("scope", []),), {})

    @staticmethod
    def _shape_of(x: Tensor) -> Shape:
        return [_known(size) for size in x.shape]

    def _define(self, values: list[int], tensors: list[Tensor]) -> None:
        self._values.update(zip(values, tensors, strict=True))
        self._shapes.update(zip(values, map(self._shape_of, tensors), strict=True))

    def _infer(self, nodes: list[Node], guards: dict[int, int]) -> None:
        for node in nodes:
            call = node.op, [self._values[value] for value in node.inputs], node.bind(self._size)
            if node.op == "cond":  # a constant would choose its branch now, and leave the other unseen
                call[1][0] = brim.invoke("detach", call[1][:1])
            self._define(node.outputs, invoke_control(*call, self._infer_body) if node.bodies() else invoke(*call))
            if node.op == "size":
                self._size(node.outputs[0])
        for value, expected in guards.items():
            self._size(value)
            if self.sizes.get(value, expected) != expected:
                raise ValueError("a guard fails")

    def _infer_body(self, body: Body, inputs: list[Tensor]) -> list[Tensor]:
        self._define(body.inputs, inputs)
        self._infer(body.nodes, body.guards)
        return [self._values[value] for value in body.outputs]

    def _size(self, value: int) -> Any:
        size = detail.as_size(self._values[value])
        known = _known(size)
        return size if known is None else self.sizes.setdefault(value, known)

    def dtype(self, value: int) -> DType:
        return self._values[value].dtype

    def shape(self, value: int) -> Shape:
        return self._shapes[value]


def _accepts(program: Program, shapes: Sequence[Shape]) -> bool:
    try:
        Facts(program, shapes)
    except (ValueError, MemoryError):
        return False
    return True


def _takes_another_size(program: Program, shapes: Sequence[Shape], index: int, axes: list[int], size: int) -> bool:
    """On those axes of one input, all together."""
    # The last one leaves the same remainder as the example, for any small divisor.
    for other in (2 * size, size + 1, size - 1, size // 2, size + 5040):
        changed = [other if axis in axes else given for axis, given in enumerate(shapes[index])]
        if other > 0 and other != size and _accepts(program, [*shapes[:index], changed, *shapes[index + 1 :]]):
            return True
    return False


def input_shapes(program: Program) -> list[Shape]:
    """An axis is free if the program takes another size there. The weights fix the channels, and a guard may any."""
    examples = [program.tensors[value].shape for _, value in program.inputs]
    shapes: list[list[int | None]] = [[None] * len(example) for example in examples]
    for i, example in enumerate(examples):
        for axis, size in enumerate(example):
            if not _takes_another_size(program, shapes, i, [axis], size):
                shapes[i][axis] = size
    # Weights also fix a product of sizes, as after a flatten, which shows only once its other factors are known.
    for i, example in enumerate(examples):
        known = [*shapes[:i], example, *shapes[i + 1 :]]
        free = [axis for axis, size in enumerate(shapes[i]) if size is None]
        for axis in free if len(free) > 1 else ():
            alike = [other for other in free if example[other] == example[axis]]
            groups = [[axis], alike] if len(alike) > 1 else [[axis]]
            if not any(_takes_another_size(program, known, i, axes, example[axis]) for axes in groups):
                shapes[i][axis] = example[axis]
    return list(shapes)


def fixed_axes(program: Program) -> set[tuple[str, int]]:
    """By the input's name. Empty for a program that this inference cannot follow."""
    if not _accepts(program, [program.tensors[value].shape for _, value in program.inputs]):
        return set()
    shapes = zip(program.inputs, input_shapes(program), strict=True)
    return {(name, axis) for (name, _), shape in shapes for axis, size in enumerate(shape) if size is not None}
