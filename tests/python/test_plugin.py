"""The example's plug-in from Python."""

import multiprocessing
from pathlib import Path

import numpy as np
import pytest
import torch

import brim

PLUGIN = Path(brim.__file__).parents[2] / "examples" / "librecurrence.so"
needs_plugin = pytest.mark.skipif(not PLUGIN.exists(), reason="the examples are not built")


def recurrence(a, x):
    return brim.invoke("example.recurrence", [a, x], reverse=True)


def in_process_of_its_own(test):
    """An operator stays registered, and other tests go through all of them."""

    def forked(tmp_path):
        child = multiprocessing.get_context("fork").Process(target=test, args=(tmp_path,))
        child.start()
        child.join()
        assert child.exitcode == 0

    return forked


@needs_plugin
@in_process_of_its_own
def test_an_operator_of_a_plugin_differentiates_hybridizes_and_exports(tmp_path):
    class Net(brim.nn.Module):
        def forward(self, a, x):
            return recurrence(a.T, x.T)

    for _ in range(2):
        brim.load_plugin(PLUGIN)
    theirs = [torch.rand(6, 3, requires_grad=True) for _ in range(2)]
    states = [torch.zeros(3)]
    for a, x in zip(theirs[0].flip(0), theirs[1].flip(0), strict=True):
        states.insert(0, a * states[0] + x)
    expected = torch.stack(states[:-1], 1)
    slopes = torch.autograd.grad(expected.square().sum(), theirs)

    Net().export(tmp_path / "net.brim", brim.rand(2, 2), brim.rand(2, 2))
    for net in (Net(), Net().hybridize(), brim.load(tmp_path / "net.brim")):
        ours = [brim.tensor(x.detach(), requires_grad=True) for x in theirs]
        y = net(*ours)
        for found, wanted in zip([y, *brim.grad(y.square().sum(), ours)], [expected, *slopes], strict=True):
            np.testing.assert_allclose(found.detach().numpy(), wanted.detach(), rtol=1e-5)


def test_what_is_not_a_plugin_is_refused(tmp_path):
    (tmp_path / "text.so").write_text("not a library\n" * 20)
    for path, message in [
        (tmp_path / "missing.so", "No such file"),
        (tmp_path / "text.so", "invalid ELF header"),
        (brim._core.__file__, "not a plug-in"),
    ]:
        with pytest.raises(OSError, match=message):
            brim.load_plugin(path)
