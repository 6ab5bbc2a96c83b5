"""The benchmarked models at small sizes, where they are tests."""

import sys
import time
from pathlib import Path

import pytest
import torch
from twins import make_twins

import brim

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import networks


def test_the_cropped_style_net_is_exported_at_one_size_and_runs_at_any(tmp_path):
    ours, theirs = make_twins(networks.style, "float32")

    class Cropped(brim.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = ours

        def forward(self, x):
            return self.net(x)[..., : x.shape[2], : x.shape[3]]

    Cropped().export(tmp_path / "style.brim", brim.rand(1, 3, 32, 32))
    loaded = brim.load(tmp_path / "style.brim")
    for shape in [(1, 3, 32, 32), (2, 3, 45, 30), (1, 3, 19, 71)]:
        x = torch.rand(shape)
        expected = theirs(x)[..., : shape[2], : shape[3]].detach()
        assert loaded(x).shape == shape
        assert abs(loaded(x) - brim.tensor(expected)).max() <= 1e-4 * expected.abs().max().item()


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_resnet_with_folded_norms_matches_pytorch(name):
    theirs, ours = (getattr(networks, name)(library.nn) for library in (torch, brim))
    x = torch.rand(2, 3, 64, 64)
    with torch.no_grad(), brim.no_grad():
        theirs(x)  # moves the running statistics
        ours.load_state_dict(theirs.state_dict())
        expected = theirs.eval()(x)
        with brim.Profile() as profile:
            actual = ours.eval().hybridize()(brim.tensor(x))
    assert abs(actual - brim.tensor(expected)).max() <= 1e-4 * expected.abs().max().item()
    assert "scale_shift" not in profile.plans()[-1].text


def test_planning_time_grows_about_linearly():
    def seconds(blocks):
        def function(x):
            for _ in range(blocks):  # five nodes, and about twice as many for their gradients
                x = brim.tanh(brim.pad(x, 1, "wrap")[1:-1] * x.sum(keepdims=True))
            return x

        times = []
        for _ in range(3):
            start = time.thread_time()
            brim.hybridize(function)(brim.rand(8).requires_grad_()).sum().backward()
            times.append(time.thread_time() - start)
        return min(times)

    small, large = seconds(200), seconds(2000)
    assert large < 40 * small  # 10 if linear, somewhat more as it outgrows the caches, and 100 if quadratic
