"""scan, while_loop and cond: against plain loops in PyTorch, and the graph against eager code."""

import os
import signal
import threading

import numpy as np
import pytest
import torch
from twins import assert_close, assert_same_call

import brim
from brim import nn


def plain_scan(step, carry, xs, reverse=False):
    ys = []
    for x in reversed(xs) if reverse else xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, torch.stack(ys[::-1] if reverse else ys)


def plain_while(condition, body, state):
    while condition(state):
        state = body(state)
    return state


def plain_cond(predicate, if_true, if_false, *operands):
    return (if_true if predicate else if_false)(*operands)


class Plain:
    scan, while_loop, cond = map(staticmethod, (plain_scan, plain_while, plain_cond))


def recurrence(lib, xs, w, reverse=False):
    h, ys = lib.scan(lambda h, x: ((h @ w + x).tanh(), h * x), xs[0] * 0.5, xs, reverse)
    return h.sum() * ys


def backwards(lib, xs, w):
    return recurrence(lib, xs, w, True)


def weight_used_twice(lib, xs, w):
    return lib.scan(lambda h, x: ((h @ w.T + x @ w + w[0]).sin(), x @ w), xs[0], xs)[0]


def two_carries(lib, xs, w):
    (a, _), ys = lib.scan(lambda c, x: ((c[1] * x, (c[0] @ w).cos()), c[0]), (xs[0].detach(), xs[-1].detach()), xs)
    return a + ys


def nested(lib, xs, w):
    def step(total, x):
        inner, rows = lib.scan(lambda c, row: ((c @ w + row).tanh(), c), total, x)
        return inner, rows.sum(0)

    return lib.scan(step, w[0], xs)[1]


def branching(lib, xs, w):
    def step(h, x):
        h = lib.cond(x.sum() > 0, lambda a: (a @ w).tanh(), lambda a: a * x + 1, h)
        return h, h

    return lib.scan(step, xs[0], xs)[1]


def sizes_from_outside(lib, xs, w):
    count = xs.shape[1] * xs.shape[2]
    return lib.scan(lambda h, x: (h + (x @ w).reshape(count) / count, h[: count - 1]), xs[0].reshape(count), xs)[1]


def masked(lib, xs, w):
    return lib.scan(lambda h, x: (h + (x[x[:, 0] > 0] @ w).sin().sum(0), h), w[0], xs)[1]


def until_small(lib, xs, w):
    def body(state):
        return (state[0] @ w).tanh() * 0.2, state[1] + state[0] * xs[0]

    return lib.while_loop(lambda state: abs(state[0]).max() > 1e-2, body, (xs.sum(0), xs[0]))[1]


def loop_in_branch(lib, xs, w):
    return lib.cond(xs.sum() > 0, lambda: recurrence(lib, xs, w), lambda: xs * w[0])


PROGRAMS = [
    recurrence,
    backwards,
    weight_used_twice,
    two_carries,
    nested,
    branching,
    sizes_from_outside,
    masked,
    until_small,
    loop_in_branch,
]


def inputs(length, batch=2, seed=0):
    torch.manual_seed(seed)
    return [torch.randn(length, batch, 3).double(), torch.randn(3, 3).double()]


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients_from_one_trace(program, in_mode):
    ours = in_mode(lambda *x: program(brim, *x))
    for seed, (length, batch) in enumerate([(4, 2), (2, 3), (9, 1), (4, 2)]):
        assert_same_call(ours, lambda *x: program(Plain, *x), inputs(length, batch, seed))


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_within_the_graph(program):
    ours = brim.hybridize(lambda *x: brim.grad(program(brim, *x).sin().sum(), x))
    for seed, length in enumerate([4, 7, 2]):
        given = [x.requires_grad_() for x in inputs(length, seed=seed)]
        expected = torch.autograd.grad(program(Plain, *given).sin().sum(), given)
        for actual, wanted in zip(ours(*(brim.tensor(x, requires_grad=True) for x in given)), expected, strict=True):
            assert_close(actual, wanted)


@pytest.mark.parametrize("is_within", [False, True])
@pytest.mark.parametrize("program", [program for program in PROGRAMS if program is not until_small])
def test_second_gradients(program, is_within):
    def second(library, function, *x):
        first = library.grad(function(*x).sin().sum(), x, create_graph=True)
        return library.grad(sum((g * g).sum() for g in first), x)

    given = [x.requires_grad_() for x in inputs(3)]
    own = [brim.tensor(x, requires_grad=True) for x in given]
    if is_within:
        actual = brim.hybridize(lambda *x: second(brim, lambda *y: program(brim, *y), *x))(*own)
    else:
        actual = second(brim, brim.hybridize(lambda *y: program(brim, *y)), *own)
    for found, wanted in zip(actual, second(torch.autograd, lambda *y: program(Plain, *y), *given), strict=True):
        assert_close(found, wanted)


def test_a_while_loop_refuses_a_second_gradient():
    x = [brim.tensor(x, requires_grad=True) for x in inputs(3)]
    first = brim.grad(brim.hybridize(lambda *y: until_small(brim, *y))(*x).sum(), x, create_graph=True)
    with pytest.raises(ValueError, match="only once"):
        first[0].sum().backward()


class Program(nn.Module):
    def __init__(self, program, w):
        super().__init__()
        self.program, self.w = program, nn.Parameter(w)

    def forward(self, xs):
        return self.program(brim, xs, self.w)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_file_serves_other_lengths_and_can_be_trained(program, tmp_path):
    xs, w = inputs(4)
    Program(program, w).export(tmp_path / "net.brim", brim.tensor(xs))
    loaded = brim.load(tmp_path / "net.brim").requires_grad_()
    xs = inputs(11, 3, seed=2)[0].abs() - 0.3
    expected = program(Plain, xs, w.requires_grad_())
    actual = loaded(brim.tensor(xs))
    assert_close(actual, expected)
    assert_close(brim.grad(actual.sum(), loaded.w)[0], torch.autograd.grad(expected.sum(), w)[0])


@pytest.mark.parametrize("program", PROGRAMS)
def test_exact_results_have_the_bits_of_eager_ones(program):
    x = [brim.tensor(x, "float32") for x in inputs(5)]
    assert brim.array_equal(brim.hybridize(lambda *y: program(brim, *y), exact=True)(*x), program(brim, *x))


def test_nested_structures_and_no_steps(in_mode):
    def run(xs):
        return brim.scan(
            lambda c, x: ({"n": c["n"] + 1, "kind": "a"}, [x[0] * x[1], None]),
            {"n": brim.tensor(0), "kind": "a"},
            (xs, xs),
        )

    for length in (3, 0):
        carry, ys = in_mode(run)(brim.full((length, 2), 3.0))
        assert (carry["n"].item(), carry["kind"], ys[1]) == (length, "a", None)
        assert ys[0].shape == (length, 2) and bool((ys[0] == 9).all())


def test_steps_draw_and_assign_as_eager_code_does():
    def outcome(wrap):
        brim.manual_seed(1)
        net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.3)).double()
        count = nn.Buffer(0)

        def step(h, x):
            brim.cond(x.sum() > 0, lambda: count.assign(count + 1), lambda: None)
            return net(h + x), brim.rand(2)

        run = wrap(lambda xs: brim.scan(step, xs[0], xs))
        results = [part for length in (5, 2) for part in run(brim.randn(length, 4, 3, dtype="float64"))]
        results[0].sin().sum().backward()
        return [*results, *net.buffers(), count, net[0].weight.grad, brim.rand(1)]

    for actual, expected in zip(outcome(brim.hybridize), outcome(lambda f: f), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-9, 1e-12)


def test_whole_training_steps_in_a_loop():
    def outcome(wrap):
        brim.manual_seed(1)
        net = nn.Linear(3, 1).double()
        adam = brim.optim.Adam(net.parameters(), lr=0.1)

        def step(carry, x):
            loss = (net(x) - 1).square().mean()
            loss.backward()
            adam.step()
            adam.zero_grad()
            return None, loss.detach()

        return wrap(lambda xs: brim.scan(step, None, xs)[1])(brim.randn(6, 4, 3, dtype="float64")), net.weight

    for actual, expected in zip(outcome(brim.hybridize), outcome(lambda f: f), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-9)


def test_a_carry_that_leads_nowhere_sends_no_nan(in_mode):
    w, unused = nn.Parameter(2.0), nn.Parameter(0.0)
    run = in_mode(
        lambda xs: brim.scan(lambda c, x: ((c[0] * w, c[1] + (c[0] * unused).log()), x), (xs[0], xs[0]), xs)[0][0]
    )
    run(brim.ones(3)).backward()
    assert (w.grad.item(), unused.grad) == (12, None)


def test_a_branch_that_is_not_taken_does_not_run(in_mode):
    pick = in_mode(lambda x, i: brim.cond(i < 3, lambda: x[i], lambda: x.sum()))
    assert [pick(brim.tensor([1.0, 2, 4]), brim.tensor(i)).item() for i in (1, 7)] == [2, 7]


def test_a_slice_up_to_the_loops_counter(in_mode):
    def run(x, limit):
        return brim.while_loop(
            lambda s: s[0] < limit, lambda s: (s[0] + 1, s[1] + x[: s[0]].sum()), (limit * 0, x[0] * 0)
        )[1]

    assert [in_mode(run)(brim.ones(50), brim.tensor(n)).item() for n in (0, 4, 50)] == [0, 6, 1225]


def test_debug_print_shows_each_step_in_order(in_mode, capfd):
    def step(c, x):
        brim.debug_print("x", x)
        brim.debug_print("c", c)
        return c + x, None

    run = in_mode(lambda xs: brim.scan(step, xs[0] * 0, xs)[0] is None)
    run(brim.tensor([1, 2]))
    run(brim.tensor([5]))
    shown = [
        (line[0], "".join(filter(str.isdigit, line.split(",")[0]))) for line in capfd.readouterr().out.splitlines()
    ]
    assert shown == [("x", "1"), ("c", "0"), ("x", "2"), ("c", "1"), ("x", "5"), ("c", "0")]


def test_ctrl_c_stops_a_loop_that_never_ends(in_mode):
    count = nn.Buffer(0)

    def forever(x):
        count.assign(count + 1)
        return brim.while_loop(lambda s: s > 0, lambda s: s * 1, x)

    run = in_mode(forever)
    run(brim.tensor(0.0))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(brim.tensor(1.0))
    assert run(brim.tensor(-1.0)).item() == -1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: brim.scan(lambda c, r: (c + r, r), brim.tensor(0), x),
            TypeError,
            "as int64 and comes out as float32",
        ),
        (lambda x: brim.scan(lambda c, r: (brim.concatenate([c, c]), r), x, x), ValueError, r"shape \(3,\).*\(6,\)"),
        (lambda x: brim.scan(lambda c, r: (c + 1, r), 0, x), ValueError, "make a number that changes a tensor"),
        (lambda x: brim.scan(lambda c, r: c, x, x), TypeError, "must return a pair"),
        (lambda x: brim.scan(lambda c, r: (c, r), x, (x, x[1:])), ValueError, "3 and 2 rows"),
        (lambda x: brim.scan(lambda c, r: (c, r), x, x[0]), ValueError, "no axis"),
        (lambda x: brim.scan(lambda c, r: (c, r), x, None), ValueError, "pass arange"),
        (lambda x: brim.while_loop(lambda s: s > 0, lambda s: s, x), ValueError, "use any or all"),
        (lambda x: brim.cond(x > 0, lambda: x, lambda: x), ValueError, "one element"),
    ],
)
def test_errors(call, error, message, in_mode):
    with pytest.raises(error, match=message):
        in_mode(call)(brim.ones(3))


def counts_in_python(x):
    k = 0

    def step(c, row):
        nonlocal k
        k += 1
        return c + k, row

    return brim.scan(step, x, x)


def collects_in_a_list(x):
    seen = []
    return brim.scan(lambda c, row: (c, seen.append(row)), x, x)


def takes_turns(x):
    factors = iter(range(1, 9))
    return brim.scan(lambda c, row: (c * next(factors), row), x, x)


W = nn.Parameter(2.0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (counts_in_python, "changes `k`"),
        (collects_in_a_list, "changes `seen`"),
        (takes_turns, "does something else each time"),
        (
            lambda x: brim.scan(lambda c, r: (c * W, brim.grad((c * W).sum(), W)[0]), x, x),
            "cannot pass the loop's carry",
        ),
        (lambda x: brim.scan(lambda c, r: (c, (r * W).backward()), x, x), "cannot fill or empty a cell"),
        (lambda x: brim.scan(lambda c, r: (c, c[c > r]), x, x), "depends on data within the body"),
        (lambda x: brim.cond(x[0] > 0, lambda: x, lambda: x[1:]), "a graph needs them alike"),
        (lambda x: len(x[x > 0]), "not known until the graph runs"),
    ],
)
def test_what_a_graph_cannot_repeat_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        brim.hybridize(function)(brim.ones(3))


MIXING_STEPS = {
    "none": lambda h, w: brim.concatenate([(h @ w)[:, 1:], h.softmax(1)[:, :1]], 1),
    "mean": lambda h, w: h - h.mean(0),
    "count": lambda h, w: h / h.shape[0],
    "position": lambda h, w: h + brim.arange(h.shape[0])[:, None],
    "flip": lambda h, w: h[::-1],
    "roll": lambda h, w: brim.roll(h, 1, 0),
    "first": lambda h, w: h * h[:1],
    "write": lambda h, w: brim.invoke("update_slice", [h, w[:1]], axis=0, start=0, stop=1),
    "pairs": lambda h, w: (h @ h.T) @ h / 32,
    "transpose": lambda h, w: h.T,
    "cumsum": lambda h, w: h.cumsum(0),
    "captured": lambda h, w: h + w,
    "random": lambda h, w: h + brim.rand(h.shape),
}


@pytest.mark.parametrize("name", MIXING_STEPS)
def test_threads_share_a_batch_only_if_its_samples_stay_apart(name):
    weight, first, xs = brim.randn(32, 32) / 6, brim.randn(32, 32), brim.randn(9, 32, 32)

    def run(first, xs):
        first = first.detach().requires_grad_()
        last, ys = brim.scan(lambda h, x: ((MIXING_STEPS[name](h, weight) + x).tanh(), h * 2), first, xs)
        return ys.detach(), brim.grad(last.square().sum() + ys.sum(), first)[0]

    results = []
    with brim.thread_limit(2), brim.Profile() as profile:
        for function in (run, brim.hybridize(run)):
            brim.manual_seed(0)
            results.append(function(first, xs))
    for expected, found in zip(*results, strict=True):
        assert abs(found - expected).max() <= 1e-4 * abs(expected).max()
    is_shared = any("(16, 32)" in plan.text for plan in profile.plans())
    assert is_shared == (name == "none" and brim.get_num_threads() > 1)
