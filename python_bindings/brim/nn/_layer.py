"""The base of the built-in layers, each of which is a C++ layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from brim._core import Tensor, detail
from brim._core.detail import layers
from brim.nn._cells import Parameter
from brim.nn._module import Module

if TYPE_CHECKING:
    from brim._types import DTypeLike


def arguments(local_names: dict[str, Any]) -> dict[str, Any]:
    """The arguments of an `__init__`, from its `locals()`."""
    return {name: value for name, value in local_names.items() if name not in ("self", "__class__")}


class Layer(Module):
    """Its options are attributes. Setting one makes the C++ layer again, around the same cells."""

    _kind: ClassVar[str]  # the maker's name in `layers`
    _rank: ClassVar[int | None] = None
    _per_axis: ClassVar[tuple[str, ...]] = ()  # options that read as a tuple, even if given as one number
    _layer: detail.Native
    _options: dict[str, Any]

    def __init__(self, *, device: str | None = None, dtype: DTypeLike | None = None, **options: Any) -> None:
        super().__init__()
        for name in self._per_axis:
            if isinstance(options[name], int):
                options[name] = (options[name],) * (self._rank or 1)
        layer = self._make(options)
        self._adopt(layer)
        self._use(layer, options)
        vars(self).update({name: value for name, value in options.items() if name != "bias"})
        self.to(device=device, dtype=dtype)

    def _make(self, options: dict[str, Any]) -> detail.Native:
        rank = {} if self._rank is None else {"rank": self._rank}
        return getattr(layers, self._kind)(**rank, **options)

    def _use(self, layer: detail.Native, options: dict[str, Any]) -> None:
        layer.share_state(self._tree)
        vars(self).update(_layer=layer, _options=options)

    def _remake(self, options: dict[str, Any]) -> None:
        self._use(detail.without_effect(lambda: self._make(options)), options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "bias" and name in vars(self).get("_options", ()):
            if self._options[name] is not value:
                self._remake(self._options | {name: value})
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._remake(self._options)

    def forward(self, input: Tensor) -> Tensor:
        return self._layer(input)

    def extra_repr(self) -> str:
        return self._layer.extra_repr()


class WeightedLayer(Layer):
    """`weight` and `bias` are None where the options leave them out."""

    weight: Parameter
    bias: Parameter

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in ("weight", "bias"):
            if name not in self._kinds:
                self.register_parameter(name, None)

    def reset_parameters(self) -> None:
        """Gives the cells the values of a new layer's."""
        self._tree.load_state_dict(dict(self._make(self._options).named_state()), False)
