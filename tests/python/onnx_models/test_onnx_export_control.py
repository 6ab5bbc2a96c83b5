"""Loops, branches, recurrent layers and sizes from data, exported at one size and run by ONNX Runtime at others."""

import numpy as np
import pytest
from onnx_cases import assert_alike, exported, runtime

import brim
from brim import nn

W = brim.tensor(np.random.default_rng(0).normal(size=(3, 3)), "float32")


def recurrence(xs, reverse=False):
    return brim.scan(lambda h, x: ((h @ W + x).tanh(), brim.log1p(h * h) * x), xs[0], xs, reverse)


def until_small(xs):
    return brim.while_loop(lambda s: abs(s[0]).max() > 1e-2, lambda s: (s[0] * 0.3, s[1] + 1), (xs, brim.tensor(0)))


def branching(xs):
    return brim.scan(lambda h, x: (brim.cond(x.sum() > 0, lambda: h @ W, lambda: h + x), None), xs[0], xs)[0]


def sizes_from_outside(xs):
    count = xs.shape[1] * 3
    return brim.scan(lambda h, x: (h + x.reshape(count) / count, h[1:]), brim.zeros(count), xs)


def filling(xs):
    def step(state):
        i, rows = state
        rows[i] = xs[i] + rows[i - 1]
        return i + 1, rows

    return brim.while_loop(lambda state: state[0] < xs.shape[0], step, (brim.tensor(0), xs * 0))[1]


def gradient(xs):
    xs = xs.detach().requires_grad_()
    return brim.grad(recurrence(xs)[1].sum(), xs)[0]


PROGRAMS = {
    **{f.__name__: f for f in (recurrence, until_small, branching, sizes_from_outside, filling, gradient)},
    "reverse": lambda xs: recurrence(xs, True),
    "mask": lambda xs: xs[xs[:, 0, 0] > 0].sum(1) @ W,
    "repeat": lambda xs: brim.repeat(xs, (xs[:, 0] > 0).sum(1), 0),
    "floats": lambda xs: xs[: (xs.sum().sigmoid() * xs.shape[0]).astype("int64")],
}


def arrays(*shapes):
    return [np.random.default_rng(seed).normal(size=shape).astype(np.float32) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    examples = arrays((4, 2, 3), (9, 5, 3), (1, 1, 3))
    run = runtime(exported(PROGRAMS[name], examples[0]))
    for x in examples:
        assert_alike(run(x), PROGRAMS[name](brim.tensor(x)), 1e-5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_runs_at_any_length(kind):
    layer = kind(3, 4, 2, batch_first=True, bidirectional=True)

    def function(x, lengths):
        y, state = layer(x, lengths=lengths)
        return y, state[0]

    short, long = arrays((2, 5, 3), (3, 40, 3))
    run = runtime(exported(function, short, np.array([5, 2])))
    lengths = np.array([7, 40, 1])
    assert_alike(run(long, lengths), function(brim.tensor(long), brim.tensor(lengths)), 1e-5)
