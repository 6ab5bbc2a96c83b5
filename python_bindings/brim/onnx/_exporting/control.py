"""Loops and branches as ONNX's Scan, Loop and If. Their bodies read what they capture from the graph around them."""

from collections.abc import Callable

import onnx

import brim
from brim.onnx._exporting.builder import Builder, Size
from brim.onnx._exporting.emitters import Value
from brim.onnx._exporting.program import Body, Node

# From a body, the count of its first inputs that the graph declares, the values of the others, and leading inputs that
# ONNX wants and the body lacks.
MakeGraph = Callable[[Body, int, list[Value], list[Value]], onnx.GraphProto]


def emit_control(b: Builder, node: Node, operands: list[Value], sizes: list[Size], graph_of: MakeGraph) -> list[str]:
    names = [x.name for x in operands]
    operands = operands + [Value(b.scalar(size), brim.int64, ()) for size in sizes]
    count, given = len(node.outputs), node.attributes
    if node.op == "cond":
        first, second = (graph_of(given[name], 0, operands[1:], []) for name in ("if_true", "if_false"))
        return b.several(count, "If", names[0], then_branch=first, else_branch=second)
    carries = given["carries"]
    if node.op == "while_loop":
        body = graph_of(given["body"], carries, operands[carries:], [Value(b.fresh("step"), brim.int64, ())])
        return [b.constant(False, brim.bool), *b.several(count - 1, "Loop", "", *names[:carries], body=body)]
    own, direction = carries + given["sequences"], int(given["reverse"])
    return b.several(
        count,
        "Scan",
        *names[:own],
        body=graph_of(given["body"], own, operands[own:], []),
        num_scan_inputs=given["sequences"],
        scan_input_directions=[direction] * given["sequences"],
        scan_output_directions=[direction] * (count - carries) or None,
    )
