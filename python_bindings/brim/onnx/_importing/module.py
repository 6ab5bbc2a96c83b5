"""An ONNX model as a module."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

import brim
from brim import DType, Tensor
from brim._core import detail
from brim.nn import Buffer, Module, Parameter
from brim.onnx import UnsupportedError
from brim.onnx._importing import weights
from brim.onnx._importing.modes import in_both_modes
from brim.onnx._importing.reader import STANDARD_DOMAINS, Reader
from brim.onnx._importing.tables import declared_tables
from brim.onnx._importing.values import as_tensor, constant

if TYPE_CHECKING:
    from brim._types import DTypeLike, TensorLike

_DEEPEST_NAME = 32


class Input(NamedTuple):
    """As the model declares it. A free size is its name, or "?"."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None

    def accept(self, given: TensorLike) -> Tensor:
        x = given if isinstance(given, Tensor) else brim.tensor(given, None if hasattr(given, "dtype") else self.dtype)
        if x.dtype != self.dtype:
            raise TypeError(f"the input {self.name!r} must be {self.dtype}, and is {x.dtype}")
        # A model of fixed sizes may rely on them unseen, so under a trace these comparisons are wanted as guards.
        if self.shape is not None and (
            x.ndim != len(self.shape)
            or any(isinstance(size, int) and size != found for size, found in zip(self.shape, x.shape, strict=True))
        ):
            raise ValueError(f"the input {self.name!r} must have shape {self.shape}, and has {x.shape}")
        return x


class _Interface:
    """No tuple or dataclass, which a hybridized call would compare item by item to see that its trace still holds."""

    def __init__(self, inputs: list[Input]) -> None:
        self.inputs = inputs
        self.cell_paths: list[str] = []


class ImportedModule(Module):
    """A model from ONNX. `train()` and `eval()` switch its Dropout and BatchNormalization nodes."""

    def __init__(self, path_or_proto: str | os.PathLike[str] | onnx.ModelProto) -> None:
        super().__init__()
        model = _open(path_or_proto)
        reader = Reader(_opset(model), None if isinstance(path_or_proto, onnx.ModelProto) else Path(path_or_proto))
        initializers = reader.initializers(model.graph)
        self._interface = _Interface([_input(reader, x) for x in model.graph.input if x.name not in initializers])
        outputs = [_text(info.name) for info in model.graph.output]
        nodes = weights.untie(initializers, reader.nodes(model.graph.node))
        reader.refuse_what_is_lacking()

        cells = weights.make_cells(initializers, nodes, self.input_names, declared_tables(model))
        constants = {name: constant(array) for name, array in initializers.items() if name not in cells}
        graph = reader.graph([*self.input_names, *cells], constants, nodes, outputs).folded()
        self._graph, self._training_graph, is_training = in_both_modes(graph)
        self._interface.cell_paths = [self._add_cell(_text(name), cell) for name, cell in cells.items()]
        self.train(is_training)

    def _add_cell(self, name: str, cell: Parameter | Buffer) -> str:
        """Dots in the name make submodules, so that it is the cell's key in `state_dict`. A taken part gains a `_`."""
        *parents, last = [part.replace(".", "_") or "_" for part in name.split(".", _DEEPEST_NAME)]
        owner: Module = self
        path = []
        for part in parents:
            while hasattr(owner, part) and not isinstance(getattr(owner, part), Module):
                part += "_"
            if not hasattr(owner, part):
                owner.add_module(part, Module())
            owner = getattr(owner, part)
            path.append(part)
        while hasattr(owner, last):
            last += "_"
        setattr(owner, last, cell)
        return ".".join([*path, last])

    @property
    def input_names(self) -> list[str]:
        return [declared.name for declared in self._interface.inputs]

    @property
    def output_names(self) -> list[str]:
        return list(self._graph.outputs)

    def forward(self, *inputs: TensorLike) -> Any:
        """Returns a tensor, or a tuple where there are several."""
        if len(inputs) != len(self._interface.inputs):
            raise ValueError(f"the model takes the inputs {self.input_names}, and got {len(inputs)}")
        tensors = [declared.accept(x) for declared, x in zip(self._interface.inputs, inputs, strict=True)]
        cells: list[Any] = [functools.reduce(getattr, path.split("."), self) for path in self._interface.cell_paths]
        graph = self._training_graph if self.training else self._graph
        # An input or a cell that is also an output must not be changed through it.
        outputs = [brim.positive(as_tensor(value)) for value in graph.run(tensors + cells)]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, TensorLike]) -> dict[str, Tensor]:
        """A call with inputs and outputs by name."""
        if set(inputs) != set(self.input_names):
            raise ValueError(f"the model takes the inputs {self.input_names}, and got {list(inputs)}")
        outputs = self(*(inputs[name] for name in self.input_names))
        return dict(zip(self.output_names, outputs if isinstance(outputs, tuple) else [outputs], strict=True))

    def to(self, target: Any = None, dtype: DTypeLike | None = None, *, device: str | None = None) -> Self:
        wanted, _ = detail.conversion(target, dtype, device)
        if wanted is not None and any(weight.dtype != wanted for weight in self.parameters()):
            raise TypeError(f"to: an ONNX graph fixes its dtypes, so it cannot become {wanted}; use brim.autocast")
        return super().to(target, dtype, device=device)

    def _for_export(self, examples: tuple[Any, ...], input_names: Sequence[str], output_names: Sequence[str]) -> Any:
        return super()._for_export(examples, input_names or self.input_names, output_names or self.output_names)

    def extra_repr(self) -> str:
        return f"{', '.join(self.input_names)} -> {', '.join(self.output_names)}"


def _open(source: str | os.PathLike[str] | onnx.ModelProto) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        model = source
    elif isinstance(source, str | os.PathLike):
        try:
            model = onnx.load(source, format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise brim.FileError(f"{source}: cannot be read as an ONNX model: {error}") from error
    else:
        raise TypeError(f"onnx.load: expected a path or a ModelProto, and got {type(source).__name__}")
    if not model.graph.output:
        raise ValueError(f"{'the proto' if model is source else source} holds no ONNX graph with outputs")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _opset(model: onnx.ModelProto) -> int:
    # Before IR version 3, a model named no opset.
    opset = max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=1)
    if opset > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"the model has opset {opset}, which onnx {onnx.__version__} does not know; upgrade it")
    return opset


def _text(name: str | bytes) -> str:
    if isinstance(name, bytes):
        raise ValueError(f"the name {name!r} is not UTF-8")
    return name


def _input(reader: Reader, info: onnx.ValueInfoProto) -> Input:
    kind = info.type.WhichOneof("value")
    if kind != "tensor_type":
        reader.lacking.add(f"inputs of {str(kind).replace('_', ' ')}")
        return Input(info.name, brim.float32, None)
    declared = info.type.tensor_type
    # Some exporters write a free size as -1.
    shape = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or "?"
        for size in declared.shape.dim
    )
    dtype = reader.dtype(declared.elem_type) or brim.float32
    return Input(_text(info.name), dtype, shape if declared.HasField("shape") else None)
