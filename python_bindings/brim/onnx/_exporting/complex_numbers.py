"""ONNX has no arithmetic on complex numbers, so each such value becomes two real ones."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import brim
from brim import Tensor
from brim.onnx._exporting.calls import Call
from brim.onnx._exporting.program import invoke
from brim.onnx._exporting.sizes import larger


class Parts(NamedTuple):
    real: Tensor
    imag: Tensor


# These apply to each part by itself. The number is the position of an input that is no such number.
_LINEAR = dict.fromkeys(
    """add broadcast_to concatenate cumsum detach negative pad pad_gradient reshape slice subtract sum sum_to to_device
    transpose update_slice""".split(),  # noqa: SIM905
    -1,
) | {"where": 0, "take_along_axis": 1, "scatter_add": 1, "put_slices": 1, "embedding": 1}


def _parts(x: Any) -> Parts:
    return x if isinstance(x, Parts) else Parts(x, brim.zeros_like(x))


def _linear(call: Call) -> Parts:
    def part(i: int) -> Tensor:
        inputs = [x if n == _LINEAR[call.op] else _parts(x)[i] for n, x in enumerate(call.inputs)]
        constants = {key: [(x.real, x.imag)[i] for x in call[key]] for key in {"constant_values"} & {*call.attributes}}
        return call.again(inputs, **constants)[0]

    return Parts(part(0), part(1))


def _product(a: Any, b: Any, times: Callable[[Tensor, Tensor], Tensor] = brim.multiply) -> Parts:
    if not isinstance(a, Parts) or not isinstance(b, Parts):
        return Parts(*(times(x, b) for x in a)) if isinstance(a, Parts) else Parts(*(times(a, y) for y in b))
    return Parts(times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real))


def _quotient(a: Any, b: Any) -> Parts:
    if not isinstance(b, Parts):
        return Parts(a.real / b, a.imag / b)
    size = b.real.square() + b.imag.square()
    return _product(a, Parts(b.real / size, -b.imag / size))


def _fourier(call: Call) -> Any:
    """Each kind is the whole forward transform. With the parts swapped on both sides, that is the inverse."""
    kind, length = call["kind"], call["length"]
    real, imag = (brim.moveaxis(x, call["axis"], -1) for x in _parts(call.inputs[0]))
    if kind == "real_inverse":
        steps = brim.arange(length)
        nearest = brim.minimum(steps, length - steps)
        real, imag = real.take(nearest, -1), imag.take(nearest, -1) * brim.sign(length - 2 * steps) * brim.sign(steps)
    is_inverse = kind.endswith("inverse")
    pairs = brim.stack([imag, real] if is_inverse else [real, imag], -1)
    if pairs.dtype != brim.float64:
        pairs = pairs.astype(brim.float32)
    lines = pairs.reshape(math.prod(pairs.shape[:-2]), length, 2)
    count = brim.tensor(larger(length, 1)).astype(pairs.dtype)
    found = invoke("fft_of_pairs", [lines], {})[0].reshape(pairs.shape)
    found = found if call["divisor"] == "none" else found / (count.sqrt() if call["divisor"] == "root" else count)
    kept = found[..., : length // 2 + 1, :] if kind == "real_forward" else found
    result = Parts(*(brim.moveaxis(kept[..., i], -1, call["axis"]) for i in ((1, 0) if is_inverse else (0, 1))))
    return result.real if kind == "real_inverse" else result


def _filled(call: Call) -> Parts:
    shape = call["shape"] if call.op == "full" else _parts(call.inputs[0]).real.shape
    return Parts(
        *(brim.full(shape, x, brim.finfo(call.dtypes[0]).dtype) for x in (call["value"].real, call["value"].imag))
    )


def _converted(call: Call) -> Any:
    x = _parts(call.inputs[0])
    return x if call.dtypes[0].is_complex else (x.real != 0) | (x.imag != 0) if call.dtypes[0] == brim.bool else x.real


def _of_inputs(function: Callable[..., Any]) -> Callable[[Call], Any]:
    return lambda call: function(*call.inputs)


# Each gives the one result. Among the inputs, a complex one is `Parts`.
COMPLEX_RULES: dict[str, Callable[[Call], Any]] = dict.fromkeys(_LINEAR, _linear) | {
    "abs": _of_inputs(lambda x: brim.hypot(*x)),
    "astype": _converted,
    "conj": _of_inputs(lambda x: Parts(x.real, -x.imag)),
    "divide": _of_inputs(_quotient),
    "exp": _of_inputs(lambda x: Parts(x.real.exp() * x.imag.cos(), x.real.exp() * x.imag.sin())),
    "fft": _fourier,
    "full": _filled,
    "full_like": _filled,
    "imag": _of_inputs(lambda x: x.imag),
    "matmul": _of_inputs(lambda a, b: _product(a, b, brim.matmul)),
    "multiply": _of_inputs(_product),
    "size": lambda call: call.again([_parts(call.inputs[0]).real])[0],
}
