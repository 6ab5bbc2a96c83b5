"""`F.pad`, the pad layers and `pad_image` against PyTorch: eager, hybridized, and exported and loaded."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from pad_cases import assert_same, every_way, exported, pick, with_gradient, with_random_strides

import brim
import brim.nn.functional as F
from brim import nn

MODES = ["constant", "reflect", "replicate", "circular"]
FAMILIES = {"ZeroPad": "constant", "ReflectionPad": "reflect", "ReplicationPad": "replicate", "CircularPad": "circular"}


def whole_numbers(rng, shape, dtype="float32"):
    """Their sums are exact in any order."""
    real, imaginary = rng.integers(-9, 10, (2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def draw_widths(rng, sizes, mode):
    """For `sizes`, last axis first, a list that PyTorch takes."""
    widths = []
    for size in reversed(sizes):
        crops = [-int(rng.integers(size)) if rng.random() < 0.3 else 0, 0]
        crops[1] = -int(rng.integers(size + crops[0])) if rng.random() < 0.3 else 0
        widest = {"reflect": size - 1, "circular": size + sum(crops)}.get(mode, 2 * size)
        widths += [crop or int(rng.integers(widest + 1)) for crop in crops]
    return widths


def assert_as_pytorch(rng, function, reference, array, *others):
    theirs = torch.tensor(array, requires_grad=True)
    expected = reference(theirs)
    incoming = whole_numbers(rng, expected.shape, array.dtype.name)
    expected.backward(torch.tensor(incoming))
    x, incoming = with_random_strides(rng, array), with_random_strides(rng, incoming)
    for way, run in every_way(with_gradient(function), x, incoming, *others).items():
        y, gradient = run(x, incoming, *others)
        assert_same(y, expected.detach().numpy(), (way, array.shape, function))
        assert_same(gradient, theirs.grad.numpy(), (way, array.shape, function))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("mode", MODES)
def test_matches_pytorch(mode, rank):
    rng = np.random.default_rng([MODES.index(mode), rank])
    for trial in range(25):
        shape = rng.integers(1, 7, rank + rng.integers(0 if mode == "constant" else 1, 3)).tolist()
        widths = draw_widths(rng, shape[-rank:], mode)
        options = {"mode": mode, "value": pick(rng, [None, 2.5]) if mode == "constant" else None}
        array = whole_numbers(rng, shape, pick(rng, ["float32", "float64", "complex64"]))
        reference = partial(torch.nn.functional.pad, pad=widths, **options)
        if trial % 3 == 0:
            assert_as_pytorch(rng, partial(F.pad, **options), reference, array, brim.tensor(widths, "int32"))
        else:
            assert_as_pytorch(rng, partial(F.pad, pad=widths, **options), reference, array)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("family", ["ConstantPad", *FAMILIES])
def test_layers_match_pytorch(family, rank):
    rng = np.random.default_rng([len(family), rank])
    mode, value = FAMILIES.get(family, "constant"), [3.5] if family == "ConstantPad" else []
    for trial in range(8):
        array = whole_numbers(rng, rng.integers(2, 6, rank + 1 + trial % 2))
        widths = 1 if trial < 2 else draw_widths(rng, array.shape[-rank:], mode)
        reference = getattr(torch.nn, f"{family}{rank}d")(widths, *value)
        padding = brim.tensor(widths) if trial % 3 == 0 else widths
        assert_as_pytorch(rng, getattr(nn, f"{family}{rank}d")(padding, *value), reference, array)
        assert_as_pytorch(rng, getattr(nn, f"Pad{rank}D")(padding, mode, *value), reference, array)


@pytest.mark.parametrize("data_format", ["NCL", "NLC", "NCHW", "NHWC", "NCDHW", "NDHWC"])
@pytest.mark.parametrize("mode", MODES)
def test_a_data_format_moves_the_channels(mode, data_format):
    rng = np.random.default_rng([MODES.index(mode), *data_format.encode()])
    rank, channels = len(data_format) - 2, data_format.index("C")
    array = whole_numbers(rng, rng.integers(2, 6, rank + 2))
    widths = draw_widths(rng, np.moveaxis(array, channels, 1).shape[2:], mode)

    def reference(x):
        return torch.nn.functional.pad(x.movedim(channels, 1), widths, mode).movedim(1, channels)

    layer = getattr(nn, f"Pad{rank}d")(widths, mode, data_format=data_format)
    assert_as_pytorch(rng, partial(F.pad, pad=widths, mode=mode, data_format=data_format), reference, array)
    assert_as_pytorch(rng, layer, reference, array)
    assert_as_pytorch(rng, layer, lambda x: reference(x[None])[0], array[0])


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (4, 3, 2)),
        ({"data_format": "NLC"}, (2, 3, 4)),
        ({"pad_from_left_axis": True}, (2, 3, 4)),
        ({"data_format": "NCL", "pad_from_left_axis": False}, (4, 3, 2)),
    ],
)
def test_a_pair_for_every_axis(options, shape):
    assert F.pad(brim.zeros((1, 1, 1)), [1, 0, 2, 0, 3, 0], **options).shape == shape


@pytest.mark.parametrize("padding", [1, (2, 1), "same", "valid"])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions_pad_as_pytorch(mode, padding):
    rng = np.random.default_rng(0)
    ours, theirs = (
        kit.Conv2d(2, 3, (4, 3), padding=padding, dilation=(1, 2), padding_mode=mode) for kit in (nn, torch.nn)
    )
    state = {name: torch.tensor(whole_numbers(rng, value.shape)) for name, value in theirs.state_dict().items()}
    ours.load_state_dict(state)
    theirs.load_state_dict(state)
    assert_as_pytorch(rng, ours, theirs, whole_numbers(rng, (2, 2, 6, 7)))


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_pad_image(mode, order):
    rng = np.random.default_rng([len(mode), *order.encode()])
    channels = order.index("C")
    for _ in range(6):
        array = whole_numbers(rng, rng.integers(2, 7, 4))
        widths = left, right, top, bottom = draw_widths(rng, np.moveaxis(array, channels, 1).shape[2:], mode)
        options = {"pad_t": top, "pad_l": left, "pad_b": bottom, "pad_r": right, "mode": mode, "order": order}
        options["value"] = 7 if mode == "constant" else 0

        def reference(x, widths=widths, value=options["value"]):
            padded = torch.nn.functional.pad(x.movedim(channels, 1), widths, mode.replace("edge", "replicate"), value)
            return padded.movedim(1, channels)

        assert_as_pytorch(rng, partial(brim.pad_image, **options), reference, array)
        assert_as_pytorch(rng, lambda x, options=options: brim.invoke("PadImage", [x], **options), reference, array)


def test_a_file_keeps_the_rules_that_depend_on_sizes():
    reflect, circular, replicate = (
        exported(partial(F.pad, pad=widths, mode=mode, value=7), brim.zeros((1, 5)))
        for mode, widths in (("reflect", (0, 3)), ("circular", (-1, 2)), ("replicate", (1, 1)))
    )
    with pytest.raises(ValueError, match=r"width 3 on axis 1 \(length, right side\) must be less than its size 3"):
        reflect(brim.zeros((1, 3)))
    assert circular(brim.tensor([[1.0, 2, 3, 4, 5]])).tolist() == [[2, 3, 4, 5, 2, 3]]
    with pytest.raises(ValueError, match="nothing to wrap"):
        circular(brim.zeros((1, 1)))
    assert replicate(brim.zeros((1, 0))).tolist() == [[7, 7]]
    assert replicate(brim.ones((1, 1))).tolist() == [[1, 1, 1]]


def test_a_layer_prints_copies_and_follows_its_attributes():
    layer, x = nn.ConstantPad1d(1, 3.5).hybridize(), brim.ones(1)
    assert (repr(layer), layer.padding) == ("ConstantPad1d((1, 1), value=3.5)", (1, 1))
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert twin(x).tolist() == [3.5, 1, 3.5]
    layer.padding, layer.value = (0, 2), 9
    assert layer(x).tolist() == [1, 9, 9]


def test_widths_in_a_buffer_may_change():
    widths = nn.Buffer(brim.tensor([1, 0]))
    layer = nn.ZeroPad1d(widths).hybridize()
    assert layer(brim.ones(1)).tolist() == [0, 1]
    widths.assign(brim.tensor([0, 2]))
    assert layer(brim.ones(1)).tolist() == [1, 0, 0]


def test_a_layer_made_under_a_trace_takes_its_widths_from_an_input():
    function = brim.hybridize(lambda x, widths: nn.ZeroPad1d(widths)(x))
    assert function(brim.ones(1), brim.tensor([1, 0])).tolist() == [0, 1]
    assert function(brim.ones(1), brim.tensor([0, 2])).tolist() == [1, 0, 0]


X = brim.zeros((1, 2, 3, 4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.pad(np.zeros(3), (1, 1)), TypeError, "x must be a brim.Tensor, not ndarray"),
        (lambda: F.pad(None, (1, 1)), TypeError, "x must be a brim.Tensor, not NoneType"),
        (lambda: F.pad(X, (1.0, 1)), TypeError, "pad: expected an integer, and got float"),
        (lambda: F.pad(X, brim.ones(2)), TypeError, "integers"),
        (lambda: F.pad(X, (1, 1), value="0"), TypeError, "value: expected a number"),
        (lambda: F.pad(X, (1, 1, 1)), ValueError, "must hold pairs"),
        (lambda: F.pad(X, [1] * 10), ValueError, "only 4 axes"),
        (lambda: F.pad(X, (1, 1), "mean"), ValueError, "one of constant, reflect, replicate, circular"),
        (lambda: F.pad(X, (0, 0, 3, 0), "reflect"), ValueError, r"3 on axis 2 \(height, top side\).* size 3"),
        (lambda: F.pad(X, (1, 1), data_format="NCL"), ValueError, "NCL is for 3 axes"),
        (lambda: F.pad(X, (1, 1), data_format="HWCN"), ValueError, "'HWCN' is not one of"),
        (lambda: nn.ZeroPad2d((1, 1)), ValueError, "ZeroPad2d: padding must be one integer or a list of 4"),
        (lambda: nn.ZeroPad2d(1.5), TypeError, "padding: expected an integer"),
        (lambda: nn.ConstantPad2d(1, "0"), TypeError, "value: expected a number"),
        (lambda: nn.Pad2d(1, data_format="NCL"), ValueError, "must be NCHW or NHWC"),
        (lambda: nn.Pad1d(1)(X), ValueError, "Pad1d: the input needs 3 axes"),
        (lambda: nn.ReflectionPad1d(1)(X), ValueError, "ReflectionPad1d: the input needs 3 axes"),
        (lambda: nn.ZeroPad3d(1)(X[0, 0]), ValueError, "at least 3 axes"),
        (lambda: brim.pad_image(X[0]), ValueError, "must have 4 axes"),
        (lambda: brim.pad_image(X, mode="wrap"), ValueError, "one of constant, edge, reflect"),
        (lambda: brim.pad_image(X, order="CHWN"), ValueError, "'CHWN' is not one of"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
