"""Cost follows the work. Each test counts bytes, at one size and at ten times that."""

import tracemalloc

import numpy as np
import pytest

import brim
from brim import nn


def allocated_by(call):
    before = brim.memory_stats()["total_bytes"]
    call()
    return brim.memory_stats()["total_bytes"] - before


@pytest.mark.parametrize("rows_of", [brim.unstack, lambda x: [x[t] for t in range(len(x))]])
def test_the_backward_pass_through_rows_is_linear(rows_of):
    def cost(steps):
        x = brim.ones((steps, 1024), requires_grad=True)
        total = sum((row * t).sum() for t, row in enumerate(rows_of(x)))
        found = allocated_by(total.backward)
        assert x.grad[:, 0].tolist() == list(range(steps))
        return found

    assert cost(1000) < 11 * cost(100)


@pytest.mark.parametrize("make", [nn.Buffer, brim.tensor])
@pytest.mark.parametrize("place", [3, brim.tensor([3, -1]), (slice(None), brim.tensor([3]))])
def test_an_eager_write_copies_nothing_else(make, place):
    for rows in (100, 1000):
        x, expected = make(brim.zeros((rows, 64)) + 0), np.zeros((rows, 64), np.float32)
        x[0] = 0
        assert allocated_by(lambda x=x: x.__setitem__(place, 2)) <= 4096
        kept = x.detach()
        x[1] = 9
        assert not kept[1, 0] and x[1, 0] == 9
        x[1] = kept[1]
        expected[
            tuple(
                np.asarray(i) if isinstance(i, brim.Tensor) else i
                for i in (place if type(place) is tuple else (place,))
            )
        ] = 2
        assert (x.numpy() == expected).all()


def test_writes_in_a_graph_share_one_buffer():
    def fill(x):
        x = x + 1
        for i in range(20):
            x[i] = x[i] * i
        return x

    for rows in (100, 1000):
        run, x = brim.hybridize(fill), brim.zeros((rows, 256))
        assert run(x)[:21, 0].tolist() == [*range(20), 1]
        assert allocated_by(lambda run=run, x=x: run(x)) < 2.3 * x.nbytes  # that buffer, and the result


WRITES = {
    "assign": lambda cache, i, row: cache.__setitem__(i, row) or cache,
    "scatter_add": lambda cache, i, row: brim.scatter_add(cache, i.reshape(1, 1), row[None], 0),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_in_a_loop_does_not_depend_on_the_capacity(name):
    def generate(cache, count):
        def step(state):
            i, cache, row = state
            cache = WRITES[name](cache, i, row)
            return i + 1, cache, cache[i] + 1

        return brim.while_loop(lambda state: state[0] < count, step, (count * 0, cache, cache[0] + 1))[1]

    run = brim.hybridize(generate)
    for capacity in (100, 1000):
        cache = brim.zeros((capacity, 64))
        assert run(cache, brim.tensor(3))[:4, 0].tolist() == [1, 2, 3, 0] and not cache.any()
        few, many = (allocated_by(lambda n=n, cache=cache: run(cache, brim.tensor(n))) for n in (5, 50))
        assert few == many < 2.6 * cache.nbytes


def test_a_graph_writes_into_a_buffer_in_place_and_undoes_that_if_it_fails():
    for capacity in (100, 1000):
        cache, table = nn.Buffer(brim.zeros((capacity, 64)) + 0), brim.arange(3.0)

        @brim.hybridize
        def step(position, token, cache=cache, table=table):
            cache[position] = 5
            cache[0] = 7
            return table[token + cache.sum().astype("int64") * 0]

        step(brim.tensor(1), brim.tensor(0))
        assert allocated_by(lambda step=step: step(brim.tensor(2), brim.tensor(0))) == 0
        cache[0] = 6
        with pytest.raises(IndexError):
            step(brim.tensor(3), brim.tensor(9))
        assert cache[:4, 0].tolist() == [6, 5, 5, 0]
        held = cache.detach()
        step(brim.tensor(3), brim.tensor(0))
        assert (held[:4, 0].tolist(), cache[:4, 0].tolist()) == ([6, 5, 5, 0], [7, 5, 5, 5])


def test_a_recurrent_net_has_one_graph_for_all_lengths():
    lstm = nn.LSTM(8, 16).hybridize()

    def kernels(length):
        with brim.Profile() as profile:
            lstm(brim.rand(length, 2, 8))[0].sum().backward()
        return [plan.kernel_count for plan in profile.plans()]

    assert kernels(200) == kernels(2000)


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("p", [0, 0.3])
def test_the_backward_pass_of_attention_takes_linear_memory(p, hybridized):
    def gradients(x, create_graph=False):
        x = x.detach().requires_grad_()
        y = nn.functional.scaled_dot_product_attention(x, x.sin(), x.cos(), x[0, :, :1] > -2, p, is_causal=True)
        return brim.grad(y.square().sum(), x, create_graph=create_graph)[0]

    run = brim.hybridize(gradients) if hybridized else gradients

    def peak(length):
        x = brim.randn(2, length, 64)
        brim.empty_cache()
        before = brim.memory_stats()["used_bytes"]
        run(x)
        return brim.memory_stats()["peak_bytes"] - before

    assert peak(8000) < 11 * peak(800)
    x = brim.randn(2, 2500, 4).astype("float64")  # three blocks
    results = []
    for function in (run, lambda x: gradients(x, create_graph=True).detach()):
        brim.manual_seed(1)
        results.append(function(x))
    np.testing.assert_allclose(*results, atol=1e-10)


def test_a_module_list_reaches_and_adds_an_item_without_listing_them():
    for count in (1000, 10_000):
        layers, extra = nn.ModuleList(nn.ReLU() for _ in range(count)), nn.ReLU()
        tracemalloc.start()
        found = layers.append(extra)[count], layers[-1], len(layers)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert found == (extra, extra, count + 1) and peak < 4000


def test_an_item_of_a_module_list_keeps_its_place_when_it_is_emptied():
    a, b = nn.ReLU(), nn.Tanh()
    layers = nn.ModuleList([a, b])
    layers[0] = None
    assert list(layers) == [None, b]
    layers[0] = a
    assert list(layers) == list(layers.children()) == [a, b]


def test_a_position_embedding_does_not_have_weights_packed_for_each_length():
    positions, layer = nn.Embedding(64, 256), nn.Linear(256, 2048)

    def model(x):
        return layer(x + positions(brim.arange(x.shape[0])))

    run, used = brim.hybridize(model), []
    with brim.no_grad():
        for length in range(1, 41):
            x = brim.ones((length, 256))
            np.testing.assert_allclose(run(x), model(x), atol=1e-4)
            used.append(brim.memory_stats()["used_bytes"])
        assert used[39] - used[3] < layer.weight.nbytes
        layer.weight *= 2
        positions.weight += 1
        np.testing.assert_allclose(run(x), model(x), atol=1e-4)
