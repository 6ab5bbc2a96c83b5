"""PyTorch's view of a C++ schedule."""

from collections.abc import Mapping
from typing import Any, ClassVar

from brim._core import detail, tensor
from brim.optim._optimizer import Optimizer as Optimizer


class LRScheduler:
    """Changes the rate of each of an optimizer's groups at each `step`, which can be part of a hybridized function."""

    _entry: ClassVar[detail.Entry]

    def _construct(self, optimizer: Optimizer, **options: Any) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an optimizer, and got {type(optimizer).__name__}")
        self.optimizer = optimizer
        if "milestones" in options:
            options["milestones"] = sorted(options["milestones"])  # as `load_state_dict` compares them
        self._options = options
        self._native: detail.LRScheduler = self._entry(optimizer._native, *options.values())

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
        self._construct(self.optimizer, **self._options)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate  # a milestone of 0 has had its turn
        self.load_state_dict(state["_native"])
