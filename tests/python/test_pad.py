"""`brim.pad` against `np.pad`: eager, hybridized, and exported and loaded."""

import math
from fractions import Fraction
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from pad_cases import (
    DTYPES,
    INEXACT,
    INTEGERS,
    MODES,
    STATISTICS,
    assert_same,
    every_way,
    exported,
    pick,
    sample,
    with_gradient,
    with_random_strides,
)

import brim


def per_side(rng, rank, draw):
    """One value, a pair, or a pair per axis."""
    return pick(rng, [draw(), (draw(), draw()), [(draw(), draw()) for _ in range(rank)] or draw()])


def draw_case(rng, mode, dtype):
    """An array, a pair of widths per axis, and options. Low ranks get widths of many times their axes."""
    rank = pick(rng, [0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 8])
    longest, widest = {1: (9, 30), 2: (6, 9), 3: (4, 5), 8: (2, 1)}.get(rank, (3, 2))
    array = sample(rng, rng.integers(1, longest + 1, rank), dtype)
    widths = rng.integers(0, widest + 1, (rank, 2)) * (rng.random((rank, 1)) < 0.8)
    if rng.random() < 0.25 or mode in ("edge", "wrap", "empty"):
        return array, widths, {}
    if mode in STATISTICS:
        return array, widths, {"stat_length": per_side(rng, rank, lambda: int(rng.integers(1, longest + 3)))}
    if mode in ("reflect", "symmetric"):
        return array, widths, {"reflect_type": pick(rng, ["even", "odd"])}
    name = "constant_values" if mode == "constant" else "end_values"
    return array, widths, {name: per_side(rng, rank, lambda: sample(rng, (), dtype).item())}


def exact_ramp(line, widths, axis, options):
    """NumPy passes through float64, so its integer ramp may fall just short of a whole number."""
    for ordered, width, end in zip((line, line[::-1]), widths, options["ends"][axis], strict=True):
        for i in range(width):
            ordered[i] = int(end) + (int(ordered[width]) - int(end)) * i // width


def reference(array, widths, mode, options):
    if array.ndim == 0:
        return array
    if mode == "linear_ramp" and array.dtype.name in INTEGERS:
        return np.pad(array, widths, exact_ramp, ends=np.broadcast_to(options.get("end_values", 0), (array.ndim, 2)))
    return np.pad(array, widths, "constant" if mode == "empty" else mode, **options)


def assert_as_numpy(actual, array, widths, mode, options, note):
    """To the bit where values are only moved, and otherwise to rounding."""
    rounds = mode in ("mean", "median", "linear_ramp") or options.get("reflect_type") == "odd"
    if not rounds or array.dtype.name not in INEXACT:
        return assert_same(actual, reference(array, widths, mode, options), note)
    expected = reference(array.astype(np.complex128 if array.dtype.kind == "c" else np.float64), widths, mode, options)
    assert (actual.shape, actual.numpy().dtype) == (expected.shape, array.dtype), note
    # Each axis may round once, and in float64 the reference does so too.
    tolerance = 2 * array.ndim * float(ml_dtypes.finfo(array.dtype).eps) * max(4, np.abs(expected).max())
    np.testing.assert_allclose(actual.numpy().astype(expected.dtype), expected, 0, tolerance, err_msg=str(note))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", MODES)
def test_matches_numpy(mode, dtype):
    rng = np.random.default_rng([MODES.index(mode), DTYPES.index(dtype)])
    for trial in range(8):
        array, widths, options = draw_case(rng, mode, dtype)
        inputs = [with_random_strides(rng, array)]
        function = partial(brim.pad, mode=mode, **options)
        if trial % 4 == 3 and array.ndim > 0:
            inputs.append(brim.tensor(widths, pick(rng, ["int32", "int64"])))
        else:
            function = partial(function, pad_width=widths.tolist())
        for way, run in every_way(function, *inputs).items():
            assert_as_numpy(run(*inputs), array, widths, mode, options, (way, array.shape, widths.tolist(), options))


def draw_crops(rng, shape, widths):
    """Turns some widths negative, as far as leaves a size of 0."""
    for size, pair in zip(shape, widths, strict=True):
        for side in rng.permutation(2)[: rng.integers(3)]:
            if (rest := size + pair[1 - side]) >= 0:
                pair[side] = -rng.integers(rest + 1)


@pytest.mark.parametrize("mode", MODES)
def test_a_negative_width_takes_a_window_of_the_extended_input(mode):
    rng = np.random.default_rng(MODES.index(mode))
    for _ in range(20):
        array, widths, options = draw_case(rng, mode, "int32")
        draw_crops(rng, array.shape, widths)
        extended = reference(array, np.maximum(widths, 0), mode, options)
        cuts = zip(np.maximum(-widths, 0), extended.shape, strict=True)
        expected = extended[..., *(slice(before, size - after) for (before, after), size in cuts)]
        x = with_random_strides(rng, array)
        function = partial(brim.pad, pad_width=widths.tolist(), mode=mode, crop=True, **options)
        for way, run in every_way(function, x).items():
            assert_same(run(x), expected, (way, array.shape, widths.tolist(), options))


def gradients_every_way(function, x, incoming):
    """Through the tape, eager and hybridized, and as nodes of a graph and of a file."""
    for way, run in (("eager", function), ("hybridized", brim.hybridize(function))):
        leaf = x.detach().requires_grad_()
        run(leaf).backward(incoming)
        yield way, leaf.grad
    for way, run in every_way(with_gradient(function), x, incoming).items():
        yield f"{way}, inside", run(x, incoming)[1]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("mode", MODES)
def test_gradients_match_finite_differences_of_numpy(mode, dtype):
    rng = np.random.default_rng([MODES.index(mode), DTYPES.index(dtype)])
    step = 1e-6
    for _ in range(8):
        array, widths, options = draw_case(rng, mode, dtype)
        direction = sample(rng, array.shape, dtype)
        above, below = (reference(array + move * direction, widths, mode, options) for move in (step, -step))
        incoming = sample(rng, above.shape, dtype)
        expected = np.vdot(incoming, (above - below) / (2 * step)).real
        tolerance = 1e-8 * np.vdot(abs(incoming), abs(above) + 1)
        function = partial(brim.pad, pad_width=widths.tolist(), mode=mode, **options)
        for way, gradient in gradients_every_way(function, *(with_random_strides(rng, a) for a in (array, incoming))):
            assert abs(np.vdot(gradient.numpy(), direction).real - expected) <= tolerance, (way, widths, options)


@pytest.mark.parametrize("options", [{}, {"stat_length": (1, 2)}], ids=["whole", "ends"])
@pytest.mark.parametrize("mode", STATISTICS)
def test_one_file_differentiates_every_size_and_width(mode, options):
    rng = np.random.default_rng(0)
    function = with_gradient(partial(brim.pad, mode=mode, **options))
    loaded = exported(function, brim.zeros(3, "float64"), brim.zeros(5, "float64"), brim.tensor([1, 1]))
    for size, widths in [(4, (2, 1)), (4, (0, 3)), (5, (3, 0)), (2, (0, 0)), (1, (1, 1)), (0, (0, 0))]:
        array, incoming = sample(rng, (size,), "float64"), sample(rng, (size + sum(widths),), "float64")
        padded = partial(np.pad, pad_width=widths, mode=mode, **options)
        expected = [incoming @ (padded(array + move) - padded(array - move)) / 2e-6 for move in 1e-6 * np.eye(size)]
        gradient = loaded(brim.tensor(array), brim.tensor(incoming), brim.tensor(widths))[1]
        np.testing.assert_allclose(gradient.numpy(), expected, 0, 1e-7, err_msg=str((size, widths)))


@pytest.mark.parametrize("mode", MODES)
def test_gradients_of_crops_and_second_derivatives(mode):
    rng = np.random.default_rng(MODES.index(mode))
    for _ in range(6):
        array, widths, options = draw_case(rng, mode, "float64")
        draw_crops(rng, array.shape, widths)
        function = partial(brim.pad, pad_width=widths.tolist(), mode=mode, crop=True, **options)
        weights, direction = brim.tensor(sample(rng, function(array).shape, "float64")), sample(rng, array.shape, "f8")

        def energy(x, function=function, weights=weights):
            return brim.sum(weights * brim.sin(function(x)))

        def slope(x, energy=energy, direction=direction):
            with brim.enable_grad():
                x = x if x.requires_grad else x.detach().requires_grad_()
                return brim.sum(brim.grad([energy(x)], [x], create_graph=True)[0] * direction)

        for scalar in (energy, slope):
            above, below = (scalar(brim.tensor(array + move * direction)).item() for move in (1e-7, -1e-7))
            for way, gradient in gradients_every_way(scalar, brim.tensor(array), brim.tensor(1.0, "float64")):
                assert np.vdot(gradient.numpy(), direction) == pytest.approx((above - below) / 2e-7, 1e-5, 1e-5), way


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("mode", MODES)
def test_narrow_gradients_are_the_wide_ones_rounded(mode, dtype):
    rng = np.random.default_rng([MODES.index(mode), DTYPES.index(dtype)])
    # Whole numbers that differ, and on one axis, so that rounding makes no ties.
    array = np.tile(rng.permutation(7), (3, 1))
    function = partial(brim.pad, pad_width={1: (9, 4)}, mode=mode)
    x, incoming = brim.tensor(array).astype(dtype), brim.tensor(sample(rng, (3, 20), dtype))
    expected = with_gradient(function)(x.astype("complex128"), incoming.astype("complex128"))[1].numpy()
    rounding = float(ml_dtypes.finfo(x.numpy().dtype).eps) / 2
    for way, gradient in gradients_every_way(function, x, incoming):
        assert gradient.dtype == x.dtype
        np.testing.assert_allclose(gradient.astype("complex128").numpy(), expected, rounding, 1e-5, err_msg=way)


@pytest.mark.parametrize(
    ("data", "dtype", "widths", "mode", "incoming", "expected"),
    [
        ([1, 2, 3], "float32", 2, "reflect", range(1, 8), [10, 12, 6]),
        ([5, 1, 5], "float32", (1, 0), "maximum", [4, 0, 0, 0], [2, 0, 2]),
        ([2, 2, 9, 2], "float32", (0, 1), "median", [0, 0, 0, 0, 6], [2, 2, 0, 2]),
        ([1], "bfloat16", (0, 1000), "edge", [1] * 1001, [1000]),
    ],
)
def test_gradients_by_arithmetic(data, dtype, widths, mode, incoming, expected):
    function = partial(brim.pad, pad_width=widths, mode=mode)
    for way, gradient in gradients_every_way(function, brim.tensor(data, dtype), brim.tensor(list(incoming), dtype)):
        assert gradient.tolist() == expected, way


@pytest.mark.parametrize(
    "widths",
    [
        2,
        np.int8(2),
        (2,),
        (1, 2),
        [[1, 2]],
        ((1, 0), (0, 3)),
        ((1,), (2,)),
        np.array([1, 2]),
        np.array([[0, 1], [2, 3]]),
    ],
    ids=str,
)
def test_spellings_of_widths(widths):
    array = np.arange(6).reshape(2, 3)
    for given in (widths, brim.tensor(np.array(widths))):
        assert_same(brim.pad(array.tolist(), given, "wrap"), np.pad(array, widths, "wrap"))


def test_widths_by_axis():
    array = np.arange(6).reshape(1, 2, 3)
    assert_same(brim.pad(array, {-1: (1, 2), 0: 1}), np.pad(array, ((1, 1), (0, 0), (1, 2))))
    assert_same(brim.pad(array, {}), array)


def test_other_names_and_defaults():
    array = np.array([1.0, 2.0, 4.0])
    assert_same(brim.pad(array, 2, "replicate"), np.pad(array, 2, "edge"))
    assert_same(brim.pad(array, 2, "circular"), np.pad(array, 2, "wrap"))
    options = {"constant": "constant_values", "reflect": "reflect_type", "mean": "stat_length"}
    for mode, option in (options | {"linear_ramp": "end_values"}).items():
        np.testing.assert_allclose(brim.pad(array, 2, mode, **{option: None}).numpy(), np.pad(array, 2, mode), 1e-15)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int64", 2**53 + 1), ("uint64", 2**64 - 1), ("int8", 3.5), ("complex64", 1 + 2j)]
    + [(dtype, value) for dtype in ("float16", "float64") for value in (math.nan, math.inf, -math.inf, -0.0)],
)
def test_constants_arrive_whole(dtype, value):
    x = brim.ones(1, dtype)
    for way, run in every_way(partial(brim.pad, pad_width=1, constant_values=value), x).items():
        assert run(x).numpy().tobytes() == np.array([value, 1, value], dtype).tobytes(), way


@pytest.mark.parametrize("mode", ["mean", "median"])
def test_integer_statistics_are_exact(mode):
    for data in ([2**63 - 1, 2**63 - 2], [2**53 + 1, 2**53 + 1], [-(2**63), 2**63 - 1], [1, 2], [2, 3]):
        assert brim.pad(np.array(data), (1, 0), mode).tolist() == [round(Fraction(sum(data), 2)), *data]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("mode", STATISTICS)
def test_nan_spreads(mode):
    array = np.array([[1, math.nan, 3], [4, 5, 9]])
    assert_same(brim.pad(array, 1, mode), np.pad(array, 1, mode))


@pytest.mark.parametrize("mode", MODES)
def test_empty_axes(mode):
    x = brim.zeros((0, 2))
    for run in every_way(partial(brim.pad, pad_width={1: 1}, mode=mode), x).values():
        assert run(x).shape == (0, 4)
    if mode in ("constant", "empty"):
        assert brim.pad(x, {0: (0, 1)}, mode).tolist() == [[0, 0]]
    else:
        with pytest.raises(ValueError, match="axis 0 is empty"):
            brim.pad(x, 1, mode)


@pytest.mark.parametrize("mode", MODES)
def test_the_result_keeps_the_layout(mode):
    x = brim.transpose(brim.rand((2, 4, 5, 3)), (0, 3, 1, 2))
    for way, run in every_way(partial(brim.pad, pad_width={2: 1, 3: 2}, mode=mode), x).items():
        assert np.asarray(run(x)).transpose(0, 2, 3, 1).flags.c_contiguous, way


@pytest.mark.parametrize("mode", ["reflect", "maximum"])
def test_widths_may_differ_from_call_to_call(mode):
    by_tensor = every_way(partial(brim.pad, mode=mode), brim.zeros(3, "int64"), brim.tensor([1, 1]))
    by_size = every_way(lambda x: brim.pad(x, (0, -x.shape[0] % 4), mode), brim.zeros(3, "int64"))
    for size in (3, 6, 8, 1):
        array = np.arange(size)
        for run in by_tensor.values():
            assert_same(run(brim.tensor(array), brim.tensor([size - 1, 7])), np.pad(array, (size - 1, 7), mode))
        for run in by_size.values():
            assert_same(run(brim.tensor(array)), np.pad(array, (0, -size % 4), mode))


def test_widths_from_floating_data_in_a_graph():
    run = brim.hybridize(lambda x: brim.pad(x, brim.max(x).astype("int64")))
    for width in (1, 2):
        assert run(brim.full(3, float(width))).tolist() == np.pad([width] * 3, width).tolist()


def marks_sides(vector, widths, axis, options):
    vector[: widths[0]] = options["mark"] + axis
    vector[len(vector) - widths[1] :] = vector.sum()


def test_a_function_as_the_mode():
    array, widths = np.arange(24).reshape(2, 3, 4), ((1, 0), (0, 0), (2, 1))
    x = brim.tensor(array)
    assert_same(brim.pad(x, widths, marks_sides, mark=7), np.pad(array, widths, marks_sides, mark=7))
    assert_same(x, array)
    with pytest.raises(KeyError, match="mark"):
        brim.pad(x, 1, marks_sides)
    with pytest.raises(ValueError, match="cannot be traced"):
        brim.hybridize(lambda x: brim.pad(x, 1, marks_sides, mark=7))(x)
    with pytest.raises(ValueError, match="has no gradient"):
        brim.pad(brim.ones(2).requires_grad_(), 1, marks_sides, mark=7)


@pytest.mark.parametrize(
    ("widths", "options", "error", "message"),
    [
        (1.0, {}, TypeError, "pad_width: expected an integer, and got float"),
        ((1, "2"), {}, TypeError, "pad_width: expected an integer, and got str"),
        (True, {}, TypeError, "got bool"),
        (np.array([1.0, 2.0]), {}, TypeError, "float64"),
        (brim.tensor([1.0, 2.0]), {}, TypeError, "must be integers"),
        ((1, 1, 2, 2), {}, ValueError, "neither one value nor"),
        ([(1, 1)] * 3, {}, ValueError, "3 pairs"),
        ((), {}, ValueError, "0 values"),
        ({2: 1}, {}, ValueError, "axis 2 is out of range"),
        (-1, {}, ValueError, "negative"),
        ((-2, -1), {"crop": True}, ValueError, "crop more than"),
        (2**62, {}, ValueError, "overflows"),
        (2**63, {}, ValueError, "out of range"),
        (1, {"mode": "mirror"}, ValueError, "'mirror' is not one of"),
        (1, {"mode": 3}, TypeError, "mode"),
        (1, {"mode": "edge", "constant_values": 0}, ValueError, "constant_values is not an option of mode edge"),
        (1, {"stat_length": None}, ValueError, "stat_length is not an option of mode constant"),
        (1, {"value": 1}, ValueError, "value is not an option"),
        (1, {"mode": "reflect", "reflect_type": "od"}, ValueError, "reflect_type must be one of even, odd"),
        (1, {"mode": "mean", "stat_length": 1.5}, TypeError, "stat_length"),
        (1, {"constant_values": "1"}, TypeError, "constant_values: expected a number"),
        (1, {"constant_values": ()}, ValueError, "neither one value nor"),
        (1, {"constant_values": 300}, ValueError, "300 does not fit in uint8"),
        (1, {"constant_values": math.nan}, ValueError, "does not fit"),
        (1, {"constant_values": 1j}, ValueError, "does not fit"),
    ],
)
def test_errors(widths, options, error, message):
    with pytest.raises(error, match=message):
        brim.pad(brim.zeros((2, 3), "uint8"), widths, **options)


MISSHAPEN = [((1, 2), 3), (1, (2, 3)), ((1, 2), (3,)), (((1, 2),),), [[[1]]], np.ones((2, 2, 2), int), ((1.0, 2), 3)]


@pytest.mark.parametrize(
    "options",
    [
        *({"pad_width": widths} for widths in [*MISSHAPEN, None, "1", 1.5, (1, 2, 3), [[], []], 2**63]),
        *({"pad_width": 1, "mode": mode} for mode in (3, None, b"edge", ["edge"])),
        *({"pad_width": 1, "constant_values": values} for values in [*MISSHAPEN, "a"]),
        *({"pad_width": 1, "mode": "mean", "stat_length": lengths} for lengths in MISSHAPEN),
    ],
    ids=str,
)
def test_errors_are_of_numpys_class(options):
    with pytest.raises((TypeError, ValueError)) as theirs:
        np.pad(np.ones((2, 3)), **options)
    with pytest.raises(theirs.type):
        brim.pad(brim.ones((2, 3)), **options)
