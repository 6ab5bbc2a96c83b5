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


@pytest.mark.parametrize("channels", [(1, 8), (3, 16), (16, 3), (33, 7), (16, 16), (6, 10), (64, 34)])
@pytest.mark.parametrize(
    ("kernel", "stride", "width"), [(1, 1, 8), (3, 1, 9), (3, 2, 10), (2, 2, 7), (3, 1, 10), (5, 2, 15)]
)
def test_a_nan_reaches_only_its_own_sums(in_mode, channels, kernel, stride, width):
    def results(x, weight, grad):
        x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
        y = brim.nn.functional.conv2d(x, weight, stride=stride)
        return y, *brim.grad([y], [x, weight], [grad])

    side = (width - kernel) // stride + 1
    x, weight = brim.rand(2, channels[0], width, width), brim.rand(*channels[::-1], kernel, kernel)
    grad = brim.rand(2, channels[1], side, side)
    x[0, 0, 4, 4] = x[1, -1, 0, -1] = x[1, 0, 3, 0] = grad[0, 0, 1, 1] = brim.nan
    expected = results(*(each.astype("float64") for each in (x, weight, grad)))
    found = in_mode(results)(*(each.astype("bfloat16") for each in (x, weight, grad)))
    assert [brim.array_equal(brim.isnan(a), brim.isnan(b)) for a, b in zip(found, expected, strict=True)] == [True] * 3


@pytest.mark.parametrize(("rows", "depth", "columns"), [(10, 2049, 200), (3000, 333, 3), (100, 333, 100)])
def test_a_nan_reaches_only_its_own_row_of_a_product(rows, depth, columns):
    a = brim.rand(rows, depth)
    a[5, 0] = brim.nan
    assert brim.isnan(a.astype("bfloat16") @ brim.rand(depth, columns).astype("bfloat16")).sum() == columns
