"""Models to and from ONNX. The `onnx` package is imported at first use, and comes with `pip install brim[onnx]`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx import ModelProto

    from brim.nn import Module
    from brim.onnx import backend as backend
    from brim.onnx._importing.module import ImportedModule

__all__ = ["UnsupportedError", "backend", "export", "load"]


class UnsupportedError(ValueError):
    """A valid model that cannot be converted. The message lists all that is lacking."""


def load(path_or_proto: str | os.PathLike[str] | ModelProto) -> ImportedModule:
    """An ONNX model as a module in the mode that it was exported in, whose parameters are the model's weights."""
    return _part("_importing.module").ImportedModule(path_or_proto)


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
