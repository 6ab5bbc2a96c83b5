"""PyTorch's view of a C++ schedule."""

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

from brim import _watch
from brim._core import detail, tensor
from brim.optim._optimizer import Optimizer

__all__ = ["Factor", "LRScheduler", "Optimizer"]

Factor: TypeAlias = Callable[[Any], Any]


def _call_weakly(schedule: "weakref.ref[Any]", method: str, *args: Any) -> Any:
    """What C++ holds of a schedule. The garbage collector could not see a strong reference from there."""
    return getattr(schedule(), method)(*args)


class LRScheduler:
    """Changes the rate of each of an optimizer's groups at each `step`, which can be part of a hybridized function.

    To derive from it, write `get_lr` with `last_epoch` and `base_lrs`, and set your attributes before `__init__`.
    """

    _entry: ClassVar[detail.Entry]
    _native: detail.LRScheduler
    _epoch: int | None = None  # while `get_lr` runs

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        LRScheduler._construct(self, optimizer, last_epoch)

    def _construct(self, optimizer: Optimizer, last_epoch: int = -1, **options: Any) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an optimizer, and got {type(optimizer).__name__}")
        if last_epoch != -1:
            raise ValueError(f"{type(self).__name__}: last_epoch must be -1; to resume, use load_state_dict")
        self.optimizer = optimizer
        if "milestones" in options and "schedulers" not in options:
            options["milestones"] = sorted(options["milestones"])  # as `load_state_dict` compares them
        self._options = dict(options)
        call = functools.partial(_call_weakly, weakref.ref(self))
        if not hasattr(self, "_entry"):
            self._native = detail.LRScheduler.calling(optimizer._native, functools.partial(call, "_rate"))
            return self._native.start()
        if "lr_lambda" in options:
            given = options["lr_lambda"]
            self.lr_lambdas = [given] if callable(given) else list(given)
            options["lr_lambda"] = [functools.partial(call, "_factor", i) for i in range(len(self.lr_lambdas))]
        self._native = self._entry(optimizer._native, *options.values())

    def _factor(self, index: int, epoch: Any) -> Any:
        _watch.note_contents(self.lr_lambdas, "lr_lambda")
        return self.lr_lambdas[index](epoch)

    def _rate(self, group: int, before: float, epoch: int) -> float:
        # In a SequentialLR, these two are not the optimizer's and this schedule's own.
        self.optimizer.param_groups[group]["lr"], self._epoch = before, epoch
        try:
            return float(self.get_lr()[group])
        finally:
            del self._epoch

    def get_lr(self) -> list[float]:
        """Override this: the rate of each group after `last_epoch` steps."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr")

    def step(self, metrics: Any = None, *, epoch: Any = None) -> None:
        """`ReduceLROnPlateau` needs a metric, and `CosineAnnealingWarmRestarts` may be given the epoch."""
        self._native.step(epoch if metrics is None else metrics)

    def get_last_lr(self) -> list[float]:
        """The present rate of each group."""
        return [group["lr"] for group in self.optimizer.param_groups]

    @property
    def last_epoch(self) -> int:
        """The number of steps so far."""
        return int(self._native.state_dict()["last_epoch"]) if self._epoch is None else self._epoch

    @property
    def base_lrs(self) -> list[float]:
        """The rate of each group before any schedule."""
        flat = self._native.state_dict()
        return [flat[f"base_lrs.{group}"].item() for group in range(len(self.optimizer.param_groups))]

    def _plain_options(self) -> dict[str, Any]:
        return {name: x for name, x in self._options.items() if name not in ("lr_lambda", "schedulers")}

    def _own_attributes(self) -> dict[str, Any]:
        """Those of a derived class."""
        found = {} if hasattr(self, "_entry") else vars(self)
        return {
            name: x for name, x in found.items() if name not in ("optimizer", "_native", "_options") and not callable(x)
        }

    def state_dict(self) -> dict[str, Any]:
        """The options, the position and the first rates. The present rates belong to the optimizer's state."""
        numbers = {name: x.item() for name, x in self._native.state_dict().items() if "." not in name}
        numbers = {name: int(x) if name != "best" and x.is_integer() else x for name, x in numbers.items()}
        return self._plain_options() | self._own_attributes() | numbers | {"base_lrs": self.base_lrs}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes Brim's or PyTorch's `state_dict` of a schedule that was made with the same options."""
        for name, value in self._plain_options().items():
            saved = state_dict.get(name, value)
            if (
                saved is not None
                and value is not None
                and (sorted(saved.elements()) if hasattr(saved, "elements") else saved) != value
            ):
                raise ValueError(f"load_state_dict: the state has {name} {saved}, and this schedule {value}")
        flat = {name: state_dict[name] for name in self._native.state_dict() if "." not in name}
        flat |= {f"base_lrs.{group}": rate for group, rate in enumerate(state_dict.get("base_lrs", self.base_lrs))}
        self._native.load_state_dict({name: tensor(value, "float64") for name, value in flat.items()})
        vars(self).update({name: state_dict[name] for name in self._own_attributes() if name in state_dict})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        rates = self.get_last_lr()
        self._construct(self.optimizer, **self._options)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate  # the first step has had its turn
        self.load_state_dict(state["_native"])
