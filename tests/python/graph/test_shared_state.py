"""Cells and the random generator among threads and processes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from twins import run_script

import brim
from brim import nn

LARGE = 1 << 15  # enough for a kernel to release the GIL


@pytest.fixture(autouse=True)
def frequent_switches():
    earlier = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(earlier)


def in_threads(functions, times):
    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(lambda function: [function() for _ in range(times)], functions))


def test_every_backward_adds_its_gradient(in_mode):
    w = nn.Parameter(brim.zeros(LARGE))

    def backward():
        w.sum().backward()

    in_threads([backward, backward, in_mode(backward), in_mode(backward)], 200)
    assert w.grad.min() == w.grad.max() == 800


def test_every_update_of_a_cell_counts():
    count = nn.Buffer(brim.zeros(LARGE))
    graph = brim.hybridize(lambda: count.assign(count + 1))
    by_argument = brim.hybridize(lambda cell: cell.__iadd__(1))
    in_threads([graph, graph, lambda: by_argument(count), lambda: count.__iadd__(1)], 200)
    assert count.min() == count.max() == 800


def test_every_step_of_an_optimizer_and_a_norm_counts(in_mode):
    w, norm, x = nn.Parameter(brim.zeros(LARGE)), nn.BatchNorm1d(2), brim.rand(LARGE, 2)
    w.grad = brim.ones(LARGE)
    sgd = brim.optim.SGD([w], lr=1)

    def step():
        sgd.step()
        norm(x)

    in_threads([step, in_mode(step)], 50)
    assert (w.max().item(), norm.num_batches_tracked.item()) == (-100, 100)


def test_no_reader_sees_half_an_update():
    net = nn.Module()
    net.a, net.b = nn.Buffer(brim.zeros(LARGE)), nn.Buffer(brim.zeros(LARGE))
    update = brim.hybridize(lambda: (net.a.assign(net.a + 1), net.b.assign(net.b + 1)))
    gap = brim.hybridize(lambda: abs(net.a - net.b).max())

    def saved_gap():
        state = net.state_dict()
        return abs(state["a"] - state["b"]).max().item()

    _, *gaps = in_threads([update, lambda: gap().item(), saved_gap], 300)
    assert np.max(gaps) == 0


def test_no_draw_repeats():
    ones = brim.ones(LARGE)
    dropout = brim.hybridize(nn.Dropout())
    masks = [lambda: dropout(ones) > 0, lambda: dropout(ones) > 0, lambda: brim.rand(LARGE) >= 0.5]
    drawn = [mask.numpy().tobytes() for masks in in_threads(masks, 100) for mask in masks]
    assert len(set(drawn)) == 300


def test_a_call_that_fails_draws_nothing():
    function = brim.hybridize(lambda x, index: brim.take(brim.rand(x.shape), index))
    function(brim.ones(2), brim.tensor([0]))
    brim.manual_seed(1)
    with pytest.raises(IndexError):
        function(brim.ones(2), brim.tensor([5]))
    after = brim.rand(1).item()
    brim.manual_seed(1)
    assert brim.rand(1).item() == after


def test_each_process_has_its_own_numbers_until_it_is_seeded():
    source = """
        import os, brim
        graph = brim.hybridize(lambda: brim.rand(1, dtype=brim.float64))
        print(graph().item(), flush=True)
        for seed in (None, 5):
            if seed:
                brim.manual_seed(seed)
            for draw in (graph, lambda: brim.rand(1, dtype=brim.float64)):
                if os.fork() == 0:
                    print(draw().item(), flush=True)
                    os._exit(0)
                os.wait()
            print(graph().item(), flush=True)
    """
    first, second = run_script(source).split(), run_script(source).split()
    assert len({*first[:4], *second[:4]}) == 8
    assert len({*first[4:], *second[4:]}) == 1
