"""What NumPy's operators and ufuncs do when they meet a tensor."""

from typing import Any

from brim._core import Tensor, is_grad_enabled

# The tensor's method for `array + tensor` and the like.
_REFLECTED = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "power": "__rpow__",
    "matmul": "__rmatmul__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "bitwise_xor": "__rxor__",
    "left_shift": "__rlshift__",
    "right_shift": "__rrshift__",
    "equal": "__eq__",
    "not_equal": "__ne__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
}


def _as_array(value: Any) -> Any:
    return value.__array__() if isinstance(value, Tensor) else value


def apply_ufunc(ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    """`array + tensor` is a tensor, and `array += tensor` changes the array."""
    if method == "__call__" and not options and ufunc.__name__ in _REFLECTED and not isinstance(inputs[0], Tensor):
        return getattr(inputs[1], _REFLECTED[ufunc.__name__])(inputs[0])
    if any(isinstance(x, Tensor) for x in (*options.get("out", ()), inputs[0] if method == "at" else None)):
        raise TypeError(f"NumPy's {ufunc.__name__} cannot write to a tensor; write x[...] = result")
    if "out" in options and is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in inputs):
        raise ValueError(
            "an array cannot hold a gradient; write `a = a + tensor` to keep it, or `a += tensor.detach()`"
        )
    return getattr(ufunc, method)(*map(_as_array, inputs), **{key: _as_array(x) for key, x in options.items()})
