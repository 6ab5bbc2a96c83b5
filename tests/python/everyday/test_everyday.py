"""Each everyday call against PyTorch's: values and gradients, eager, hybridized, from a file and in ONNX Runtime."""

import math

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from everyday_cases import CASES, N

import brim

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXTREMES = [0.0, 1e-30, -1e-30, 700.0, -700.0, 1e30, -1e30]


def function_of(case, t):
    """It gives real tensors, as a tuple."""
    nms = brim.nms if t is brim else torchvision.ops.nms
    names = {"t": t, "nn": t.nn, "F": t.nn.functional, "nms": nms, "inf": math.inf}
    call = eval(f"lambda {', '.join('xyz'[: len(case.shapes)])}: {case.source}", names)

    def function(*inputs):
        result = call(*inputs)
        results = result if isinstance(result, tuple | list) else [result]
        return tuple(t.stack([x.real, x.imag], -1) if x.is_complex() else x for x in results)

    return function


def inputs_of(case, batch, special=(), dtype=np.float64):
    rng = np.random.default_rng(batch)
    arrays = [rng.standard_normal([batch if size == N else size for size in shape]) for shape in case.shapes]
    for array in arrays if special else ():
        array.flat[rng.permutation(array.size)[: len(special)]] = special[: array.size]
    return [array.astype(dtype) for array in arrays]


def run(t, function, arrays, with_gradients=True):
    inputs = [t.tensor(array, requires_grad=with_gradients) for array in arrays]
    outputs = function(*inputs)
    rng = np.random.default_rng(0)
    terms = [(y * t.tensor(rng.standard_normal(tuple(y.shape)))).sum() for y in outputs if y.requires_grad]
    if terms:
        sum(terms).backward()
    gradients = [t.zeros_like(x) if x.grad is None else x.grad for x in inputs]
    return [x.detach().numpy() for x in (*outputs, *gradients * with_gradients)]


def assert_same(actual, expected, context, tolerance=1e-9):
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected], context
    for i, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=f"{context}, result {i}")


class Wrapper(brim.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.source[:70])
def test_call(case, tmp_path):
    ours, theirs = function_of(case, brim), function_of(case, torch)
    hybridized = brim.hybridize(ours)
    Wrapper(ours).export(tmp_path / "case.brim", *map(brim.tensor, inputs_of(case, 3)))
    loaded = brim.load(tmp_path / "case.brim")
    trials = {"3": inputs_of(case, 3), "5": inputs_of(case, 5)}
    trials |= {} if "0" in case.flags else {"empty": inputs_of(case, 0)}
    trials |= {"extreme": inputs_of(case, 3, EXTREMES)} if "e" in case.flags else {}
    trials |= {"NaN": inputs_of(case, 3, [math.nan])} if "n" in case.flags else {}
    tolerance = 2**-24 if "f" in case.flags else 1e-9
    for name, arrays in trials.items():
        expected = run(torch, theirs, arrays, name != "NaN")
        assert_same(run(brim, ours, arrays, name != "NaN"), expected, f"eager, {name}", tolerance)
        assert_same(run(brim, hybridized, arrays, name != "NaN"), expected, f"hybridized, {name}", tolerance)
        if name != "empty":  # a guard may keep it from the file
            results = loaded(*map(brim.tensor, arrays))
            found = [y.numpy() for y in (results if isinstance(results, tuple | list) else [results])]
            assert_same(found, expected[: len(found)], f"loaded, {name}")


@pytest.mark.parametrize("case", [case for case in CASES if "x" not in case.flags], ids=lambda case: case.source[:70])
def test_onnx_export(case, tmp_path):
    brim.onnx.export(Wrapper(function_of(case, brim)), tmp_path / "case.onnx", *inputs_of(case, 3, dtype=np.float32))
    session = onnxruntime.InferenceSession(tmp_path / "case.onnx")
    for batch in (3, 5):
        arrays = inputs_of(case, batch, dtype=np.float32)
        found = session.run(None, {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)})
        assert_same(found, run(torch, function_of(case, torch), arrays, False), f"batch {batch}", 2e-4)
