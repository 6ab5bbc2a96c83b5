"""A write takes effect, or is refused."""

import copy
import functools

import numpy as np
import pytest

import brim
from brim import nn


def test_a_gradient_is_changed_through_any_name(in_mode):
    p = nn.Parameter([1.0, 2.0])

    @in_mode
    def step():
        p.grad = None
        (p * p).sum().backward()
        g = p.grad
        g *= 0.5
        g += 1
        p.grad[0] = 7
        p.grad.data[1] *= 2

    step()
    assert p.grad.tolist() == [7, 6]


def test_a_gradient_that_has_been_replaced_is_a_plain_value():
    p = nn.Parameter([1.0])
    p.sum().backward()
    old = p.grad
    (p * 2).sum().backward()
    old -= p.grad
    assert (old.item(), p.grad.item()) == (-2, 3)


def test_two_names_for_one_value_both_reach_it(in_mode):
    net = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    p = net[1].weight = net[0].weight
    p.grad = brim.ones((1, 1))

    @in_mode
    def change():
        first, second, state = p.grad, p.grad, net.state_dict()
        first *= 2
        second *= 3
        state["0.weight"][...] = 1
        state["1.weight"] += 7

    change()
    assert (p.grad.item(), p.item()) == (6, 8)


def test_a_gradient_as_an_argument(in_mode):
    p = nn.Parameter([1.0])
    p.sum().backward()
    in_mode(lambda g: g.__imul__(3))(p.grad)
    assert p.grad.item() == 3


def test_a_changed_argument_must_not_be_reached_through_its_cell():
    p, q = nn.Parameter([1.0]), nn.Parameter([1.0])
    p.grad, q.grad = brim.tensor([4.0]), brim.tensor([4.0])

    def halve(g, *others):
        g *= 0.5
        return q.grad + q + sum(others)

    halve = brim.hybridize(halve)
    assert halve(p.grad).tolist() == [5.0]
    for arguments in [(q.grad,), (q.data,), (p.data, p), (p.grad, p.grad)]:
        with pytest.raises(ValueError, match="pass a copy"):
            halve(*arguments)
    assert [x.item() for x in (p, p.grad, q, q.grad)] == [1, 2, 1, 4]


def test_a_result_that_is_an_argument_or_another_result_stays_so(in_mode):
    @in_mode
    def pass_on(x):
        y = x * 2
        return x, y, y

    for _ in range(2):
        x = brim.ones(1)
        same, y, twin = pass_on(x)
        same += 1
        y += 2
        assert (x.item(), twin.item()) == (2, 4)


@pytest.mark.parametrize("size", [None, 8])
def test_a_cache_keeps_no_traced_tensor(size):
    table = functools.lru_cache(size)(lambda n: (brim.arange(n), n))
    add = brim.hybridize(lambda x: x + table(2)[0])
    with pytest.raises(ValueError, match="outlives the call"):
        add(brim.ones(2))
    kept = table(2)[0]
    assert add(brim.ones(2)).tolist() == [1, 2]
    kept += 1
    assert add(brim.ones(2)).tolist() == [2, 3]


def test_a_dict_keeps_its_attributes(in_mode):
    class Record(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    class Scaled(dict):
        scale = 1

    @in_mode
    def combine(record, scaled):
        return Record(y=record.x * scaled.scale + scaled["x"])

    scaled = Scaled(x=brim.ones(1))
    for scale in (2, 3, brim.tensor(4.0)):
        scaled.scale = scale
        result = combine(Record(x=brim.ones(1)), scaled)
        assert result.y is result["y"]
        assert result.y.item() == float(scale) + 1


def test_data_is_changed_through_any_name(in_mode):
    p = nn.Parameter([1.0, 2.0])

    @in_mode
    def change():
        data = p.data
        data *= 2
        p.data[0] = 5

    change()
    assert (p.tolist(), p.requires_grad) == ([5, 4], True)


def test_a_state_dict_reaches_its_module():
    ema, net = nn.Linear(1, 1), nn.Linear(1, 1)
    for value in ema.state_dict().values():
        value[...] = 7
    assert ema(brim.ones((1, 1))).item() == 14

    for value in net.state_dict().values():
        value[...] = 3
    kept = ema.state_dict()
    for _ in range(2):
        for name, value in net.state_dict().items():
            kept[name] *= 0.5
            kept[name] += 0.5 * value
    assert ema.weight.item() == 4


def test_a_state_dict_can_be_edited_and_loaded():
    net = nn.Linear(1, 1)
    net.weight.assign(1)
    best, other = net.state_dict(), copy.deepcopy(net.state_dict())
    other["weight"] *= 9
    net.weight.assign(5)
    best["weight"] *= 2
    best["bias"] = brim.zeros(1)
    assert net.weight.item() == 5
    net.load_state_dict(best)
    assert net(brim.ones((1, 1))).item() == 2


def test_an_optimizers_state_can_be_changed():
    p = nn.Parameter([0.0])
    sgd = brim.optim.SGD([p], lr=1, momentum=1)
    p.grad = brim.ones(1)
    sgd.step()
    sgd.state[p]["momentum_buffer"] *= 3
    sgd.step()
    sgd.state[p]["momentum_buffer"] = brim.zeros(1)
    sgd.step()
    assert p.item() == -1 - 4 - 1
    with pytest.raises(TypeError):
        sgd.state[p] = {}


@pytest.mark.parametrize("rows", [iter, reversed, lambda x: (row for _, row in enumerate(x))])
def test_a_row_of_a_loop_cannot_be_changed(rows):
    x = brim.zeros((2, 2))
    for row in rows(x):
        with pytest.raises(ValueError, match=r"x\[i, j\] = v"):
            row[0] = 1
        with pytest.raises(ValueError, match=r"x\[i\] \+= v"):
            row += 1


def test_unpacked_rows_are_names_of_their_own():
    x = brim.ones((2, 2))
    first, second = x
    first *= 3
    assert ((first + second).tolist(), x.sum().item()) == ([4, 4], 4)


def test_an_array_takes_a_tensor_in_place():
    array = alias = np.ones(2, np.float32)
    array += brim.tensor([1.0, 2.0])
    array[:1] *= brim.tensor(5.0)
    assert array is alias
    assert alias.tolist() == [10, 3]
    with pytest.raises(ValueError, match="detach"):
        array += nn.Parameter([1.0, 2.0])
    with pytest.raises(TypeError, match="cannot write to a tensor"):
        np.add(array, 1, out=brim.zeros(2))


def test_numpys_operators_and_functions_take_tensors():
    array, x = np.float32([1, 4]), nn.Parameter([2.0, 2.0])
    results = [array - x, array / x, array**x, np.float32(3) * x, array @ x]
    assert all(result.requires_grad for result in results)
    assert [result.tolist() for result in results] == [[-1, 2], [0.5, 2], [1, 16], [6, 6], 10]
    assert [(array < x).tolist(), (array >= x).tolist()] == [[True, False], [False, True]]
    assert isinstance(np.sqrt(x), np.ndarray)
    assert np.maximum(array, x).tolist() == [2, 4]


def test_a_layer_that_was_never_added_is_noticed_in_eval_mode(in_mode, tmp_path):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Sequential(nn.Dropout())]

        def forward(self, x):
            return self.layers[0](x)

    net, x = Net(), brim.ones(64)
    call = in_mode(net)
    assert call(x).min() == 0
    with pytest.raises(ValueError, match="ModuleList"):
        net.export(tmp_path / "net.brim", x)
    net.eval()
    with pytest.raises(ValueError, match="ModuleList"):
        call(x)
    net.layers[0].train()
    assert call(x).min() == 0
