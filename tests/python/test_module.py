"""Modules that are written in Python."""

import copy
import gc
import pickle
import subprocess
import weakref
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from twins import assert_close, assert_same_call, assert_same_state, make_twins

import brim
from brim import nn


class Body:
    """A model with every kind of member, for either library."""

    def build(self, nn, library):
        self.scale = nn.Parameter(library.ones(4))
        self.register_buffer("shift", library.full((4,), 0.5))
        self.register_buffer("scratch", library.ones(1), persistent=False)
        self.blocks = nn.ModuleList([nn.Linear(4, 4) for _ in range(3)])
        self.blocks[2].weight = self.blocks[0].weight
        self.blocks[1].bias.requires_grad_(False)
        self.heads = nn.ModuleDict({"wide": nn.Sequential(OrderedDict(norm=nn.BatchNorm1d(4), fc=nn.Linear(4, 2)))})
        self.gains = nn.ParameterList([nn.Parameter(library.ones(2))])
        self.offsets = nn.ParameterDict({"last": nn.Parameter(library.zeros(2))})
        self.factor = 2

    def forward(self, x):
        for block in self.blocks:
            x = block(x * self.scale + self.shift * self.scratch) / self.factor
        return self.heads["wide"](x) * self.gains[0] + self.offsets["last"]


class Ours(Body, nn.Module):
    def __init__(self):
        super().__init__()
        self.build(nn, brim)


class Theirs(Body, torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.build(torch.nn, torch)


@pytest.fixture
def twins():
    return make_twins(lambda library: Ours() if library is nn else Theirs())


def batch(size=5):
    return torch.randn(size, 4).double()


@pytest.mark.parametrize("listing", ["named_parameters", "named_buffers", "named_children", "named_modules"])
def test_names_are_pytorchs(twins, listing):
    ours, theirs = ([name for name, _ in getattr(net, listing)()] for net in twins)
    assert ours == theirs


@pytest.mark.parametrize("hybridized", [False, True])
def test_trains_as_pytorch_does(twins, hybridized):
    ours, theirs = twins
    ours.hybridize(hybridized)
    optimizers = brim.optim.SGD(ours.parameters(), 0.05), torch.optim.SGD(theirs.parameters(), 0.05)
    for step in range(10):
        ours.factor = theirs.factor = 2 + step // 4
        assert_same_call(ours, theirs, [batch(3 + step % 3)], 1e-8)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_same_state(ours, theirs, 1e-8)


def test_the_exported_file_runs_in_python_and_in_cpp(twins, tmp_path):
    ours, theirs = twins
    ours.export(tmp_path / "net.brim", brim.tensor(batch(2)))
    assert ours.training
    x = batch(7)
    loaded = brim.load(tmp_path / "net.brim")
    assert_close(loaded(x), theirs.eval()(x))
    assert [name for name, _ in loaded.named_parameters()] == [name for name, _ in theirs.named_parameters()]

    np.save(tmp_path / "x.npy", x.numpy())
    subprocess.run(
        [Path(brim.__file__).parent / "bin" / "brim", "run", "net.brim", "x.npy", "-o", "y.npy"],
        cwd=tmp_path,
        check=True,
    )
    assert_close(brim.load_npy(tmp_path / "y.npy"), theirs(x))


def test_a_loaded_model_can_be_tuned_saved_and_pickled(twins, tmp_path):
    ours, theirs = twins
    ours.export(tmp_path / "net.brim", brim.tensor(batch()))
    loaded = brim.load(tmp_path / "net.brim").requires_grad_()
    assert_same_call(loaded, theirs.eval().requires_grad_(), [batch()])
    brim.optim.SGD(loaded.parameters(), 0.1).step()
    torch.optim.SGD(theirs.parameters(), 0.1).step()
    loaded.save(tmp_path / "tuned.brim")
    x = batch()
    for found in (loaded, brim.load(tmp_path / "tuned.brim"), pickle.loads(pickle.dumps(loaded))):
        assert_close(found(x), theirs(x))


def test_several_inputs_and_named_outputs(tmp_path):
    class Pair(nn.Module):
        def forward(self, a, b):
            return {"sum": a + b, "rows": a.shape[0] * b}

    Pair().export(tmp_path / "pair.brim", brim.ones((2, 1)), brim.ones(1), input_names=["a", "b"])
    loaded = brim.load(tmp_path / "pair.brim")
    assert (loaded.input_names, loaded.output_names) == (["a", "b"], ["sum", "rows"])
    results = loaded.run({"a": brim.ones((3, 1)), "b": [2.0]})
    assert {name: x.tolist() for name, x in results.items()} == {"sum": [[3], [3], [3]], "rows": [6]}


def test_load_errors(tmp_path):
    with pytest.raises(FileNotFoundError):
        brim.load(tmp_path / "none.brim")
    (tmp_path / "text.brim").write_text("no model")
    with pytest.raises(brim.FileError, match=r"text\.brim"):
        brim.load(tmp_path / "text.brim")


def test_load_state_dict_reports_keys(twins):
    ours, theirs = twins
    state = theirs.state_dict()
    state["extra"] = state.pop("scale")
    state["shift"] = torch.full((4,), 9.0)
    with pytest.raises(ValueError, match="missing keys: scale; unexpected keys: extra"):
        ours.load_state_dict(state)
    assert ours.shift.tolist() == [0.5] * 4
    assert ours.load_state_dict(state, strict=False) == (["scale"], ["extra"])
    assert ours.shift.tolist() == [9] * 4
    with pytest.raises(ValueError, match=r"'shift' has shape \(3"):
        ours.load_state_dict({"shift": np.ones(3)}, strict=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("hybridized", [False, True])
def test_a_copy_has_cells_of_its_own(twins, duplicate, hybridized):
    ours, theirs = twins
    ours.hybridize(hybridized).eval()(brim.tensor(batch()))
    twin = duplicate(ours)
    for parameter in ours.parameters():
        parameter.assign(0)
    assert twin.blocks[2].weight is twin.blocks[0].weight
    assert_same_call(twin, theirs.eval(), [batch()])
    assert_same_state(twin, theirs)


def test_members_can_be_replaced_after_a_trace(twins):
    ours, theirs = twins
    ours.hybridize()(brim.tensor(batch()))
    ours.blocks[1], theirs.blocks[1] = make_twins(lambda library: library.Linear(4, 4))
    del ours.blocks[0], theirs.blocks[0]
    ours.scale, theirs.scale = (
        nn.Parameter(brim.full(4, 3, "float64")),
        torch.nn.Parameter(torch.full((4,), 3.0).double()),
    )
    ours.load_state_dict(theirs.state_dict())
    assert_same_call(ours, theirs, [batch()])


def test_a_buffer_that_forward_updates(in_mode):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(brim.zeros(()))

        def forward(self, x):
            self.total += 1
            self.total = self.total + x.sum()
            return self.total * 1

    counter = in_mode(Counter())
    assert [counter(brim.ones(2)).item() for _ in range(3)] == [3, 6, 9]


def test_containers_act_as_lists_and_dicts():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.Sequential(a).append(b).insert(0, c)
    assert (list(layers), list(layers[1:]), layers[-1], layers.pop(0), len(layers)) == ([c, a, b], [a, b], b, c, 2)
    assert repr(layers) == "Sequential(\n  (0): ReLU()\n  (1): Tanh()\n)"
    with pytest.raises(IndexError):
        layers[2]
    named = nn.ModuleDict([("x", a), ("y", b)])
    assert (named.pop("x"), dict(named), "x" in named) == (a, {"y": b}, False)
    with pytest.raises(TypeError, match=r"nn\.Module"):
        nn.ModuleList([len])


def test_a_plain_tensor_does_not_replace_a_parameter():
    with pytest.raises(TypeError, match=r"takes an nn\.Parameter"):
        nn.Linear(2, 2).weight = brim.ones((2, 2))


def test_a_hybridized_module_is_freed():
    net = Ours().hybridize()
    net(brim.ones((2, 4))).sum().backward()
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None


def test_data_loader():
    loader = brim.data.DataLoader(np.arange(10), brim.arange(10) * 2, batch_size=4, shuffle=True)
    first, second = ([(x.tolist(), y.tolist()) for x, y in loader] for _ in range(2))
    assert [len(x) for x, _ in first] == [4, 4, 2] and len(loader) == 3 and first != second
    assert sorted(pair for x, y in first for pair in zip(x, y, strict=True)) == [(i, 2 * i) for i in range(10)]
    assert len(brim.data.DataLoader(np.arange(10), batch_size=4, drop_last=True)) == 2


def test_a_pickle_of_version_0_1_goes_on_training():
    with (Path(__file__).parents[1] / "data/modules-0.1.pickle").open("rb") as file:
        (net, attention, loss, optimizer, schedule, x), losses = pickle.load(file), pickle.load(file)
    assert net[6].antialias is False  # an option that is newer than the file
    for expected in losses:
        optimizer.zero_grad()
        y = net(x)
        value = loss(attention(y, y, y)[0], brim.ones((3, 4), "int64"))
        assert value.item() == pytest.approx(expected, rel=1e-4)
        value.backward()
        optimizer.step()
        schedule.step()
