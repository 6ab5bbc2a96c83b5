"""Values and derivatives at zeros, infinities, huge and tiny numbers, masked entries and empty batches."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch
from onnx_cases import exported, runtime

import brim
import brim.nn.functional as F
from brim import inf, nan, nn

EXTREMES = np.float32([0, -0.0, 1e-30, -1e-30, 0.5, -2.5, 20, -20, 95, -95, 1e14, -1e14, 3e38, -3e38])


def derivatives(function, x, order=1):
    """The value, and then the gradient of the sum of the one before."""
    x = brim.tensor(x, requires_grad=True)
    results = [function(x)]
    for _ in range(order):
        results.append(brim.grad(results[-1].sum(), x, create_graph=True)[0])
    return [result.numpy() for result in results]


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected, np.float32), rtol=1e-5, atol=0)


def assert_like_float64(ours, theirs, x, order):
    """In float64 PyTorch has the range for all that float32 holds. Its NaNs are where it has none."""
    wide = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = theirs(wide)
    for found in derivatives(ours, x, order):
        wanted = expected.detach().float().numpy()
        is_known = ~np.isnan(wanted)
        np.testing.assert_allclose(found[is_known], wanted[is_known], 1e-4, 1e-5)
        expected = torch.autograd.grad(expected.sum() + 0 * wide.sum(), wide, create_graph=True)[0]


GATED = [("gelu", {}), ("gelu", {"approximate": "tanh"}), ("silu", {})]


@pytest.mark.parametrize(
    ("name", "options"),
    [*GATED, ("leaky_relu", {}), ("softplus", {}), ("softplus", {"threshold": 500.0}), ("tanh", {}), ("sigmoid", {})],
)
def test_activations(name, options, in_mode):
    ours, theirs = (functools.partial(getattr(library, name), **options) for library in (F, torch.nn.functional))
    assert_like_float64(in_mode(ours), theirs, EXTREMES, 2)


@pytest.mark.parametrize(("name", "options"), GATED)
def test_gates_saturate(name, options, in_mode):
    function = in_mode(functools.partial(getattr(F, name), **options))
    _, slope, curvature = derivatives(function, [-inf, -1e14, 1e14, inf, nan], 2)
    assert_near(slope, [0, 0, 1, 1, nan])
    assert_near(curvature, [0, 0, 0, 0, nan])


@pytest.mark.parametrize("name", ["arctan2", "hypot", "logaddexp", "divide"])
def test_pairs(name, in_mode):
    pairs = np.float32(list(itertools.product([0, 1e-30, -2.5, 1e14, 1e25, -3e38], [1e-30, 0.5, -1e25, 3e38]))).T
    ours, theirs = getattr(brim, name), getattr(torch, name)
    assert_like_float64(in_mode(lambda x: ours(x[0], x[1])), lambda x: theirs(x[0], x[1]), pairs, 1)


def test_angles_and_lengths_at_the_origin_and_at_infinity(in_mode):
    points = [[0, -0.0, inf, 1, 3e38], [0, 0, 1, -inf, 3e38]]
    _, slope, curvature = derivatives(in_mode(lambda x: brim.arctan2(x[0], x[1])), points, 2)
    assert not slope[:, :4].any() and not curvature.any()
    half = math.sqrt(0.5)
    assert_near(derivatives(in_mode(lambda x: brim.hypot(*x)), points)[1], [[0, 0, 1, 0, half], [0, 0, 0, -1, half]])
    assert derivatives(in_mode(brim.angle), [0j, 2j])[1].tolist() == [0, -0.5]


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([1e30, 1e30, 0, 0], [0, 0, 0, 0]),
        ([1e30, 0, 1e30], [0, inf, 0]),
        ([1e30, 1e30], [1e30, 1e30]),
        ([1e-30, 1e-30, 5], [5e-30, 5e-30, 0]),
        ([1e30, 1e-30, 1e30, 1e-30, 2], [2e-30, 2e30, 2e-30, 2e30, 1]),
        ([inf, 2], [2, inf]),
        ([7.0], [1]),
    ],
)
def test_the_gradient_of_a_product_is_that_of_the_others(x, expected, in_mode):
    assert_near(derivatives(in_mode(brim.prod), x)[1], expected)


@pytest.mark.parametrize("x", [[0, 0, 0, 0, 0], [0, 2, 0, 3, 0], [0, 2, 3, 4, 5]])
def test_every_derivative_of_a_product_at_zeros(x, in_mode):
    # The k-th is (k - 1)! times the sum of the products of all but k - 1 of the other elements.
    for k, found in enumerate(derivatives(in_mode(brim.prod), np.float32(x), 4)[1:], 1):
        sums = [sum(map(math.prod, itertools.combinations(x[:i] + x[i + 1 :], 5 - k))) for i in range(5)]
        assert found.tolist() == [math.factorial(k - 1) * total for total in sums]


def test_one_graph_has_the_gradient_of_a_product_at_every_size(tmp_path):
    class Slope(nn.Module):
        def forward(self, x):
            x = x.detach().requires_grad_()
            with brim.enable_grad():
                return brim.grad(x.prod(1).sum(), x)[0]

    Slope().export(tmp_path / "slope.brim", brim.ones((2, 3)))
    for way in (brim.load(tmp_path / "slope.brim"), runtime(exported(Slope(), brim.ones((2, 3))))):
        assert np.ravel(way(np.float32([[2, 0, 3, 1, 1, 1, 1, 1, 5]]))).tolist() == [0, 30, 0, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "function", [F.leaky_relu, F.relu, abs, lambda x: F.max_pool1d(x, 2), lambda x: 3 * x, brim.max, brim.floor]
)
def test_a_constant_gradient_has_a_derivative_of_zero(function, in_mode):
    values = [[1.0, -2.0, 3.0, 4.0]]
    assert not np.any(derivatives(in_mode(function), values, 3)[2:])

    x = brim.tensor(values, requires_grad=True)
    slope = in_mode(lambda x: brim.grad(function(x).sum(), x, create_graph=True)[0])(x)
    assert brim.grad(slope.square().sum(), x)[0].tolist() == [[0] * 4]


def test_logsumexp_ignores_what_is_masked(in_mode):
    nested = in_mode(lambda x: brim.logsumexp(brim.logsumexp(x, 1)))
    value, slope, curvature = derivatives(nested, [[-inf, -inf], [0, 0], [-inf, 0]], 2)
    assert_near(value, math.log(3))
    assert_near(slope, np.divide([[0, 0], [1, 1], [0, 1]], 3))
    assert np.abs(curvature).max() < 1e-6
    value, slope = derivatives(in_mode(lambda x: brim.logsumexp(x, 1)), [[-inf, -inf], [-inf, 1]])
    assert (value.tolist(), slope.tolist()) == ([-inf, 1], [[0, 0], [0, 1]])


@pytest.mark.parametrize("function", [brim.softmax, brim.log_softmax])
def test_a_masked_row_of_a_softmax_has_no_gradient(function, in_mode):
    value, slope = derivatives(in_mode(lambda x: function(x)[1, 0]), [[-inf, -inf], [0, 0]])
    assert np.isfinite(value) and slope[0].tolist() == [0, 0] and slope[1, 0] == -slope[1, 1] > 0


def test_cross_entropy_ignores_what_has_no_weight(in_mode):
    def check(logits, target, value, slope, **options):
        found = derivatives(in_mode(lambda x: F.cross_entropy(x, brim.tensor(target), **options)), logits)
        assert_near(found[0], value)
        assert_near(found[1], slope)

    ln2, masked, weight = math.log(2), [-inf, 1, 1], brim.tensor([0.0, 1, 1])
    check(masked, [0, 0.25, 0.75], ln2, [0, 0.25, -0.25])
    check(masked, [0.5, 0.5, 0], ln2 / 2, [0, -0.25, 0.25], weight=weight)
    check([masked, masked], [0, 1], ln2, [[0, 0, 0], [0, -0.5, 0.5]], weight=weight)
    check(masked, 1, ln2 * 0.9, [0, -0.35, 0.35], weight=weight, label_smoothing=0.3)
    check([[-inf] * 3, [nan] * 3, masked], [-100, -100, 1], ln2, [[0] * 3, [0] * 3, [0, -0.5, 0.5]])
    assert F.cross_entropy(brim.tensor(masked), brim.tensor(0)).item() == inf


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.BatchNorm2d(2), (0, 2, 3, 3)),
        (lambda: nn.BatchNorm2d(2, eps=0), (2, 2, 0, 3)),
        (lambda: nn.BatchNorm1d(2), (0, 2)),
        (lambda: nn.InstanceNorm1d(2, affine=True, track_running_stats=True), (2, 2, 0)),
        (lambda: nn.GroupNorm(1, 2), (2, 2, 0)),
        (lambda: nn.LayerNorm(2), (0, 2)),
        (lambda: nn.RMSNorm(2), (0, 2)),
    ],
)
def test_training_on_nothing_changes_nothing(make, shape, in_mode):
    layer, x = make(), brim.zeros(shape, requires_grad=True)
    before = {name: value.tolist() for name, value in layer.state_dict().items() if value.ndim}
    weights = list(layer.parameters())
    slopes = brim.grad(in_mode(layer)(x).square().sum(), [x, *weights], create_graph=True)
    curvatures = brim.grad(sum(slope.sum() for slope in slopes), weights)
    assert not any(gradient.any() for gradient in slopes + curvatures)
    assert {name: layer.state_dict()[name].tolist() for name in before} == before


def test_spreads_beyond_the_range_of_their_squares(in_mode):
    for size in (1e30, 1e-30):
        value, slope = derivatives(in_mode(brim.std), [size, -size])
        assert_near([value, *slope], [size, 0.5, -0.5])
    assert brim.isnan(in_mode(lambda x: F.layer_norm(x, (4,)))(brim.tensor([1e30, -1e30, 0, 0]))).all()


KEEP_A_NEGATIVE_ZERO = {
    "nearest": lambda x: F.interpolate(x, 5),
    "linear": lambda x: F.interpolate(x, 5, mode="linear"),
    "max_pool": lambda x: F.max_pool1d(x, 2),
    "pad": lambda x: F.pad(x, (1, 1), "reflect"),
    **{name: getattr(brim, name) for name in "sin tan tanh sinh arcsin arcsinh arctanh expm1 log1p erf sqrt".split()},
}


@pytest.mark.parametrize("name", KEEP_A_NEGATIVE_ZERO)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_zero_keeps_its_sign(name, dtype, in_mode):
    for zero in (0.0, -0.0):
        y = in_mode(KEEP_A_NEGATIVE_ZERO[name])(brim.full((1, 1, 3), zero, dtype)).numpy()
        assert not y.any() and (np.signbit(y) == np.signbit(zero)).all()
