"""The methods that only PyTorch's tensors have, and messages for what Brim spells otherwise."""

from __future__ import annotations

import functools
import opcode
import sys
from typing import Any, NoReturn

from brim import _core as core
from brim._core import Tensor, detail
from brim._dialect import Function, either
from brim._generated import functions as generated
from brim._torch import functions, shared_names

# Each is the function of its name. Those of the first list have a form in place too, such as `add_`.
_ALSO_IN_PLACE = """abs acos acosh add addcdiv addcmul addmm asin asinh atan atan2 atanh baddbmm bitwise_and bitwise_not
    bitwise_or bitwise_xor ceil clamp clamp_max clamp_min clip copysign cos cosh cumprod cumsum div divide erf exp exp2
    expm1 floor floor_divide lerp log log10 log1p log2 logical_and logical_not logical_or logical_xor masked_fill mul
    multiply nan_to_num neg pow reciprocal relu remainder round rsqrt scatter sigmoid sign sin sinh sqrt square sub
    subtract tan tanh tril triu trunc"""
_OTHERS = """allclose amax amin angle argsort argwhere bincount bmm broadcast_to chunk count_nonzero diag diff eq flip
    gather ge gt index_select is_floating_point isclose isfinite isinf isnan le logsumexp lt masked_select maximum
    median minimum mm moveaxis movedim multinomial narrow ne norm repeat_interleave roll signbit take_along_dim unbind
    unflatten unique unsqueeze bernoulli"""
_DTYPES = {"bool": "bool", "byte": "uint8", "char": "int8", "short": "int16", "int": "int32", "long": "int64"}
_DTYPES |= {"half": "float16", "bfloat16": "bfloat16", "float": "float32", "double": "float64", "cfloat": "complex64"}

# What PyTorch has and Brim does not, and what to write.
_INSTEAD = {
    "Function": "brim.custom_function(name, forward, gradient)",
    "cdist": "brim.linalg.norm(a[..., None, :] - b[..., None, :, :], axis=-1)",
    "diag_embed": "brim.where(brim.eye(n, dtype=bool), x[..., None], 0)",
    "std_mean var_mean": "x.std(dim=...) or x.var(dim=...), and x.mean(dim=...)",
    "backends channels_last contiguous_format memory_format as_strided stride storage": "nothing: Brim chooses layouts",
    "compile jit fx export": "brim.hybridize(function), net.hybridize() and net.export(path, example)",
    "func functional": "brim.grad, brim.vmap and brim.jvp",
    "save": "brim.save_tensors, brim.save_checkpoint or net.export",
    "Generator seed": "brim.manual_seed",
    "set_default_dtype set_default_device": "dtype= and device=, or net.to(...)",
    "cholesky det inverse logdet qr slogdet svd": "the function in brim.linalg",
    "grad_fn": "requires_grad and is_leaf",
    "index_add index_add_": "brim.scatter_add",
    "index_copy index_copy_ index_fill index_fill_ index_put index_put_ masked_scatter": "x[index] = value",
    "detach_ resize_ squeeze_ t_ transpose_ unsqueeze_": "x = x.name(...), since a change in place keeps the shape",
    "new": "x.new_zeros(shape) or x.new_tensor(data)",
}


def refuse(owner: str, name: str) -> NoReturn:
    advice = next((text for names, text in _INSTEAD.items() if name in names.split()), None)
    hint = f"; write {advice.replace('.name(', f'.{name[:-1]}(')}" if advice else ""
    raise AttributeError(f"{owner} has no attribute '{name}'{hint}")


class _Count(int):
    """NumPy's `x.size`, which can also be called as PyTorch's."""

    call: Function

    def __call__(self, dim: int | None = None) -> Any:
        return self.call(dim)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _size(x: Tensor) -> Any:
    shape, count = x.shape, x.numel()

    def call(dim: int | None = None) -> Any:
        return shape if dim is None else shape[dim]

    if not isinstance(count, int):
        return detail.callable_size(count, call)
    size = _Count(count)
    size.call = call
    return size


def _listed(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes


def _expand(x: Tensor, *sizes: Any) -> Tensor:
    wanted = _listed(sizes)
    keeps = [type(size) is int and size == -1 for size in wanted]
    return core.broadcast_to(x, [x.shape[i - len(wanted)] if keeps[i] else size for i, size in enumerate(wanted)])


def _new_full(
    x: Tensor, size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    return core.full(size, fill_value, dtype or x.dtype, device=device or x.device, **options)


def _new_filled(value: int) -> Function:
    return lambda x, *sizes, size=None, **options: _new_full(
        x, _listed(sizes) if size is None else size, value, **options
    )


def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    starts = core.arange(0, x.shape[dimension] - size + 1, step, device=x.device)
    windows = core.take(x, starts[:, None] + core.arange(size, device=x.device), dimension)
    return core.moveaxis(windows, dimension % x.ndim + 1, -1)


def _copied(x: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    return core.full(x.shape, src, x.dtype, device=x.device)


def _drawn(draw: Function, x: Tensor) -> Tensor:
    return draw(x.shape, dtype=x.dtype if x.dtype.itemsize > 2 and x.dtype.is_floating_point else None, device=x.device)


_METHODS: dict[str, Function] = {
    "dim": lambda x: x.ndim,
    "ndimension": lambda x: x.ndim,
    "nelement": lambda x: x.numel(),
    "element_size": lambda x: x.itemsize,
    "is_complex": lambda x: x.dtype.is_complex,
    "is_contiguous": lambda x: True,
    "view": lambda x, *shape: core.reshape(x, _listed(shape)),
    "view_as": lambda x, other: core.reshape(x, other.shape),
    "reshape_as": lambda x, other: core.reshape(x, other.shape),
    "permute": lambda x, *order, dims=None: core.transpose(x, _listed(order) if dims is None else dims),
    "t": lambda x: x.T,
    "expand": _expand,
    "expand_as": lambda x, other: core.broadcast_to(x, other.shape),
    "tile": lambda x, *counts: core.tile(x, _listed(counts)),
    "split": lambda x, split_size, dim=0: functions.split(x, split_size, dim),
    "sort": shared_names.sort,
    "unfold": _unfold,
    "scatter_add": functions.scatter_add,
    "where": lambda x, condition, other: core.where(condition, x, other),
    "equal": lambda x, other: core.array_equal(x, other),
    "type": lambda x, dtype, non_blocking=False: x.astype(dtype),
    "type_as": lambda x, other: x.to(other),
    "new_full": _new_full,
    "new_zeros": _new_filled(0),
    "new_empty": _new_filled(0),
    "new_ones": _new_filled(1),
    "new_tensor": lambda x, data, *, dtype=None, device=None: core.tensor(data, dtype or x.dtype, device or x.device),
    "pin_memory": lambda x: x,
}
_IN_PLACE: dict[str, Function] = {
    "copy_": _copied,
    "fill_": lambda x, value: _copied(x, value),
    "zero_": core.zeros_like,
    "scatter_add_": functions.scatter_add,
    "normal_": lambda x, mean=0.0, std=1.0: _drawn(core.randn, x) * std + mean,
    "uniform_": lambda x, a=0.0, b=1.0: core.rand_like(x) * (b - a) + a,
    "bernoulli_": lambda x, p=0.5: generated.bernoulli(core.full(x.shape, p, "float32", device=x.device)).astype(
        x.dtype
    ),
}


def _is_statement() -> bool:
    """Whether the code that is calling a method drops its result. Zeros between instructions are their caches."""
    caller = sys._getframe(1)
    return caller.f_code.co_code[caller.f_lasti + 2 :: 2].lstrip(b"\0")[:1] == bytes([opcode.opmap["POP_TOP"]])


def _as_method(function: Function) -> Function:
    @functools.wraps(function, ("__doc__",), ())
    def method(x: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return function(x, *args, **kwargs)

    return method


def _without(own: Function, keyword: str) -> Function:
    return either(
        own, lambda *args, **kwargs: own(*args, **{k: v for k, v in kwargs.items() if k != keyword}), [keyword]
    )


def install(brim: dict[str, Any]) -> None:
    methods = {
        name: _as_method(brim[name]) for name in f"{_ALSO_IN_PLACE} {_OTHERS}".split() if not hasattr(Tensor, name)
    }
    methods |= {name: _as_method(functools.partial(Tensor.astype, dtype=dtype)) for name, dtype in _DTYPES.items()}
    # Copies between devices are always in order.
    methods |= {name: _without(getattr(Tensor, name), "non_blocking") for name in ("to", "cuda")}
    backward, device = Tensor.backward, vars(Tensor)["device"].fget
    methods["backward"] = either(
        backward, lambda x, gradient, **options: backward(x, gradient, **options), ["gradient"]
    )
    methods["__getattr__"] = lambda x, name: refuse(f"'{type(x).__name__}' object", name)
    properties = {
        "size": property(_size, doc="The number of elements, as in NumPy. Called, it gives sizes, as in PyTorch."),
        "device": property(lambda x: functions.device(device(x)), doc='"cpu" or "cuda".'),
        "is_cuda": property(lambda x: device(x) == "cuda"),
        "mH": property(lambda x: x.mT.conj(), doc="The conjugate, with the last two axes swapped."),
    }
    for name, member in (methods | _METHODS | properties).items():
        setattr(Tensor, name, member)
    for name, function in ({f"{name}_": brim[name] for name in _ALSO_IN_PLACE.split()} | _IN_PLACE).items():
        detail.add_in_place_method(name, function, _is_statement)
