"""Small weights. C++ changes the layers, and their attributes then follow."""

import operator
from typing import TypeVar

from brim._core import Tensor, detail
from brim._generated.layers import Embedding, Linear
from brim.nn._module import Module

AnyModule = TypeVar("AnyModule", bound=Module)


def quantize(module: AnyModule, bits: int = 8, group_size: int = 32) -> AnyModule:
    """Stores the weight of each `Linear` and `Embedding` in 8 or 4 bits, with a scale for each `group_size` features.

    Returns the module. Those layers then have buffers in place of their weight. Ties are kept.
    """
    if not isinstance(module, Module):
        raise TypeError(f"quantize: takes a module, and was given a {type(module).__name__}")
    bits, group_size = operator.index(bits), operator.index(group_size)
    layers = {name: layer for name, layer in module.named_modules() if type(layer) in (Linear, Embedding)}
    detail.quantize_layers(
        [name and f"{name}." for name in layers], [layer._tree for layer in layers.values()], bits, group_size
    )
    tied: dict[int, Tensor] = {}
    for layer in layers.values():
        layer._follow_tree(tied)
        if "weight" not in layer._kinds:
            layer.register_parameter("weight", None)
    return module
