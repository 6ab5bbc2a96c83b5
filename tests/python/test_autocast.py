"""Mixed precision against PyTorch's."""

import pytest
import torch
from twins import make_twins

import brim


def network(nn):
    image_layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Tanh(), nn.ConvTranspose2d(16, 4, 2, 2)]
    return nn.Sequential(*image_layers, nn.Flatten(), nn.Linear(400, 5))


def test_products_are_bfloat16_and_weights_stay_float32(in_mode):
    ours, theirs = make_twins(network, "float32")
    x, labels = torch.randn(8, 3, 7, 7), torch.randint(5, (8,))
    with torch.autocast("cpu"):
        expected_scores = theirs(x)
        expected = torch.nn.functional.cross_entropy(expected_scores, labels)
    expected.backward()

    @in_mode
    def step(x, labels):
        with brim.autocast():
            scores = ours(x)
            loss = brim.nn.functional.cross_entropy(scores, labels)
        loss.backward()
        return scores, loss

    scores, loss = step(brim.tensor(x), brim.tensor(labels))
    assert (scores.dtype, loss.dtype) == (brim.bfloat16, brim.float32)
    assert abs(scores - brim.tensor(expected_scores)).max() <= 3e-2 * expected_scores.abs().max().item()
    for layer in (0, 1, 3, 5):
        own, wanted = ours[layer].weight.grad, brim.tensor(theirs[layer].weight.grad)
        assert own.dtype == brim.float32 and abs(own - wanted).max() <= 3e-2 * abs(wanted).max()


def test_a_hybridized_call_follows_the_scope_around_it():
    product, x = brim.hybridize(brim.matmul), brim.full((1, 1), 1 + 2**-10)
    assert product(x, x).item() == (1 + 2**-10) ** 2
    with brim.autocast():
        assert product(x, x).item() == 1
        assert product(x.astype("float64"), x).dtype == brim.float64
        with brim.autocast(enabled=False):
            assert product(x, x).dtype == brim.float32
    assert brim.autocast("float16")(product)(x, x).item() == 1 + 2**-9
    with pytest.raises(TypeError, match="bfloat16 or float16"), brim.autocast("int8"):
        pass
