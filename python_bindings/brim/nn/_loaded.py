"""Models from .brim files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brim._core import Tensor, detail
from brim.nn._module import Module

if TYPE_CHECKING:
    from brim._types import TensorLike


class LoadedModule(Module):
    """A model from a .brim file. Any number of threads may call it at once.

    Its parameters have their original names, and require no gradient until `requires_grad_()`. Its graph stays the
    eval-mode one.
    """

    _layer: detail.Native

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        Path(path).stat()  # a missing file is Python's FileNotFoundError
        loaded = detail.Native.load(path)
        self._adopt(loaded)
        self._use(loaded)
        self.eval()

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

    def __getstate__(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.brim")
            self.save(path)
            return super().__getstate__() | {"_layer": path.read_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.brim")
            path.write_bytes(state["_layer"])
            self._use(detail.Native.load(path))


def load(path: str | os.PathLike[str]) -> LoadedModule:
    """Reads what `Module.export` wrote. It needs no model source, and runs no code from the file."""
    return LoadedModule(path)
