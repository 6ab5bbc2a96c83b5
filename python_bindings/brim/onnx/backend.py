"""Brim as an `onnx.backend`: `prepare`, `run_model`, `run_node` and `supports_device`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import brim
from brim.nn._loaded import ImportedModule
from brim.onnx import UnsupportedError, load

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A model that is ready to run, eagerly. `module` is the one that `brim.onnx.load` gives."""

    def __init__(self, module: ImportedModule, device: str) -> None:
        self.module = module.to(device)
        self._device = device

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list or a dict of them. The results are arrays, by position or by name."""
        names = self.module.input_names
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(names):
                raise ValueError(f"the model takes the inputs {names}, and got {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        with brim.no_grad():
            outputs = self.module.run({name: brim.tensor(_array(x), device=self._device) for name, x in inputs.items()})
        results = base.namedtupledict("Outputs", self.module.output_names)
        return results(*(outputs[name].numpy() for name in self.module.output_names))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device in ("CUDA", "CUDA:0") and brim.cuda.is_available())

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device!r} is not available")
        return BackendRep(load(model), "cpu" if device == "CPU" else "cuda")

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """The opset is `opset_version`, or the newest."""
        arrays = dict(zip(filter(None, node.input), map(_array, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device).run(arrays)


def _array(x: Any) -> np.ndarray:
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
