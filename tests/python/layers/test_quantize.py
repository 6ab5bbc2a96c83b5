import copy
import pickle

import numpy as np
import onnxruntime
import pytest

import brim
from brim import nn


def stored_weight(layer, features):
    return layer(brim.eye(features)).T


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_the_error_is_that_of_an_even_grid(bits, scale):
    """32 normal numbers span about 4.1 deviations, and rounding errs by a step over the root of 12."""
    layer = nn.Linear(256, 100, bias=False)
    weight = brim.randn(100, 256)
    layer.weight.assign(weight * scale)
    error = stored_weight(nn.quantize(layer, bits), 256) / scale - weight
    assert error.std() < 1.05 * 4.14 / (2**bits - 1) / 12**0.5


def test_a_large_column_or_a_common_offset_costs_the_others_nothing():
    weight = brim.randn(200, 64)
    for factors, offset in [(brim.where(brim.arange(64) % 32 == 0, 1000, 1), 0), (1, 100 * brim.randn(64))]:
        layer = nn.Linear(64, 200, bias=False)
        layer.weight.assign(weight * factors + offset)
        assert ((stored_weight(nn.quantize(layer, 4), 64) - offset) / factors - weight).std() < 0.1


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_an_embedding_keeps_its_dtype_its_row_of_zeros_and_its_bounds(bits, dtype, in_mode):
    table = nn.Embedding(19, 45, padding_idx=2).to(dtype)
    indices = brim.tensor([[0, 18], [2, 17]])
    expected = table(indices).detach()
    look_up = in_mode(nn.quantize(table, bits))
    found = look_up(indices)
    assert found.dtype == expected.dtype and not found[1, 0].any()
    assert abs(found - expected).max() < (0.05 if bits == 8 else 0.6)
    assert look_up(indices[:0]).shape == (0, 2, 45)
    for outside in (19, 32, -1):
        with pytest.raises(IndexError):
            look_up(indices * 0 + outside)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.attention = nn.Embedding(2048, 256), nn.MultiheadAttention(256, 4)
        self.head = nn.Linear(256, 2048)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        x = self.table(tokens)
        return self.head(x + self.attention(x, x, x)[0])


@pytest.mark.parametrize("bits", [8, 4])
def test_a_model_keeps_its_ties_and_its_size_in_every_kind_of_file(bits, tmp_path):
    net, tokens = Tied().eval(), brim.arange(7) * 200
    assert nn.quantize(net, bits=bits) is net
    assert net.head.weight is None and net.head.weight_codes is net.table.weight_codes
    assert "Linear(256, 2048" in repr(net)
    expected = net(tokens).detach()
    brim.check_consistency(net, tokens)

    net.export(tmp_path / "net.brim", tokens[:3])
    brim.onnx.export(net, tmp_path / "net.onnx", tokens[:3])
    small = (2048 + 256) * 256 * (bits + 0.5) / 8 + 4 * 3 * 256 * 256  # the input projection is no Linear
    for name in ("net.brim", "net.onnx"):
        assert small < (tmp_path / name).stat().st_size < small + 100_000
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    other = nn.quantize(Tied().eval(), bits)
    other.load_state_dict(net.state_dict())
    copies = [brim.load(tmp_path / "net.brim"), other, copy.deepcopy(net), pickle.loads(pickle.dumps(net))]
    for found in [*(each(tokens).detach() for each in copies), session.run(None, {"input": tokens.numpy()})[0]]:
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max().item())


def test_gradients_pass_through_to_what_is_still_trained(in_mode):
    layer, x = nn.quantize(nn.Linear(40, 7), 4), brim.randn(2, 3, 40).requires_grad_()
    in_mode(layer)(x).sum().backward()
    weight = stored_weight(layer, 40) - layer.bias[:, None]
    np.testing.assert_allclose(x.grad[1, 2], weight.sum(0).detach(), atol=1e-5)
    assert layer.bias.grad.tolist() == [6] * 7 and list(layer.parameters()) == [layer.bias]
    with brim.autocast():
        assert layer(x).dtype == layer(x.astype("bfloat16")).dtype == brim.bfloat16


def test_what_cannot_be_quantized_is_refused_and_left_alone():
    net = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    for options, message in [({"bits": 3}, "8 or 4"), ({"group_size": 20}, "multiple of 8")]:
        with pytest.raises(ValueError, match=message):
            nn.quantize(net, **options)
    with pytest.raises(ValueError, match="no Linear or Embedding"):
        nn.quantize(nn.ReLU())
    with brim.no_grad():
        net[1].weight[2, 3] = brim.inf
    with pytest.raises(ValueError, match=r"1\.weight: it has a NaN, an infinity"):
        nn.quantize(net)
    assert net[0].weight is not None and not list(net.buffers())
    with pytest.raises(ValueError, match="8 features"):
        nn.quantize(net[0])(brim.ones(9))
