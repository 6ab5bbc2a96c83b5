"""Masks, counts and floats that decide sizes within a graph."""

import numpy as np
import pytest
import torch
from twins import assert_same_call

import brim
from brim import nn


def assigned(x):
    y = x * 1
    y[x > 0] = x[x > 0] ** 2
    return y


PROGRAMS = {
    "mask": lambda lib, x: x[x > 0].sin(),
    "rows": lambda lib, x: (x[x[:, 0] > 0] @ x.T).sum(0),
    "two_masks": lambda lib, x: x[x > 0].sum() * x[x < 0],
    "mask_of_a_mask": lambda lib, x: (lambda y: y[y < 1] * y.shape[0])(x[x > 0]),
    "assigned": lambda lib, x: assigned(x),
    "nonzero": lambda lib, x: x[lib.where(x > 0)] * 2,
    "repeat": lambda lib, x: (brim.repeat if lib is brim else torch.repeat_interleave)(x, (x > 0).sum(1), 0),
    "floats": lambda lib, x: x[: (x.sum().sigmoid() * x.shape[0]).to(lib.int64)] * 3,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients_from_one_trace(name):
    ours = brim.hybridize(lambda x: PROGRAMS[name](brim, x))
    torch.manual_seed(0)
    # Enough sizes to pass from plans to single operators.
    for x in [torch.randn(5, 3), -torch.ones(5, 3), torch.randn(900, 3), *torch.randn(20, 40, 3)]:
        assert_same_call(ours, lambda x: PROGRAMS[name](torch, x), [x.double()])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_file(name, tmp_path):
    class Net(nn.Module):
        def forward(self, x):
            return PROGRAMS[name](brim, x)

    Net().export(tmp_path / "net.brim", brim.randn(4, 3, dtype="float64"))
    assert_same_call(
        brim.load(tmp_path / "net.brim"), lambda x: PROGRAMS[name](torch, x), [torch.randn(30, 3).double()]
    )


def test_a_training_step_with_a_mask():
    def outcome(wrap):
        brim.manual_seed(0)
        first, second = nn.Linear(3, 4).double(), nn.Linear(4, 1).double()
        adam = brim.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)

        def step(x):
            adam.zero_grad()
            h = first(x)
            loss = second(h[h[:, 0] > brim.rand(1, dtype="float64") - 1]).square().sum()
            loss.backward()
            adam.step()
            return loss.detach()

        step = wrap(step)
        return [*(step(brim.randn(30, 3, dtype="float64")) for _ in range(30)), first.weight, second.bias]

    for actual, expected in zip(outcome(brim.hybridize), outcome(lambda f: f), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-8)


@pytest.mark.parametrize("function", [lambda x, n: x[x < n].sum(), lambda x, n: x[:n].sum()])
def test_plans_grow_far_slower_than_the_sizes_seen(function):
    def plans(count):
        run, x = brim.hybridize(function), brim.arange(1000.0)
        with brim.Profile() as profile:
            for n in [*range(count)] * 2:
                assert run(x, brim.tensor(n)).item() == n * (n - 1) / 2
        return len(profile.plans())

    assert plans(400) == plans(40) <= 17


def test_a_condition_keeps_a_body_from_sizes_that_it_refuses(in_mode):
    def largest(x, guards):
        y = x[x > 0]
        return brim.cond(guards & (brim.tensor(y.shape[0]) == 0), lambda: x.sum(), lambda: y.max())

    def clear_one_by_one(x):
        def step(state):
            y, count = state
            y[y.argmax()] = 0
            return y, count + 1

        return brim.while_loop(lambda state: state[0].any(), step, (x[x > 0], brim.tensor(0)))[1]

    largest, clear_one_by_one = in_mode(largest), in_mode(clear_one_by_one)
    for values, expected, count in [([1.0, -2.0, 3.0], 3, 2), ([-1.0, -2.0, -3.0], -6, 0)]:
        assert largest(brim.tensor(values), brim.tensor(True)).item() == expected
        assert clear_one_by_one(brim.tensor(values)).item() == count
    with pytest.raises(ValueError, match="is empty"):
        largest(-brim.ones(3), brim.tensor(False))
