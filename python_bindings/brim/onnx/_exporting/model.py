"""From a module to an ONNX file."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper

import brim
from brim import Tensor
from brim._core import detail
from brim.nn import Module
from brim.onnx import UnsupportedError
from brim.onnx._exporting import layer_emitters as layer_emitters
from brim.onnx._exporting.builder import Builder
from brim.onnx._exporting.calls import RULES
from brim.onnx._exporting.complex_numbers import COMPLEX_RULES
from brim.onnx._exporting.control import emit_control
from brim.onnx._exporting.dtypes import ELEMENT_TYPES
from brim.onnx._exporting.emitters import EMITTERS, Value
from brim.onnx._exporting.inference import Facts, input_shapes
from brim.onnx._exporting.lowering import lowered
from brim.onnx._exporting.program import Body, Node, Program, all_nodes, trace

OPSET = 20
IR_VERSION = 9
# Protobuf takes no message of 2 GiB, so beyond this the weights get a file of their own.
_MAX_INLINE_BYTES = 2**31 - 2**27
# Smaller tensors stay in the model even so, since runtimes infer shapes from them.
_MIN_EXTERNAL_BYTES = 1024


def export(net: Module, path: str | os.PathLike[str], examples: Sequence[Any], **names: Sequence[str]) -> None:
    if not isinstance(net, Module):
        raise TypeError(f"onnx.export: expected an nn.Module, and got {type(net).__name__}")
    program = trace(net, examples, **names)
    shapes = input_shapes(program)
    _refuse_what_onnx_lacks(program, Facts(program, shapes))
    with brim.autocast(enabled=False):  # the first trace has its casts
        program = lowered(program, shapes)
    model = _model(program, Facts(program, shapes), type(net).__name__)
    # The importer tells tables from weights by this.
    model.metadata_props.add(key="brim.buffers", value="\n".join(name for name, _ in net.named_buffers()))
    _save(model, Path(path), sum(program.tensors[value].nbytes for _, value in program.weights) > _MAX_INLINE_BYTES)


def _refuse_what_onnx_lacks(program: Program, facts: Facts) -> None:
    lacking = {"state that changes from call to call"} if program.changes_state else set()
    if any(facts.dtype(value).is_complex for _, value in program.inputs + program.outputs):
        lacking.add("an input or output of complex numbers (see view_as_real)")
    for node in all_nodes(program.nodes):
        if any(facts.dtype(value).is_complex for value in node.inputs + node.outputs):
            lacking |= set() if node.op in COMPLEX_RULES else {f"{node.op} of complex numbers"}
        elif (
            node.op not in EMITTERS and not RULES[node.op] and not detail.is_elementwise(node.op) and not node.bodies()
        ):
            lacking.add(node.op)
    if lacking:
        raise UnsupportedError(f"onnx.export: the model needs what ONNX lacks: {', '.join(sorted(lacking))}")
    for name in {name for name, _ in program.inputs} & {name for name, _ in program.outputs}:
        raise ValueError(f"onnx.export: {name!r} cannot name both an input and an output")


def _sources(b: Builder, program: Program, facts: Facts) -> dict[int, Value]:
    names = {value: name for name, value in program.inputs}
    names |= {value: b.initializer(name, np.asarray(program.tensors[value])) for name, value in program.weights}
    values = {value: Value(name, facts.dtype(value), facts.shape(value)) for value, name in names.items()}
    constants: dict[int, Tensor] = {value: x for value, x in program.tensors.items() if value not in names}
    return values | {value: Value(b.constant(x, x.dtype), x.dtype, x.shape, data=x) for value, x in constants.items()}


def _emit(b: Builder, nodes: list[Node], values: dict[int, Value], facts: Facts) -> None:
    for node in nodes:
        operands = [values[value] for value in node.inputs]
        attributes = node.bind(lambda value: facts.sizes.get(value, values[value].name))
        if node.bodies():
            results: str | list[str] = emit_control(
                b, node, operands, attributes["sizes"], functools.partial(_graph, b, values, facts)
            )
        else:
            results = EMITTERS[node.op](b, *operands, **attributes)
        for value, result in zip(node.outputs, [results] if isinstance(results, str) else results, strict=True):
            values[value] = Value(result, facts.dtype(value), facts.shape(value), node.op, operands)


def _guarded(b: Builder, outputs: dict[str, str], guards: dict[int, int], values: dict[int, Value]) -> dict[str, str]:
    """A guard that fixing an axis has not settled is checked at each run, on the way to every output."""
    conditions = [b("Equal", values[value].name, b.constant(expected)) for value, expected in guards.items()]
    if not conditions:
        return outputs
    zero = b.check(functools.reduce(lambda x, y: b("And", x, y), conditions), "the graph does not serve these sizes")
    return {name: b("Reshape", x, b("Add", b("Shape", x), zero), allowzero=1) for name, x in outputs.items()}


def _graph(
    outer: Builder,
    values: dict[int, Value],
    facts: Facts,
    body: Body,
    own: int,
    captured: list[Value],
    leading: list[Value],
) -> onnx.GraphProto:
    b = outer.nested()
    inputs = [Value(b.fresh("input"), facts.dtype(value), facts.shape(value)) for value in body.inputs[:own]]
    values.update(zip(body.inputs, inputs + captured, strict=True))
    _emit(b, body.nodes, values, facts)
    outputs = {b.fresh("output"): values[value] for value in body.outputs}
    graph = onnx.GraphProto(name=b.fresh("body"))
    graph.input.extend(_declaration(x.name, x) for x in leading + inputs)
    graph.output.extend(_declaration(name, x) for name, x in outputs.items())
    b.finish(_guarded(b, {name: x.name for name, x in outputs.items()}, body.guards, values), graph)
    return graph


def _model(program: Program, facts: Facts, name: str) -> onnx.ModelProto:
    b = Builder([name for name, _ in program.inputs + program.outputs])
    values = _sources(b, program, facts)
    _emit(b, program.nodes, values, facts)
    outputs = _guarded(b, {name: values[value].name for name, value in program.outputs}, program.guards, values)

    opsets = [helper.make_opsetid("", OPSET)]
    model = onnx.ModelProto(
        ir_version=IR_VERSION, opset_import=opsets, producer_name="brim", producer_version=brim.__version__
    )
    model.graph.name = name
    model.graph.input.extend(_declaration(name, values[value]) for name, value in program.inputs)
    model.graph.output.extend(_declaration(name, values[value]) for name, value in program.outputs)
    b.finish(outputs, model.graph)
    return model


def _declaration(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = [f"{name}_{axis}" if size is None else size for axis, size in enumerate(value.shape)]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[value.dtype], shape)


def _moved_out(model: onnx.ModelProto, location: str) -> Iterator[bytes]:
    """The data of each large weight, which the model then finds in the file `location`."""
    offset = 0
    for tensor in model.graph.initializer:
        if len(data := tensor.raw_data) >= _MIN_EXTERNAL_BYTES:
            external_data_helper.set_external_data(tensor, location, offset, len(data))
            tensor.ClearField("raw_data")
            offset += len(data)
            yield data


def _save(model: onnx.ModelProto, path: Path, is_large: bool) -> None:
    def serialized() -> Iterator[bytes]:  # lazily, once the weights have moved out
        yield model.SerializeToString()

    files = {}
    if is_large:
        if path.exists() and not path.is_file():
            raise brim.FileError(f"{path}: cannot write: a model this large is two files, so it needs a regular one")
        data = path.with_name(f"{path.name}.data")
        files[data] = _moved_out(model, data.name)
    detail.write_files(files | {path: serialized()})
