"""Tensors whose data lies in a file beside the model."""

from pathlib import Path

import onnx
from onnx import external_data_helper

import brim


def with_data(tensor: onnx.TensorProto, model: Path) -> onnx.TensorProto:
    """ONNX follows no link, and a hub's cache has one for each file. A link may lead where the model's own does."""
    whole = onnx.TensorProto()
    whole.CopyFrom(tensor)
    try:
        for entry in whole.external_data:
            if entry.key == "location":
                target = (model.parent / entry.value).resolve()
                if not any(map(target.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
                    raise ValueError(f"{entry.value!r} lies outside the model's folder")
                entry.value = target.name
                external_data_helper.load_external_data_for_tensor(whole, str(target.parent))
                return whole
        raise ValueError("it names no file")
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise brim.FileError(f"{model}: cannot be read: the data of {tensor.name!r}: {error}") from error
