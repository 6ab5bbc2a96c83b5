"""Models to and from ONNX. Exporting needs the `onnx` package, which comes with `pip install brim[onnx]`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from brim._core import UnsupportedError
from brim.nn._loaded import ImportedModule

if TYPE_CHECKING:
    from onnx import ModelProto

    from brim.nn import Module
    from brim.onnx import backend as backend

__all__ = ["UnsupportedError", "backend", "export", "load"]


def load(path_or_proto: str | os.PathLike[str] | ModelProto) -> ImportedModule:
    """An ONNX model as a module in the mode that it was exported in, whose parameters are the model's weights."""
    if isinstance(path_or_proto, str | os.PathLike):
        return ImportedModule(path_or_proto)
    if type(path_or_proto).__name__ != "ModelProto":
        raise TypeError(f"onnx.load: expected a path or a ModelProto, and got {type(path_or_proto).__name__}")
    return ImportedModule(path_or_proto.SerializeToString())


def export(
    net: Module,
    path: str | os.PathLike[str],
    *example_inputs: Any,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
) -> None:
    """Saves the eval-mode graph and the weights as an ONNX model, whose inputs leave free what the graph does.

    The arguments are those of `Module.export`. Whatever goes wrong, an existing file stays whole.
    """
    _part("_exporting.model").export(net, path, example_inputs, input_names=input_names, output_names=output_names)


def _part(name: str) -> Any:
    try:
        importlib.import_module("onnx")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("brim.onnx needs the onnx package: pip install onnx", name="onnx") from error
    return importlib.import_module(f"brim.onnx.{name}")


def __getattr__(name: str) -> Any:
    if name != "backend":
        raise AttributeError(f"module 'brim.onnx' has no attribute '{name}'")
    return _part(name)
