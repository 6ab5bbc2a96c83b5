"""The everyday functions where NumPy is the reference, or arithmetic, and their refusals."""

import ml_dtypes
import numpy as np
import pytest

import brim
from brim import nn
from brim.nn import functional as F

WILD = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5, 1.0, 1e-40, 3e38]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "bool", "int8", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("axis", [0, -1, None])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_sorting(dtype, axis, in_mode):
    rng = np.random.default_rng(0)
    x = rng.choice(WILD, (5, 300)) if "float" in dtype else rng.integers(-3, 3, (5, 300))
    x = x.astype(dtype)
    np.testing.assert_array_equal(in_mode(lambda a: brim.sort(a, axis))(x), np.sort(x, axis), strict=True)
    np.testing.assert_array_equal(in_mode(lambda a: brim.argsort(a, axis))(x), np.argsort(x, axis, stable=True))
    line = np.sort(x[0])
    for side in ("left", "right"):
        np.testing.assert_array_equal(brim.searchsorted(line, x, side), np.searchsorted(line, x, side))
    found = in_mode(lambda a: brim.unique(a, True, True, True))(x)
    for ours, theirs in zip(found, np.unique(x, True, True, True), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_sorting_passes_gradients_to_their_sources():
    x = brim.tensor([2.0, 1.0, 2.0], requires_grad=True)
    assert brim.grad(brim.sort(x), x, brim.tensor([10.0, 20, 30]))[0].tolist() == [20, 10, 30]
    assert brim.grad(brim.sort(x, descending=True), x, brim.tensor([10.0, 20, 30]))[0].tolist() == [10, 30, 20]


@pytest.mark.parametrize("axis", [None, 1, (0, 2), (2, 1)])
def test_median(axis, in_mode):
    x = np.random.default_rng(0).standard_normal((3, 4, 5))
    x[0, 0, 0] = np.nan if axis == 1 else 7
    for keepdims in (False, True):
        found = in_mode(lambda a, keeps: brim.median(a, axis, keepdims=keeps))(x, keepdims)
        np.testing.assert_allclose(found, np.median(x, axis, keepdims=keepdims), strict=True)


def test_bincount_with_weights():
    assert brim.bincount([1, 3, 1], [0.5, 2, 0.25]).tolist() == [0, 0.75, 0, 2]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nextafter(dtype):
    kind = np.dtype(f"uint{8 * np.dtype(dtype).itemsize}")
    facts = ml_dtypes.finfo(dtype)
    bits = np.random.default_rng(0).integers(0, np.iinfo(kind).max, 200000, kind)
    powers = 2.0 ** np.arange(facts.minexp - facts.nmant, facts.maxexp)
    x = np.concatenate([bits.view(dtype), np.concatenate([powers, -powers, WILD, [facts.max]]).astype(dtype)])
    for towards in (np.full_like(x, np.inf), np.full_like(x, -np.inf), x[::-1]):
        np.testing.assert_array_equal(
            brim.nextafter(x, towards).numpy().astype(float), np.nextafter(x, towards).astype(float)
        )
    assert brim.signbit([-0.0, 0.0, -np.inf, 2]).tolist() == [True, False, True, False]


@pytest.mark.parametrize("length", [4099, 2 * 4099, 65536, 3**9, 100000])
def test_long_transforms_are_accurate(length):
    x = np.random.default_rng(0).standard_normal((2, length))
    for dtype, error in (("float64", 1e-14), ("float32", 2e-6)):
        np.testing.assert_allclose(
            brim.fft.rfft(x.astype(dtype), norm="ortho"), np.fft.rfft(x, norm="ortho"), 0, 4 * error
        )


@pytest.mark.parametrize("mode", ["symmetric", "mean", "linear_ramp"])
def test_stft_takes_any_pad_mode(mode):
    x = np.random.default_rng(0).standard_normal(12)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, 2, mode), 4)
    np.testing.assert_allclose(brim.stft(x, 4, pad_mode=mode), np.fft.rfft(frames).T, atol=1e-12)


@pytest.mark.parametrize("size", [1, 7, 40, 130])
def test_factorisations_of_degenerate_matrices(size):
    rng = np.random.default_rng(size)
    low_rank = rng.standard_normal((size, 2)) @ rng.standard_normal((2, size))
    for a in (
        np.zeros((size, size)),
        np.ones((size, size)),
        np.eye(size),
        low_rank,
        1e150 * low_rank,
        rng.random((size, size)) < 0.03,
    ):
        a = a.astype(float)
        error = 1e-12 * size * max(abs(a).max(), 1)
        u, s, vh = (part.numpy() for part in brim.linalg.svd(a))
        np.testing.assert_allclose(s, np.linalg.svdvals(a), 0, error)
        np.testing.assert_allclose(u * s @ vh, a, 0, error)
        np.testing.assert_allclose(u.T @ u, np.eye(size), 0, 1e-12)
        np.testing.assert_allclose(brim.linalg.eigvalsh(a), np.linalg.eigvalsh(a), 0, error)
        q, r = brim.linalg.qr(a)
        np.testing.assert_allclose(q @ r, a, 0, error)
    assert brim.linalg.det(np.zeros((size, size))).item() == 0
    assert np.isnan(brim.linalg.svdvals(np.full((size, size), np.nan)).numpy()).all()


def test_draws_have_their_chances(in_mode):
    weights = brim.broadcast_to(brim.tensor([1.0, 0, 3, 4]), (20000, 4))
    for replacement in (False, True):
        drawn = in_mode(lambda w, again: brim.multinomial(w, 2, again))(weights, replacement).numpy()
        np.testing.assert_allclose(np.bincount(drawn[:, 0]) / 20000, [0.125, 0, 0.375, 0.5], atol=0.012)
        assert 1 not in drawn and (drawn[:, 0] == drawn[:, 1]).any() == replacement
    np.testing.assert_allclose(in_mode(brim.bernoulli)(weights / 4).mean(0), [0.25, 0, 0.75, 1], atol=0.012)


@pytest.mark.parametrize(
    ("rank", "shape", "tied"), [(1, (900, 5), 1), (2, (30, 30, 2, 3), 2), (2, (30, 30, 4), 1), (3, (900, 2, 2, 2), 3)]
)
def test_dropout_of_channels(rank, shape, tied, in_mode):
    layer = getattr(nn, f"Dropout{rank}d")(0.25)
    y = in_mode(lambda x: layer(x))(brim.ones(shape)).flatten(-tied).numpy()
    assert (y == y[..., :1]).all() and set(np.unique(y)) == {0, np.float32(4 / 3)} and abs(y.mean() - 1) < 0.07
    assert layer.eval()(brim.ones(shape)).min() == 1


@pytest.mark.parametrize(
    ("a", "b", "mean", "std"), [(-2, 2, 0, 0.8796), (0, 0.1, 0.04996, 0.02886), (6, np.inf, 6.1585, 0.1549)]
)
def test_truncated_normal(a, b, mean, std):
    x = nn.init.trunc_normal_(brim.empty(40000), a=a, b=b).numpy()
    assert a <= x.min() and x.max() <= b and abs(x.mean() - mean) < 0.02 * std and abs(x.std() / std - 1) < 0.02


@pytest.mark.parametrize("shape", [(3, 2, 4), (6, 2)])
def test_orthogonal(shape):
    w = nn.init.orthogonal_(brim.empty(shape), 2).flatten(1).numpy()
    np.testing.assert_allclose(np.linalg.svdvals(w), 2, 1e-5)


def ctc(targets, steps, lengths):
    return F.ctc_loss(brim.zeros((3, 1, 4)), targets, steps, lengths)


@pytest.mark.parametrize(
    ("call", "argument", "message"),
    [
        (brim.linalg.inv, [[1.0, 2], [2, 4]], "inv: the matrix is singular"),
        (brim.linalg.cholesky, [[1.0, 2], [2, 1]], "not positive definite"),
        (brim.linalg.det, [[1.0, 2]], "det: the matrices must be square"),
        (brim.bincount, [1, -1], "negative"),
        (brim.bernoulli, [1.5], "between 0 and 1"),
        (lambda x: brim.multinomial(x, 2), [1.0, 0], "too few"),
        (lambda x: brim.multinomial(x, 2, True), [1.0, -1], "negative"),
        (lambda x: F.one_hot(x, 3), [3], "below num_classes"),
        (lambda x: F.binary_cross_entropy(x, x), [2.0], "with_logits"),
        (lambda x: ctc(x, [3], [1]), [[0]], "the blank"),
        (lambda x: ctc([[1]], x, [1]), [4], "longer than its tensor"),
        (lambda x: F.max_unpool1d(brim.ones((1, 1)), x, 2), [[2]], "outside the output"),
        (lambda x: brim.istft(x * 1j, 2, 3), [[1.0, 1], [1, 1]], "uncovered"),
        (lambda x: brim.stft(x, 8, center=False), [1.0], "a frame needs 8"),
        (lambda x: brim.fft.irfft(x), [1j], "irfft: the length must be at least 1"),
    ],
)
def test_refusals(call, argument, message, in_mode):
    with pytest.raises(ValueError, match=message):
        in_mode(lambda x: call(x))(brim.tensor(argument))


def test_an_impossible_alignment_has_an_infinite_loss():
    assert ctc([[1, 1, 1]], [3], [3]).item() == np.inf


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
def test_a_sort_that_threads_share(dtype):
    random = np.random.default_rng(0)
    lines = [random.integers(bound, size=300_001).astype(dtype) for bound in (1, 3, 10**6)]
    if "float" in dtype:
        lines.append(random.choice([np.nan, -np.nan, -np.inf, -2.0, 0.0, 1.0], 300_001).astype(dtype))
    for line in lines:
        np.testing.assert_array_equal(brim.sort(line), np.sort(line), strict=True)
