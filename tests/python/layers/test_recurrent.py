"""RNN, GRU, LSTM and their cells against PyTorch's."""

import inspect
import itertools

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from twins import assert_close, make_twins

import brim
from brim import nn

KINDS = [("LSTM", {}), ("LSTM", {"proj_size": 2}), ("GRU", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]
OPTIONS = [
    {"num_layers": layers, "bias": bias, "batch_first": first, "bidirectional": both}
    for layers, bias, first, both in itertools.product((1, 2), *[(False, True)] * 3)
]


def flat(value):
    return [x for item in value for x in flat(item)] if isinstance(value, tuple) else [value]


def assert_same(ours, theirs, call_ours, call_theirs, tensors):
    """The results, and the gradients for the tensors and the weights."""
    theirs_given = [x.detach().requires_grad_() for x in tensors]
    ours_given = [brim.tensor(x, requires_grad=True) for x in tensors]
    actual, expected = flat(call_ours(*ours_given)), flat(call_theirs(*theirs_given))
    actual += brim.grad(sum(y.sin().sum() for y in actual), [*ours_given, *ours.parameters()])
    expected += torch.autograd.grad(sum(y.sin().sum() for y in expected), [*theirs_given, *theirs.parameters()])
    for found, wanted in zip(actual, expected, strict=True):
        assert_close(found, wanted)


def with_states(layer, **options):
    return lambda x, *states: layer(x, states if len(states) == 2 else states[0] if states else None, **options)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("name", "own"), KINDS)
def test_layer(name, own, options, in_mode):
    ours, theirs = make_twins(lambda library: getattr(library, name)(3, 4, **own, **options))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    call = with_states(in_mode(ours))
    for shape in [(5, 2, 3), (6, 3)]:
        x = torch.randn(shape).double()
        states = [torch.randn_like(state) for state in flat(theirs(x)[1])]
        for tensors in ([x], [x, *states]):
            assert_same(ours, theirs, call, with_states(theirs), tensors)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("name", "own"), KINDS)
def test_lengths_act_as_a_packed_sequence(name, own, batch_first, in_mode):
    ours, theirs = make_twins(
        lambda library: getattr(library, name)(3, 4, 2, **own, bidirectional=True, batch_first=batch_first)
    )
    lengths, x = torch.tensor([2, 5, 1, 4]), torch.randn(4, 5, 3).double()
    x[0, 2:] = torch.nan

    def packed(x):
        y, states = theirs(pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False))
        return pad_packed_sequence(y, batch_first)[0], states

    call = in_mode(ours)
    assert_same(
        ours, theirs, lambda x: call(x, lengths=brim.tensor(lengths)), packed, [x if batch_first else x.swapaxes(0, 1)]
    )


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("name", "own"), [kind for kind in KINDS if "proj_size" not in kind[1]])
def test_cell(name, own, bias, in_mode):
    ours, theirs = make_twins(lambda library: getattr(library, name + "Cell")(3, 4, bias, **own))
    assert list(inspect.signature(type(ours).__init__).parameters) == list(
        inspect.signature(type(theirs).__init__).parameters
    )
    for shape in [(2, 3), (3,)]:
        x = torch.randn(shape).double()
        for tensors in ([x], [x, *map(torch.randn_like, flat(theirs(x)))]):
            assert_same(ours, theirs, with_states(in_mode(ours)), with_states(theirs), tensors)


def test_dropout_acts_between_layers_in_training(in_mode):
    ours, theirs = make_twins(lambda library: library.GRU(3, 4, 2, dropout=1.0))
    for training in (True, False):
        x = torch.randn(5, 2, 3).double()
        assert_close(in_mode(ours.train(training))(brim.tensor(x))[0], theirs.train(training)(x)[0])


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_a_file_runs_at_any_length(name, tmp_path):
    ours, theirs = make_twins(lambda library: getattr(library, name)(8, 16, 2, bidirectional=True), "float32")
    ours.export(tmp_path / "net.brim", brim.randn(5, 2, 8))
    loaded = brim.load(tmp_path / "net.brim")
    for shape in [(1, 1, 8), (300, 3, 8)]:
        x = torch.randn(shape)
        for actual, expected in zip(loaded(brim.tensor(x)), flat(theirs(x)), strict=True):
            assert_close(actual, expected, 1e-5)


def test_autocast_keeps_the_states_in_float32(in_mode):
    ours, theirs = make_twins(lambda library: library.LSTM(3, 4), "float32")
    x = torch.randn(5, 2, 3)
    with brim.autocast():
        y = in_mode(ours)(brim.tensor(x))[0]
    assert_close(y, theirs(x)[0], 2e-2)
    y.sum().backward()
    assert ours.weight_hh_l0.grad.dtype == brim.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.LSTM(3, 4, proj_size=4), ValueError, "proj_size"),
        (lambda: nn.GRU(3, 0), ValueError, "at least 1"),
        (lambda: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "one of tanh, relu"),
        (lambda: nn.GRU(3, 4)(brim.ones((5, 2, 4))), ValueError, "expected 3 features"),
        (lambda: nn.GRU(3, 4)(brim.ones((5, 2, 3)), brim.ones((1, 3, 4))), ValueError, r"needs shape \(1, 2, 4\)"),
        (lambda: nn.LSTM(3, 4)(brim.ones((5, 2, 3)), brim.ones((1, 2, 4))), ValueError, "takes h and c"),
        (lambda: nn.GRU(3, 4)(brim.ones((5, 2, 3)), lengths=[6, 1]), IndexError, "lengths.* 6 is out of range"),
        (lambda: nn.GRU(3, 4)(brim.ones((5, 2, 3)), lengths=[2.0, 1.0]), TypeError, "lengths must be integers"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
