"""PyTorch's spellings, wherever they cannot be taken for NumPy's. Each is a call of Brim's own functions."""

from typing import Any

from brim._torch import functions, methods, shared_names


def install(brim: dict[str, Any]) -> None:
    shared_names.install(brim)
    methods.install(brim | {name: getattr(functions, name) for name in functions.__all__})
