"""Hybridized functions, graphs built by hand, and gradients."""

import collections
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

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


def test_one_trace_serves_all_sizes_until_it_branches(count_traces):
    @brim.hybridize
    def function(x):
        y = x.reshape(x.shape[0] // 2, 2).sum(1) / x.shape[0]
        return -y if x.shape[0] > 6 else y

    assert [function(brim.ones(n)).tolist() for n in (2, 4, 8)] == [[1], [0.5] * 2, [-0.25] * 4]
    assert count_traces(function) == 2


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


@pytest.mark.parametrize("change", ["assign", "subtract", "step"])
def test_the_gradient_for_a_parameter_that_was_changed(in_mode, change):
    p = nn.Parameter([3.0, 4.0])
    p.grad, sgd = brim.ones(2), brim.optim.SGD([p], lr=1)
    changes = {"assign": lambda: p.assign([2, 3]), "subtract": lambda: p.__isub__(1), "step": sgd.step}

    @in_mode
    def slope():
        changes[change]()
        return brim.grad((p * p).sum(), [p])[0]

    assert slope().tolist() == [4, 6]


def test_the_gradient_of_one_result_for_another(in_mode):
    @in_mode
    def function(x):
        features = 2 * x
        return features, (features**3).sum(), x

    x = brim.tensor([1.0], requires_grad=True)
    features, loss, same = function(x)
    slope, for_input = brim.grad(loss + x.sum(), [features, same], create_graph=True)
    assert (slope.item(), for_input.item()) == (12, 25)
    assert [g.item() for g in brim.grad(slope.sum(), [features, x])] == [12, 24]


def test_one_tensor_as_two_arguments(in_mode):
    @in_mode
    def bump(a, b):
        a += 1
        return a * b

    x = brim.tensor([3.0])
    assert [bump(brim.tensor([3.0]), x).item(), bump(x, x).item(), x.item()] == [12, 16, 4]
    cell = nn.Buffer([3.0])
    assert bump(cell, brim.Tensor(cell)).item() == 16
    slope = in_mode(lambda a, b: brim.grad((a * b).sum(), a)[0])
    leaf = nn.Parameter([3.0])
    taped = leaf * 1
    assert [slope(leaf, leaf).item(), slope(taped, taped).item()] == [6, 6]


def test_arguments_that_are_related_in_a_way_that_a_graph_cannot_see():
    total, array, weight = brim.zeros(1), np.zeros(2), nn.Parameter([3.0])
    bump = brim.hybridize(lambda a, b: a.__iadd__(1) * b * total)
    bump(brim.zeros(1), brim.zeros(1))
    for arguments in ((total, brim.zeros(1)), (array, array[::-1])):
        with pytest.raises(ValueError, match="pass a copy"):
            bump(*arguments)
    assert (total.item(), array.sum()) == (0, 0)

    for_weight = brim.hybridize(lambda y: brim.grad((y * weight).sum(), weight)[0])
    assert for_weight(nn.Parameter([2.0]) * 1).item() == 2
    with pytest.raises(ValueError, match="argument 0 was computed outside"):
        for_weight(weight * 1)
    with pytest.raises(ValueError, match="pass it once"):
        brim.hybridize(lambda a: brim.grad((a * weight).sum(), a))(weight)


def test_a_gradient_that_is_filled_through_an_argument_and_read_through_a_capture():
    weight = nn.Parameter([3.0])
    sgd = brim.optim.SGD([weight], lr=1)
    with pytest.raises(ValueError, match="pass it once"):
        brim.hybridize(lambda a: (a.sum().backward(), sgd.step()))(weight)


class ArrayLike:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("make", [torch.from_numpy, ArrayLike, Image.fromarray])
def test_another_librarys_array_is_an_input(make, count_traces):
    function = brim.hybridize(lambda batch: brim.tensor(batch["x"]).sum())
    assert [function({"x": make(np.full((2, 2), i, np.uint8))}).item() for i in range(3)] == [0, 4, 8]
    assert count_traces(function) == 1


def test_a_torch_tensor_that_is_changed_in_place():
    x = torch.zeros(2)
    brim.hybridize(lambda x: x.__iadd__(1))(x)
    assert x.tolist() == [1, 1]


def test_check_consistency_tests_the_trace_that_the_next_call_runs():
    # Another thread's code is not followed, so this is state that a trace cannot see.
    state = {"scale": 2}

    def scale():
        return state["scale"]

    class Net(nn.Module):
        def forward(self, x):
            with ThreadPoolExecutor(1) as pool:
                return x * pool.submit(scale).result()

    net, x = Net().hybridize(), brim.ones(2)
    brim.check_consistency(net, x)
    state["scale"] = 3
    with pytest.raises(ValueError, match="stale"):
        brim.check_consistency(net, x)


def test_check_consistency_tests_the_export_and_leaves_pythons_state():
    class Net(nn.Module):
        calls = 1

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    net = Net()
    brim.check_consistency(net.forward, brim.ones(2))
    with pytest.raises(ValueError, match="a file cannot repeat"):
        brim.check_consistency(net, brim.ones(2))
    assert net.calls == 1


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (lambda x: x.shape[1] % 2 == 0, r"where input.shape\[1\] % 2 == 0, and now input.shape\[1\] is 7"),
        (lambda x: x.shape[1] > 6, r"where input.shape\[1\] <= 6, and now"),
        (
            lambda x: int(x.shape[0] * x.shape[1]),
            r"input.shape\[0\] \* input.shape\[1\] == 8, and now .* is 2, .* is 7",
        ),
    ],
)
def test_a_failed_guard_states_its_condition(condition, words, tmp_path):
    type("Net", (nn.Module,), {"forward": lambda self, x: x + 1 if condition(x) else x})().export(
        tmp_path / "net.brim", brim.ones((2, 4))
    )
    with pytest.raises(ValueError, match=words):
        brim.load(tmp_path / "net.brim")(brim.ones((2, 7)))


def test_a_permutation_is_drawn_at_each_call(count_traces):
    def shuffle(x):
        return x[brim.randperm(x.shape[0])]

    def results(function):
        brim.manual_seed(1)
        return [function(brim.arange(n)).tolist() for n in (9, 9, 20)]

    graph = brim.hybridize(shuffle)
    first, second, third = results(graph)
    assert [first, second, third] == results(shuffle)
    assert (first != second, sorted(third), count_traces(graph)) == (True, list(range(20)), 1)
