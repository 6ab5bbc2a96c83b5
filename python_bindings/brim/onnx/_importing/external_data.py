"""Tensors whose data lies in a file beside the model."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import external_data_helper

import brim


def _folders(model: Path) -> Iterator[Path]:
    """Where a link beside the model may lead: where the model's own links do, as in a hub's cache."""
    while True:
        folder = model.parent.resolve()
        yield folder
        if not model.is_symlink():
            return
        model = folder / model.readlink()
        # A repository's blobs link on to those that the whole cache shares, but only the large ones.
        if (blobs := model.parent.resolve()).name == "blobs":
            yield blobs.parent.parent / "blobs"


def _file_of(location: str, model: Path) -> Path:
    target = Path(os.path.realpath(model.parent / location))
    is_inside = not Path(location).is_absolute() and Path(os.path.normpath(location)).parts[:1] != ("..",)
    if not is_inside or not any(map(target.is_relative_to, _folders(model))):
        raise ValueError(f"{location!r} lies outside the model's folder")
    return target


def with_data(tensor: onnx.TensorProto, model: Path) -> onnx.TensorProto:
    """ONNX follows no link, and a hub's cache has one for each file."""
    whole = onnx.TensorProto()
    whole.CopyFrom(tensor)
    try:
        for entry in whole.external_data:
            if entry.key == "location":
                target = _file_of(entry.value, model)
                entry.value = target.name
                external_data_helper.load_external_data_for_tensor(whole, str(target.parent))
                return whole
        raise ValueError("it names no file")
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise brim.FileError(f"{model}: cannot be read: the data of {tensor.name!r}: {error}") from error


def data_files(model: Path) -> set[Path]:
    """Those that hold the model's weights."""
    graph = onnx.load(model, format="protobuf", load_external_data=False).graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    return {model.parent / entry.value for x in tensors for entry in x.external_data if entry.key == "location"}
