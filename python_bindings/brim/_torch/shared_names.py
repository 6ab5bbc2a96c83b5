"""Names that both libraries have. PyTorch's keywords select its meaning, as do arguments that NumPy would refuse."""

from __future__ import annotations

from typing import Any

from brim import _core as core
from brim._core import Tensor
from brim._dialect import Function, either, renamed
from brim._generated import functions as generated
from brim._results import TopK
from brim._torch import functions

_AXES = {"dim": "axis", "dims": "axis", "keepdim": "keepdims"}
# Where only the keywords differ.
_RENAMED = {
    "count_nonzero cumprod cumsum diff flip stack concat concatenate unique": _AXES,
    "roll": {"shifts": "shift", "dims": "axis"},
    "flatten": {"start_dim": "start_axis", "end_dim": "end_axis"},
    "diag tril triu": {"diagonal": "k"},
    "diagonal": {"dim1": "axis1", "dim2": "axis2"},
    "arange": {"end": "stop"},
    "linspace": {"end": "stop", "steps": "num"},
    "full": {"size": "shape"},
    "tensordot": {"dims": "axes"},
    "vecdot": {"dim": "axis"},
}


def _reduction(own: Function) -> Function:
    def reduce(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None, axis: Any = None) -> Tensor:
        _require_flag(keepdim)
        return own(input if dtype is None else input.astype(dtype), _one_of(dim, axis), keepdims=keepdim)

    return reduce


def _require_flag(value: Any) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"expected a bool, and got {value!r}")


def _one_of(dim: Any, axis: Any) -> Any:
    if dim is not None and axis is not None:
        raise TypeError("`dim` and `axis` are one argument; give either")
    return axis if dim is None else dim


def _at(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> TopK:
    """`indices` keeps the axis."""
    values = core.take_along_axis(x, indices, dim)
    return TopK(values, indices) if keepdim else TopK(core.squeeze(values, dim), core.squeeze(indices, dim))


def _extreme(own: Function, find: Function, of_two: Function) -> Function:
    def extreme(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        _require_flag(keepdim)
        if other is not None or isinstance(dim, Tensor):
            return of_two(input, dim if other is None else other)
        return (
            own(input, keepdims=keepdim) if dim is None else _at(input, find(input, dim, keepdims=True), dim, keepdim)
        )

    return extreme


def _spread(own: Function) -> Function:
    def spread(
        input: Any,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Any = None,
        axis: Any = None,
        keepdims: bool = False,
    ) -> Tensor:
        _require_flag(unbiased)
        axes, keeps, lost = _one_of(dim, axis), keepdim or keepdims, int(unbiased) if correction is None else correction
        if lost == int(lost):
            return own(input, axes, ddof=int(lost), keepdims=keeps)
        biased = core.var(input, axes, keepdims=keeps)
        count = core.tensor(input.numel(), "float64") / core.maximum(biased.numel(), 1)
        variance = biased * (count / core.maximum(count - lost, 0)).astype(biased.dtype)
        return variance if own is core.var else core.sqrt(variance)

    return spread


def _median(input: Tensor, dim: int, keepdim: bool = False) -> TopK:
    """The lower of two middle elements. NaN wins."""
    middle = (input.shape[dim] - 1) // 2
    place = functions.narrow(generated.argsort(input, dim), dim, middle, 1)
    is_nan = core.isnan(input)
    return _at(
        input,
        core.where(core.any(is_nan, dim, keepdims=True), core.argmax(is_nan, dim, keepdims=True), place),
        dim,
        keepdim,
    )


def _argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return generated.argsort(input, dim, descending=descending)


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> TopK:
    """The sorted `values`, and their `indices`."""
    return _at(input, _argsort(input, dim, descending), dim, True)


def _softmax(own: Function) -> Function:
    return lambda input, dim, dtype=None: own(input.to(dtype=dtype), dim)


def _squeeze(input: Tensor, *, dim: Any) -> Tensor:
    """An axis of another size stays."""
    return core.squeeze(
        input, [axis for axis in (dim if isinstance(dim, tuple | list) else [dim]) if input.shape[axis] == 1]
    )


def _of_sizes(own: Function) -> Function:
    def make(*sizes: Any, size: Any = None, **options: Any) -> Tensor:
        if size is None and len(sizes) < 2:
            raise TypeError("these are no sizes")
        return own(sizes if size is None else size, **options)

    return make


def _randint(high: int, size: Any, **options: Any) -> Tensor:
    return core.randint(0, high, size, **options)


def _searchsorted(sorted_sequence: Tensor, input: Any, *, right: bool, sorter: Any = None) -> Tensor:
    return generated.searchsorted(sorted_sequence, input, "right" if right else "left", sorter)


def _repeat(x: Tensor, *counts: Any) -> Tensor:
    return core.tile(x, counts[0] if len(counts) == 1 else counts)


def _is_tiling(x: Tensor, *args: Any) -> bool:
    """NumPy would take the second of two counts for an axis."""
    return len(args) == 2 and isinstance(args[1], int | core.Dim) and x.ndim <= 2 and bool(args[1] >= max(x.ndim, 1))


def _has_list_of_operands(equation: Any = None, *operands: Any) -> bool:
    return isinstance(equation, str) and "," in equation and _is_list_of_tensors(*operands)


def _meshgrid(tensors: Any, indexing: str = "ij") -> Any:
    return core.meshgrid(*tensors, indexing=indexing)


def _is_list_of_tensors(*args: Any) -> bool:
    return len(args) == 1 and isinstance(args[0], tuple | list) and all(isinstance(x, Tensor) for x in args[0])


def _has_other_tensor(*args: Any) -> bool:
    return len(args) == 2 and isinstance(args[1], Tensor) and args[1].ndim > 0


def install(brim: dict[str, Any]) -> None:
    def accept(name: str, theirs: Function, keywords: str = "", chooses: Any = None) -> None:
        brim[name] = either(brim[name], theirs, keywords.split(), chooses)
        if hasattr(Tensor, name):
            setattr(Tensor, name, either(getattr(Tensor, name), theirs, keywords.split(), chooses))

    for names, keywords in _RENAMED.items():
        for name in names.split():
            brim[name] = renamed(brim[name], **keywords)
            if hasattr(Tensor, name):
                setattr(Tensor, name, renamed(getattr(Tensor, name), **keywords))
    for name in ("sum", "prod", "mean", "any", "all", "amax", "amin", "logsumexp", "argmax", "argmin"):
        accept(name, _reduction(getattr(core, name)), "dim keepdim")
    accept("max", _extreme(core.max, core.argmax, core.maximum), "dim keepdim other", _has_other_tensor)
    accept("min", _extreme(core.min, core.argmin, core.minimum), "dim keepdim other", _has_other_tensor)
    for name in ("var", "std"):
        accept(name, _spread(getattr(core, name)), "dim keepdim unbiased correction")
    for name in ("softmax", "log_softmax"):
        accept(name, _softmax(getattr(core, name)), "dim dtype")
    for name in ("zeros", "ones", "empty", "rand", "randn"):
        accept(name, _of_sizes(getattr(core, name)), "size")
    accept("median", _median, "dim keepdim")
    accept("sort", sort, "dim")
    accept("argsort", _argsort, "dim")
    accept("squeeze", _squeeze, "dim")
    accept("split", functions.split, "dim split_size_or_sections")
    accept("add", functions.add, "alpha")
    accept("scatter_add", functions.scatter_add, "dim index src")
    accept("searchsorted", _searchsorted, "right")
    accept("einsum", lambda equation, operands: core.einsum(equation, *operands), "", _has_list_of_operands)
    accept("randint", _randint)
    accept("meshgrid", _meshgrid, "", _is_list_of_tensors)
    accept("transpose", lambda input, dim0, dim1: core.swapaxes(input, dim0, dim1), "dim0 dim1")
    accept("nonzero", lambda input, *, as_tuple: (core.nonzero if as_tuple else core.argwhere)(input), "as_tuple")
    Tensor.repeat = either(Tensor.repeat, _repeat, (), _is_tiling)  # type: ignore[method-assign]
