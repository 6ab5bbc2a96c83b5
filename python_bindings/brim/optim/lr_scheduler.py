"""Learning-rate schedules. Each new rate follows from the one before, so several can act on one optimizer."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from brim._core import detail, tensor
from brim.optim._optimizer import Optimizer

__all__ = ["CosineAnnealingLR", "ExponentialLR", "LRScheduler", "MultiStepLR", "StepLR"]


class LRScheduler:
    """Changes the rate of each of an optimizer's groups at each `step`, which can be part of a hybridized function."""

    _kind: ClassVar[Callable[..., detail.LRScheduler]]

    def __init__(self, optimizer: Optimizer, **options: Any) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an optimizer, and got {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._options = options
        self._native = type(self)._kind(optimizer._native, *options.values())

    def step(self) -> None:
        self._native.step()

    def get_last_lr(self) -> list[float]:
        """The present rate of each group."""
        return [group["lr"] for group in self.optimizer.param_groups]

    @property
    def last_epoch(self) -> int:
        """The number of steps so far."""
        return self.state_dict()["last_epoch"]

    @property
    def base_lrs(self) -> list[float]:
        return self.state_dict()["base_lrs"]

    def state_dict(self) -> dict[str, Any]:
        """The options, the position and the first rates. The present rates belong to the optimizer's state."""
        flat = self._native.state_dict()
        base_lrs = [flat[f"base_lrs.{group}"].item() for group in range(len(flat) - 1)]
        return self._options | {"last_epoch": int(flat["last_epoch"]), "base_lrs": base_lrs}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes Brim's or PyTorch's `state_dict` of a schedule that was made with the same options."""
        for name, value in self._options.items():
            saved = state_dict.get(name, value)
            if (sorted(saved.elements()) if hasattr(saved, "elements") else saved) != value:
                raise ValueError(f"load_state_dict: the state has {name} {saved}, and this schedule {value}")
        flat = {f"base_lrs.{group}": rate for group, rate in enumerate(state_dict["base_lrs"])}
        flat["last_epoch"] = state_dict["last_epoch"]
        self._native.load_state_dict({name: tensor(value, "float64") for name, value in flat.items()})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        rates = self.get_last_lr()
        LRScheduler.__init__(self, self.optimizer, **self._options)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate  # a milestone of 0 has had its turn
        self.load_state_dict(state["_native"])


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    _kind = detail.StepLR

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(optimizer, step_size=step_size, gamma=gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the steps `milestones`, and at once for a milestone of 0."""

    _kind = detail.MultiStepLR

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        super().__init__(optimizer, milestones=sorted(milestones), gamma=gamma)


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    _kind = detail.ExponentialLR

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, gamma=gamma)


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` steps, and then raises it again."""

    _kind = detail.CosineAnnealingLR

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        super().__init__(optimizer, T_max=T_max, eta_min=eta_min)
