"""Hybridized functions, graphs built by hand, and gradients."""

import collections
import dataclasses

import numpy as np
import pytest

import brim
from brim import nn

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Batch:
    x: brim.Tensor
    scale: float


def test_arguments_and_results_may_be_nested(in_mode):
    @in_mode
    def function(batch, extra, *, flip=False):
        y = batch.x * batch.scale + extra["offsets"][1]
        return {"pair": Pair(-y if flip else y, [None, "text"])}

    for scale, flip in ((2.0, False), (3.0, False), (3.0, True), (2.0, False)):
        pair = function(Batch(brim.ones(1), scale), {"offsets": (None, brim.ones(1))}, flip=flip)["pair"]
        assert (pair.left.item(), pair.right) == ((scale + 1) * (-1 if flip else 1), [None, "text"])


def test_one_trace_serves_all_sizes_until_it_branches():
    traces = []

    @brim.hybridize
    def function(x):
        traces.append(1)
        y = x.reshape(x.shape[0] // 2, 2).sum(1) / x.shape[0]
        return -y if x.shape[0] > 6 else y

    assert [function(brim.ones(n)).tolist() for n in (2, 4, 8)] == [[1], [0.5] * 2, [-0.25] * 4]
    assert len(traces) == 2


def test_an_argument_that_is_changed_in_place(in_mode):
    @in_mode
    def bump(x):
        x[0] += 1

    x = brim.zeros(2)
    bump(x)
    bump(x)
    assert x.tolist() == [2, 0]


@pytest.mark.parametrize("read", [bool, float, brim.Tensor.item, brim.Tensor.numpy, brim.Tensor.tolist, np.asarray])
def test_reading_data_under_a_trace_is_refused(read):
    with pytest.raises(ValueError, match="trace"):
        brim.hybridize(lambda x: read(x.sum()))(brim.ones(2))


def test_changing_a_tensor_from_outside_is_refused():
    total = brim.zeros(1)

    def add(x):
        total[0] += x.sum()

    with pytest.raises(ValueError, match=r"nn\.Buffer"):
        brim.hybridize(add)(brim.ones(2))
    assert total.tolist() == [0]


def test_an_exception_passes_through_a_trace():
    with pytest.raises(ZeroDivisionError):
        brim.hybridize(lambda x: x * (1 // 0))(brim.ones(2))
    assert (brim.ones(1) + 1).item() == 2


def test_check_consistency():
    brim.check_consistency(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()), brim.rand(5, 3))
    factors = iter(range(2, 9))
    with pytest.raises(ValueError, match="multiply"):
        brim.check_consistency(lambda x: x * next(factors), brim.ones(2))


def test_a_graph_built_by_hand():
    graph, layer = brim.Graph(), nn.Linear(2, 1, bias=False)
    layer.weight.assign([[2.0, 3.0]])
    x = graph.input("x", (None, 2), brim.float32)
    y = layer(x * x)
    fetched = brim.Executor(graph).run(
        feed={"x": np.float32([[1, 2]])}, fetch=[y, *graph.gradients(y, [x, layer.weight])]
    )
    assert [value.tolist() for value in fetched] == [[[14]], [[4, 12]], [[1, 4]]]


def test_operators_by_name():
    assert "add" in brim.list_ops()
    assert brim.invoke("add", [brim.ones(1), brim.ones(1)]).tolist() == [2]
    assert brim.invoke("astype", [brim.ones(1)], dtype=brim.int8).dtype == brim.int8
    with pytest.raises(ValueError, match="no_such"):
        brim.invoke("no_such", [])


def test_higher_derivatives(in_mode):
    @in_mode
    def third(x):
        y = x**4
        for _ in range(3):
            (y,) = brim.grad(y.sum(), x, create_graph=True)
        return y

    assert third(brim.tensor([1.0, 2.0], requires_grad=True)).tolist() == [24, 48]


def test_custom_function(in_mode):
    straight_through = brim.custom_function("round", brim.round, lambda inputs, outputs, grads: grads)
    x = brim.tensor([0.4, 1.6], requires_grad=True)
    y = in_mode(lambda x: straight_through(x) * 3)(x)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([0, 6], [3, 3])
    with pytest.raises(ValueError, match="gradcheck"):
        brim.gradcheck(straight_through, brim.tensor([0.4], "float64"))


def test_grad_modes():
    x = brim.tensor([1.0], requires_grad=True)
    with brim.no_grad():
        assert not (x * 2).requires_grad
        assert brim.enable_grad()(lambda: x * 2)().requires_grad
    with brim.set_grad_enabled(False):
        assert not brim.is_grad_enabled()
    assert (x * 2).requires_grad


def test_changes_to_arguments_arrive_or_are_refused():
    def bump(x):
        x[0] += 1

    array = np.zeros(2)
    brim.hybridize(bump)(array)
    assert array.tolist() == [1, 0]
    with pytest.raises(ValueError, match="changes a list"):
        brim.hybridize(lambda items: items.append(1))([brim.ones(1)])
    with pytest.raises(TypeError, match="holds tensors"):
        brim.hybridize(lambda batch: batch.x + 1)(
            type("Plain", (), {"__init__": lambda self: setattr(self, "x", brim.ones(1))})()
        )
    counts = collections.defaultdict(int, x=brim.ones(1))
    assert brim.hybridize(lambda given: given["x"] + given.default_factory())(counts).item() == 1
