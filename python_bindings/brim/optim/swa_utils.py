"""Averages of weights, where PyTorch keeps them."""

import copy
from typing import Any

from brim._core import detail, zeros
from brim.nn import Buffer, Module


def get_ema_multi_avg_fn(decay: float = 0.999) -> float:
    """PyTorch's way to give `AveragedModel` a decay."""
    return decay


class AveragedModel(Module):
    """A copy of a model, `module`, that holds an average of its weights.

    With `decay` it is an exponential moving one, and otherwise all updates count alike. Floating buffers are averaged
    with `use_buffers`, and otherwise copied.
    """

    def __init__(
        self,
        model: Module,
        device: str | None = None,
        *,
        decay: float | None = None,
        multi_avg_fn: float | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if callable(multi_avg_fn):
            raise TypeError("AveragedModel: it takes no function of your own; give it a decay")
        self.n_averaged = Buffer(zeros((), "int64"))
        self.module = copy.deepcopy(model).to(device=device)
        self.decay, self.use_buffers = multi_avg_fn if decay is None else decay, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """The first call copies the weights. It can be part of a hybridized step."""
        detail.update_average(self.module._tree, model._tree, self.n_averaged, self.decay, self.use_buffers)
