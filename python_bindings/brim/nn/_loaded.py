"""Models from .brim and ONNX files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from brim._core import Tensor, detail, tensor
from brim.nn._module import Module

if TYPE_CHECKING:
    from brim._types import DTypeLike, TensorLike

Source = str | os.PathLike[str] | bytes


class LoadedModule(Module):
    """A model from a .brim file. Any number of threads may call it at once.

    Its parameters have their original names, and require no gradient until `requires_grad_()`. Its graph stays the
    eval-mode one.
    """

    _layer: detail.Native

    def __init__(self, path: Source) -> None:
        super().__init__()
        loaded = self._read(_existing(path))
        is_training = loaded.training
        self._adopt(loaded)
        self._use(loaded)
        self.train(is_training)

    def _read(self, source: Source) -> detail.Native:
        return detail.Native.load(source)

    def _use(self, loaded: detail.Native) -> None:
        loaded.share_state(self._tree)
        vars(self)["_layer"] = loaded

    @property
    def input_names(self) -> list[str]:
        return self._layer.input_names()

    @property
    def output_names(self) -> list[str]:
        return self._layer.output_names()

    def forward(self, *inputs: TensorLike) -> Any:
        """Returns a tensor, or a tuple where there are several."""
        outputs = self._layer.call_many(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, TensorLike]) -> dict[str, Tensor]:
        """A call with inputs and outputs by name."""
        return self._layer.run(inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph again, with the present weights."""
        self._layer.save(path)

    def _for_export(self, examples: tuple[Any, ...], input_names: Sequence[str], output_names: Sequence[str]) -> Any:
        return super()._for_export(examples, input_names or self.input_names, output_names or self.output_names)

    def extra_repr(self) -> str:
        return self._layer.extra_repr()

    def _pack(self) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.brim")
            self.save(path)
            return path.read_bytes()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_layer": self._pack()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        loaded = self._read(state["_layer"])
        super().__setstate__(state)
        self._use(loaded)


class ImportedModule(LoadedModule):
    """A model from ONNX. `train()` and `eval()` switch its Dropout and BatchNormalization nodes."""

    def _read(self, source: Any) -> detail.Native:
        source, initializers = source if isinstance(source, tuple) else (source, [])
        plain = Module()
        below = [name for name in dir(plain) if hasattr(plain, name)]
        top = sorted({*below, *vars(LoadedModule), *vars(ImportedModule), "_layer"})
        return detail.Native.import_onnx(source, top, below, initializers)

    def _pack(self) -> Any:
        return self._layer.onnx_source()

    def forward(self, *inputs: TensorLike) -> Any:
        """Returns a tensor, or a tuple where there are several. Lists take the dtypes that the model declares."""
        given = list(inputs)
        for i, x in enumerate(inputs[: len(self.input_names)]):
            given[i] = x if hasattr(x, "dtype") else tensor(x, self._layer.input_dtype(i))
        return super().forward(*given)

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


def _existing(source: Source) -> Source:
    if not isinstance(source, bytes):
        Path(source).stat()  # a missing file is Python's FileNotFoundError
    return source


def load(path: Source) -> LoadedModule:
    """Reads what `Module.export` wrote, or an ONNX model, from a path or from the file's bytes.

    Either runs as a graph. It needs no model source, and runs no code from the file.
    """
    if not detail.is_onnx(_existing(path)):
        return LoadedModule(path)
    return ImportedModule(path).eval().requires_grad_(False).hybridize()
