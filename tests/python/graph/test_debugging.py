"""Nodes know their module and their line, and `detect_anomaly` finds the first NaN."""

import inspect

import pytest

import brim
from brim import nn


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


class Lookup(nn.Module):
    def forward(self, x):
        return x[(x[0] * 100).astype("int64")]


def line_of(kind):
    return f"test_debugging.py:{inspect.getsourcelines(kind.forward)[1] + 1}"


class Net(nn.Module):
    def __init__(self, inner, loops=False):
        super().__init__()
        self.blocks, self.loops = nn.ModuleList([nn.Identity(), inner]), loops

    def forward(self, x):
        if self.loops:
            return brim.scan(lambda c, row: (c, self.blocks[1](row * c)), x[0] * 0 + 1, x[None])[1][0]
        return self.blocks[1](x * 1)


@pytest.mark.parametrize("loops", [False, True])
def test_the_first_nan_is_named_forward_and_backward(loops, in_mode):
    net = in_mode(Net(Root(), loops))
    with brim.detect_anomaly():
        assert net(brim.tensor([4.0])).item() == 2
        with pytest.raises(ValueError, match=rf"sqrt made a NaN \(at blocks.1, {line_of(Root)}\)"):
            net(brim.tensor([-1.0]))
        y = net(brim.tensor([0.0], requires_grad=True))
        with pytest.raises(
            ValueError, match=rf"divide made an infinity \(at the gradient of blocks.1, {line_of(Root)}"
        ):
            y.sum().backward()
    assert brim.isnan(net(brim.tensor([-1.0]))).item()


def test_a_mask_of_infinities_is_no_anomaly(in_mode):
    run = in_mode(lambda x: brim.softmax(brim.where(x > 0, x, -brim.inf) + brim.full(2, 0.0)))
    with brim.detect_anomaly():
        assert run(brim.tensor([1.0, -1.0])).tolist() == [1, 0]


def test_errors_plans_and_files_show_where_a_node_comes_from(tmp_path):
    net, place = Net(Lookup()).hybridize(), f"blocks.1, {line_of(Lookup)}"
    net.export(tmp_path / "net.brim", brim.zeros(2))
    for model in (net, brim.load(tmp_path / "net.brim")):
        with brim.Profile() as profile:
            model(brim.zeros(2))
        assert place in profile.plans()[0].text and place in profile.table()
        with pytest.raises(IndexError, match=rf"out of range.*\(at {place}\)"):
            model(brim.ones(2))
