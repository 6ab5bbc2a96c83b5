"""What the tests of pad share: seeded inputs, and the three ways to run a function."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import brim
from brim import nn

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
INEXACT = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *INEXACT]
STATISTICS = ["maximum", "minimum", "mean", "median"]
MODES = ["constant", "edge", "reflect", "symmetric", "wrap", *STATISTICS, "linear_ramp", "empty"]


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def pick(rng, items):
    return items[rng.integers(len(items))]


def sample(rng, shape, dtype):
    if dtype == "bool" or dtype in INTEGERS:
        return np.asarray(rng.integers(-99 if dtype[0] == "i" else 0, 2 if dtype == "bool" else 100, shape), dtype)
    real, imaginary = rng.uniform(-4, 4, (2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real).astype(numpy_dtype(dtype))


def with_random_strides(rng, array):
    """The same values, with the axes in any order in memory, and some reversed or spaced out."""
    if array.ndim == 0 or rng.random() < 0.3:
        return brim.tensor(array)
    order = rng.permutation(array.ndim)
    steps = tuple(slice(None, None, pick(rng, [1, 1, -1, 2, -3] if i < 3 else [1, -1])) for i in range(array.ndim))
    memory = np.ones([array.shape[axis] * abs(step.step) for axis, step in zip(order, steps, strict=True)], array.dtype)
    memory[steps] = array.transpose(order)
    return brim.transpose(brim.tensor(memory)[steps], np.argsort(order).tolist())


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(function, *examples):
    with tempfile.TemporaryDirectory() as folder:
        Wrapped(function).export(Path(folder) / "pad.brim", *examples)
        return brim.load(Path(folder) / "pad.brim")


def every_way(function, *examples):
    """The function itself, hybridized, and exported and loaded."""
    return {"eager": function, "hybridized": brim.hybridize(function), "loaded": exported(function, *examples)}


def with_gradient(function):
    """From an input and an incoming gradient to the result and the input's gradient, so that a file holds both."""

    def both(x, incoming, *others):
        with brim.enable_grad():
            x = x.detach().requires_grad_()
            y = function(x, *others)
            return y.detach(), brim.grad([y], [x], [incoming])[0]

    return both


def assert_same(actual, expected, note=""):
    actual = actual.numpy()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), note
    if expected.dtype == ml_dtypes.bfloat16:  # in which NumPy sees no NaN
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected, err_msg=str(note))
