"""Transformers, computed weights, forward hooks, averages and summaries, against PyTorch."""

import copy
import pickle

import pytest
import torch
from twins import assert_close, assert_same_call, assert_same_state, make_twins

import brim
from brim import nn
from brim.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "activation": "gelu", "bias": False, "batch_first": True}]
)
@pytest.mark.parametrize("hybridized", [False, True])
def test_transformer(options, hybridized):
    ours, theirs = make_twins(lambda n: n.Transformer(8, 2, 2, 2, 12, 0.0, **options))
    assert_same_state(ours, theirs)
    assert_same_call(ours.hybridize(hybridized), theirs, [normal(4, 4, 8), normal(4, 4, 8)])
    src, tgt, padding = normal(4, 4, 8), normal(4, 4, 8), torch.arange(4) > torch.arange(4)[:, None]

    def masked(net, t):
        causal = t.nn.Transformer.generate_square_subsequent_mask(4, dtype=t.float64)
        masks = {"src_key_padding_mask": t.as_tensor(padding), "memory_key_padding_mask": t.as_tensor(padding)}
        return net(t.as_tensor(src), t.as_tensor(tgt), tgt_mask=causal, tgt_is_causal=True, **masks)

    assert_close(masked(ours, brim), masked(theirs, torch))


def test_an_encoder_and_a_decoder_alone():
    encoders = make_twins(lambda n: n.TransformerEncoder(n.TransformerEncoderLayer(8, 2, 12, 0.0), 2, n.LayerNorm(8)))
    assert_same_call(*encoders, [normal(5, 3, 8)])
    decoders = make_twins(lambda n: n.TransformerDecoder(n.TransformerDecoderLayer(8, 2, 12, 0.0), 2))
    assert_same_call(*decoders, [normal(4, 3, 8), normal(5, 3, 8)])


@pytest.mark.parametrize(
    ("layer", "function", "rank"),
    [(nn.Dropout1d, F.dropout1d, 1), (nn.Dropout2d, F.dropout2d, 2), (nn.Dropout3d, F.dropout3d, 3)],
)
def test_dropout_of_whole_channels(layer, function, rank, in_mode):
    brim.manual_seed(0)
    x = brim.ones((50, 80, *[2] * rank))
    for call in (layer(0.75), lambda y: function(y, 0.75)):
        channels = in_mode(call)(x).reshape(4000, -1)
        assert brim.unique(channels, axis=0).tolist() == [[0] * 2**rank, [4] * 2**rank]
        assert abs((channels[:, 0] > 0).sum().item() - 1000) < 110  # four standard deviations
    assert brim.array_equal(layer(0.75).eval()(x), x)


def test_prelu_and_the_weights_of_a_loss():
    ours, theirs = make_twins(lambda n: n.PReLU(3))
    assert_same_call(ours, theirs, [normal(2, 3, 4)])
    weights = {"weight": normal(3).abs(), "pos_weight": normal(3).abs()}
    ours, theirs = make_twins(lambda n: n.BCEWithLogitsLoss(**weights))
    assert_same_state(ours, theirs)
    assert_same_call(ours, theirs, [normal(2, 3), normal(2, 3).sigmoid()])


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda n: n.utils.weight_norm(n.Conv1d(3, 4, 2)), "weight"),
        (lambda n: n.utils.weight_norm(n.Linear(5, 2), dim=None), "weight"),
        (lambda n: n.utils.spectral_norm(n.ConvTranspose1d(3, 4, 2), n_power_iterations=2), "spectral"),
        (lambda n: n.utils.spectral_norm(n.Linear(5, 2)), "spectral"),
    ],
)
def test_computed_weights(make, kind, hybridized, tmp_path):
    ours, theirs = make_twins(make)
    ours.hybridize(hybridized)
    for _ in range(2):
        assert_same_call(ours, theirs, [normal(2, 3, 5)])
        assert_same_state(ours, theirs)
    x = normal(2, 3, 5)
    expected = theirs.eval()(x)
    assert_close(ours.eval().weight, theirs.weight)
    ours.export(tmp_path / "net.brim", brim.tensor(x))
    copies = [copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), brim.load(tmp_path / "net.brim")]
    getattr(nn.utils, f"remove_{kind}_norm")(ours)
    assert list(ours.state_dict()) == ["bias", "weight"] and isinstance(ours.weight, nn.Parameter)
    for net in (ours, *copies):
        assert_close(net(brim.tensor(x)), expected)
    assert not hasattr(nn.ReLU(), "weight")


@pytest.mark.parametrize("hybridized", [False, True])
def test_forward_hooks(hybridized, tmp_path):
    net = nn.Sequential(nn.Identity()).hybridize(hybridized)
    x, options, seen = brim.tensor(2), {"scale": 3}, []
    assert net(x).item() == 2
    before = net[0].register_forward_pre_hook(lambda layer, args: args[0] + 1)
    net[0].register_forward_hook(lambda layer, args, output: output * options["scale"])
    with net.register_forward_hook(lambda layer, args, kwargs, output: seen.append(output.item()), with_kwargs=True):
        net(x)
        options["scale"] = 5
        net(x)
    before.remove()
    assert (net(x).item(), seen) == (10, [9, 15])
    net.export(tmp_path / "net.brim", x)
    assert brim.load(tmp_path / "net.brim")(x).item() == 10


def test_a_hook_cannot_keep_a_value_of_a_graph():
    net, kept = nn.Sequential(nn.ReLU()).hybridize(), []
    net[0].register_forward_hook(lambda layer, args, output: kept.append(output))
    with pytest.raises(ValueError, match="outlives the call"):
        net(brim.ones(1))


@pytest.mark.parametrize("decay", [None, 0.9])
def test_averaged_model(decay, in_mode):
    ours, theirs = make_twins(lambda n: n.Sequential(n.Linear(2, 3), n.BatchNorm1d(3)))
    averages = [
        utils.AveragedModel(net, multi_avg_fn=decay and utils.get_ema_multi_avg_fn(decay))
        for utils, net in ((brim.optim.swa_utils, ours), (torch.optim.swa_utils, theirs))
    ]
    update = in_mode(lambda: averages[0].update_parameters(ours))
    for _ in range(3):
        theirs.load_state_dict({name: x + torch.randint_like(x, 5) for name, x in theirs.state_dict().items()})
        ours.load_state_dict(theirs.state_dict())
        update()
        averages[1].update_parameters(theirs)
    # PyTorch's equal average divides in float32.
    assert_same_state(*averages, 1e-10 if decay else 1e-6)


def test_summary():
    net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).hybridize()
    assert nn.summary(net, brim.randn(2, 4)).splitlines()[1:] == [
        "0      Linear       (2, 3)          15",
        "1      BatchNorm1d  (2, 3)           6",
        "       Sequential   (2, 3)          21",
        "21 parameters, of which 21 are trained",
    ]
    assert net[1].num_batches_tracked.item() == 0
