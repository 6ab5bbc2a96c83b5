"""Mixed precision, under PyTorch's names."""

from collections.abc import Mapping
from typing import Any

from brim._autocast import autocast
from brim._core import Tensor, detail
from brim.optim._optimizer import Optimizer

__all__ = ["GradScaler", "autocast"]


class GradScaler:
    """Scales a loss up, so that its gradients do not vanish in float16, and skips the steps in which they overflow.

    `scaler.scale(loss).backward()`, `scaler.step(optimizer)` and `scaler.update()` can be part of a hybridized step.
    """

    def __init__(
        self,
        device: str | None = None,
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not isinstance(device, str | None):
            raise TypeError("GradScaler: its first argument is a device; give init_scale by name")
        self._enabled = enabled
        self._native = detail.grad_scaler(init_scale, growth_factor, backoff_factor, growth_interval, enabled)

    def scale(self, outputs: Tensor) -> Tensor:
        return detail.scale_loss(self._native, outputs)

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the gradients by the scale before `step` would, as for clipping."""
        detail.unscale(self._native, optimizer._parameters())

    def step(self, optimizer: Optimizer) -> None:
        detail.scaled_step(self._native, optimizer._parameters(), optimizer.step)

    def update(self) -> None:
        """Once after the steps of all optimizers."""
        detail.update_scale(self._native)

    def get_scale(self) -> float:
        return detail.get_scale(self._native)

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        return {name: value.item() for name, value in self._native.named_state()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._native.load_state_dict(state_dict, self._enabled)

    def __reduce__(self) -> tuple[Any, ...]:
        return GradScaler, (None, 1.0, 2.0, 0.5, 1, self._enabled), self.state_dict()

    __setstate__ = load_state_dict
