"""The bases of the built-in layers. Each layer is a C++ one, and the build writes its class from the catalog."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

from brim._core import Tensor, detail, stack, tensor
from brim.nn._cells import Buffer, Parameter
from brim.nn._module import Module

if TYPE_CHECKING:
    from brim._types import DTypeLike, TensorLike

__all__ = [
    "AttentionLayer",
    "Layer",
    "Loss",
    "RecurrentCell",
    "RecurrentLayer",
    "RunningNorm",
    "TableLayer",
    "UnpoolLayer",
    "WeightedLayer",
    "WeightedLoss",
    "as_tuple",
]


def as_tuple(sizes: Any, length: int) -> Any:
    return (sizes,) * length if type(sizes) is int else tuple(sizes) if isinstance(sizes, list) else sizes


class Layer(Module):
    """Its options are attributes. Setting one makes the C++ layer again, around the same cells."""

    _entry: ClassVar[detail.Entry]
    _cells: ClassVar[dict[str, type]] = {}  # those that it may have; one that its options leave out is None
    _layer: detail.Native
    _options: dict[str, Any]

    def _construct(self, *, device: str | None = None, dtype: DTypeLike | None = None, **options: Any) -> None:
        super().__init__()
        if self._entry.defaults.get("stride", 1) is None and options["stride"] is None:
            options["stride"] = options["kernel_size"]  # a pool's default, as PyTorch shows it
        layer = self._make(options)
        self._adopt(layer)
        self._use(layer, options | {name: None for name in ("weight", "pos_weight") if name in options})  # buffers now
        for name, kind in self._cells.items():
            if name not in self._kinds:
                self._register(name, kind, None)
        vars(self).update({name: value for name, value in options.items() if name not in self._cells})
        self.to(device=device, dtype=dtype)

    def _make(self, options: dict[str, Any]) -> detail.Native:
        return self._entry(*(options[name] for name in self._entry.names))

    def _use(self, layer: detail.Native, options: dict[str, Any]) -> None:
        layer.share_state(self._tree)
        vars(self).update(_layer=layer, _options=options)

    def _remake(self, options: dict[str, Any]) -> None:
        self._use(detail.without_effect(lambda: self._make(options)), options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._cells and name in vars(self).get("_options", ()):
            if self._options[name] is not value:
                self._remake(self._options | {name: value})
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A pickle may be older than an option, or keep its options as attributes alone.
        attributes = {name: state[name] for name in self._entry.names if name in state and name not in self._cells}
        options = self._entry.defaults | attributes | state.get("_options", {})
        self._remake(options)
        vars(self).update({name: value for name, value in options.items() if name not in self._cells})

    def forward(self, input: Tensor) -> Any:
        return self._layer(input)

    def extra_repr(self) -> str:
        return self._layer.extra_repr()


class WeightedLayer(Layer):
    _cells: ClassVar[dict[str, type]] = {"weight": Parameter, "bias": Parameter}
    weight: Parameter
    bias: Parameter

    def reset_parameters(self) -> None:
        """Gives the cells the values of a new layer's."""
        self._tree.load_state_dict(dict(self._make(self._options).named_state()), False)


class RunningNorm(WeightedLayer):
    _cells = WeightedLayer._cells | dict.fromkeys(("running_mean", "running_var", "num_batches_tracked"), Buffer)
    running_mean: Buffer
    running_var: Buffer
    num_batches_tracked: Buffer

    def reset_running_stats(self) -> None:
        self._tree.load_state_dict(dict(self._make(self._options).named_buffers()), False)


class TableLayer(WeightedLayer):
    @classmethod
    def from_pretrained(cls, embeddings: TensorLike, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A layer with these rows, which are trained only if not `freeze`."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ValueError(f"Embedding: the embeddings must be a matrix, but have shape {weight.shape}")
        layer = cls(*weight.shape, padding_idx)  # type: ignore[call-arg]
        layer.weight = weight
        return layer


class Loss(Layer):
    def forward(self, input: Tensor, target: Tensor, *more: TensorLike) -> Tensor:  # type: ignore[override]
        return self._layer.call_many([input, target, *more])[0]


class WeightedLoss(Loss):
    _cells: ClassVar[dict[str, type]] = {"weight": Buffer, "pos_weight": Buffer}
    weight: Buffer | None


class UnpoolLayer(Layer):
    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:  # type: ignore[override]
        sizes = [] if output_size is None else [stack([tensor(size) for size in output_size])]
        return self._layer.call_many([input, indices, *sizes])[0]


def _listed(states: Any) -> list[Any]:
    return [] if states is None else [*states] if isinstance(states, tuple | list) else [states]


class RecurrentCell(Layer):
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next h, or for an LSTM the next (h, c)."""
        states = self._layer.call_many([input, *_listed(hx)])
        return states[0] if len(states) == 1 else tuple(states)


class RecurrentLayer(Layer):
    def forward(self, input: Tensor, hx: Any = None, lengths: TensorLike | None = None) -> tuple[Tensor, Any]:
        """The outputs, and the last h or (h, c). Past its own length, a sample keeps its state and gives zeros."""
        limits = [] if lengths is None else [lengths if isinstance(lengths, Tensor) else tensor(lengths)]
        if limits and "int" not in limits[0].dtype.name:
            raise TypeError(f"{type(self).__name__}: lengths must be integers, not {limits[0].dtype.name}")
        output, *states = self._layer.call_many([input, *_listed(hx), *limits])
        return output, states[0] if len(states) == 1 else tuple(states)

    def flatten_parameters(self) -> None:
        """Does nothing: a graph packs the weights by itself."""


class AttentionLayer(Layer):
    _cells = dict.fromkeys(("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight"), Parameter)
    _cells |= {"in_proj_bias": Parameter, "bias": Parameter}  # so that the option is no attribute
    in_proj_weight: Parameter
    in_proj_bias: Parameter
    out_proj: WeightedLayer

    def _construct(self, **options: Any) -> None:
        from brim.nn import Linear

        super()._construct(**options)
        # A child that comes from C++ has its cells, but cannot be called.
        size, state = options["embed_dim"], self.out_proj.state_dict()
        self.out_proj = Linear(size, size, options["bias"], options["device"], options["dtype"])
        self.out_proj.load_state_dict(state)

    def forward(  # type: ignore[override]
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        """The output, and the weights or None. Without them it is faster. A bool mask is true where not to look."""
        output, weights = self._layer.attend(
            query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        )
        return output, weights
