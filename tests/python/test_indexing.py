"""Random index expressions against NumPy, for reading and for assigning."""

import numpy as np
import pytest

import brim

DTYPES = ["bool", "uint8", "int64", "float16", "float32", "complex128"]
SEEDS = range(8)
TRIALS = 150


def random_slice(rng, size):
    start, stop = (None if rng.random() < 0.4 else int(rng.integers(-size - 2, size + 3)) for _ in range(2))
    return slice(start, stop, [None, 1, 2, -1, -3][rng.integers(5)])


def random_key(rng, shape):
    """Any mix of NumPy's kinds of index. Their shapes do not always broadcast."""
    items = []
    common = tuple(rng.integers(1, 4, rng.integers(1, 3)))
    axis = 0
    has_ellipsis = False
    while axis < len(shape) and (has_ellipsis or rng.random() < 0.9):
        size = shape[axis]
        kind = rng.choice(
            ["slice", "integer", "array", "mask", "new", "ellipsis", "bool"], p=[0.3, 0.15, 0.25, 0.1, 0.1, 0.07, 0.03]
        )
        if kind == "new":
            items.append(None)
        elif kind == "bool":
            items.append(bool(rng.random() < 0.8))
        elif kind == "ellipsis" and not has_ellipsis:
            has_ellipsis = True
            items.append(...)
            axis += rng.integers(len(shape) - axis + 1)
        elif kind == "mask":
            count = rng.integers(1, len(shape) - axis + 1)
            items.append(rng.random(shape[axis : axis + count]) < 0.5)
            axis += count
        else:
            if kind == "integer" and size > 0:
                items.append(int(rng.integers(-size, size)))
            elif kind == "array" and size > 0:
                own = [1 if rng.random() < 0.2 else n for n in common[rng.integers(len(common) + 1) :]]
                items.append(np.asarray(rng.integers(-size, size, own), rng.choice(["int8", "int32", "int64"])))
            else:
                items.append(random_slice(rng, size))
            axis += 1
    return tuple(items)


def respelled(rng, key):
    """The same key, with each array as a tensor, a list or itself."""

    def respell(item):
        if not isinstance(item, np.ndarray):
            return item
        return [brim.tensor(item), item, item.tolist() if item.size else item][rng.integers(3)]

    items = tuple(map(respell, key))
    return items[0] if len(items) == 1 and rng.random() < 0.5 else items


def random_cases(seed):
    """(rng, array, key) for keys that NumPy takes. Brim must refuse the others."""
    rng = np.random.default_rng(seed)
    for _ in range(TRIALS):
        shape = tuple(0 if rng.random() < 0.04 else int(rng.integers(1, 5)) for _ in range(rng.integers(5)))
        array = np.asarray(rng.integers(0, 100, shape))
        key = random_key(rng, shape)
        try:
            array[key]
        except IndexError:
            with pytest.raises(IndexError):
                brim.tensor(array)[key]
        else:
            yield rng, array, key


def random_values(rng, shape):
    """Distinct numbers that broadcast to `shape`."""
    shape = [1 if rng.random() < 0.2 else size for size in shape[rng.integers(len(shape) + 1) * rng.integers(2) :]]
    return np.asarray(100 + np.arange(np.prod(shape, dtype=int)).reshape(shape))


def strided(rng, array):
    """A tensor equal to `array`, with its axes in a random order in memory."""
    order = rng.permutation(array.ndim)
    return brim.transpose(brim.tensor(array.transpose(order).copy()), np.argsort(order).tolist())


def assign(x, key, value):
    x = x + 0
    x[key] = value
    return x


def assert_same(actual, expected, key):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True, err_msg=repr(key))


@pytest.mark.parametrize("seed", SEEDS)
def test_reading(seed):
    for rng, array, key in random_cases(seed):
        array = array.astype(rng.choice(DTYPES))
        assert_same(strided(rng, array)[respelled(rng, key)], array[key], key)


@pytest.mark.parametrize("seed", SEEDS)
def test_assigning(seed):
    for rng, array, key in random_cases(seed):
        array = array.astype(rng.choice(DTYPES))
        values = random_values(rng, array[key].shape)
        expected = array.copy()
        expected[key] = values.astype(array.dtype)
        x = strided(rng, array)
        view = x[...] if rng.random() < 0.5 else None
        x[respelled(rng, key)] = brim.tensor(values) if rng.random() < 0.7 else values
        assert_same(x, expected, key)
        if view is not None:
            assert_same(view, array, key)


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_gradients(seed, hybridized):
    """Indexing only moves elements, so the gradient of each is the sum of the weights at the places that it reaches."""
    for rng, array, key in random_cases(seed):
        values = random_values(rng, array[key].shape)
        sources = np.arange(array.size).reshape(array.shape)
        written = sources.copy()
        written[key] = array.size + np.arange(values.size).reshape(values.shape)
        is_input = [isinstance(item, np.ndarray) and item.dtype != bool for item in key]

        def both(x, v, *arrays, key=key, is_input=is_input):
            given = iter(arrays)
            key = tuple(next(given) if replaced else item for item, replaced in zip(key, is_input, strict=True))
            return x[key], assign(x, key, v)

        inputs = [brim.tensor(a, "float64", requires_grad=True) for a in (array, values)]
        arrays = [brim.tensor(item) for item, replaced in zip(key, is_input, strict=True) if replaced]
        outputs = (brim.hybridize(both) if hybridized else both)(*inputs, *arrays)
        elements = np.concatenate([array.ravel(), values.ravel()]).astype("float64")
        for output, origin in zip(outputs, [np.asarray(sources[key]), written], strict=True):
            assert_same(output.detach(), elements[origin], key)
        weights = [np.asarray(rng.integers(1, 9, output.shape), "float64") for output in outputs]
        grads = brim.grad(list(outputs), inputs, list(map(brim.tensor, weights)))
        expected = np.zeros(elements.size)
        np.add.at(expected, sources[key], weights[0])
        np.add.at(expected, written, weights[1])
        assert_same(np.concatenate([np.asarray(grad).ravel() for grad in grads]), expected, key)


def test_gradients_match_pytorch():
    torch = pytest.importorskip("torch")

    def function(x, v):
        y = x * x
        y[1:, [2, 0]] = v
        y[y > 30] = 0
        y[0] += x[[1, 1, 2], [0, 0, 3]].sum()
        return (y * x[:, None, -1]).sum()

    arrays = np.arange(12.0).reshape(3, 4), np.array([1.5, -2.0])
    leaves = [torch.tensor(a, requires_grad=True) for a in arrays]
    expected = torch.autograd.grad(function(*leaves), leaves)
    for variant in (function, brim.hybridize(function)):
        inputs = [brim.tensor(a, requires_grad=True) for a in arrays]
        for actual, grad in zip(brim.grad([variant(*inputs)], inputs), expected, strict=True):
            assert_same(actual, grad.numpy(), None)


@pytest.mark.parametrize(
    "key",
    [2, -3, 2**63, -(2**63), 2**70, (0, 3), (0, 0, 0), (..., ...), [0, 2], ([0, 1], [0, -4]), ([0, 1], [0, 1, 2]),
     [True], np.ones((3, 2), bool), 0.5, [0.5], np.array([0.0]), "a", (0, {})],
    ids=repr,
)  # fmt: skip
def test_a_bad_index_is_an_index_error(key):
    x = brim.ones((2, 3))
    with pytest.raises(IndexError):
        x[key]
    with pytest.raises(IndexError):
        x[key] = 0
    assert_same(x, np.ones((2, 3), "float32"), key)


def test_other_mistakes():
    x = brim.ones((2, 3), "uint8")
    with pytest.raises(ValueError, match="step"):
        x[::0]
    with pytest.raises(TypeError):
        x[0.5:]
    with pytest.raises(ValueError, match=r"shape \(2,\) does not broadcast"):
        x[0] = [1, 2]
    with pytest.raises(ValueError, match="300 is out of range for uint8"):
        x[0] = 300


@pytest.mark.parametrize(
    "key",
    [[], ([], []), (), range(2), (0, (1, 2)), np.int8(1), np.True_, np.array([1], "uint64"), slice(-(2**70), 2**70),
     slice(None, None, -(2**70)), slice(np.int32(1), np.array(5)), [np.int64(1), 0]],
    ids=repr,
)  # fmt: skip
def test_other_spellings(key):
    array = np.arange(6).reshape(2, 3)
    assert_same(brim.tensor(array)[key], array[key], key)


def test_assigned_values_keep_their_digits():
    x = brim.zeros((2, 2), "float64")
    x[0] = [0.1, 0.2]
    x[1] = np.full((1, 1, 2), 0.3)
    x[1, 0] = 0.7
    assert_same(x, np.array([[0.1, 0.2], [0.7, 0.3]]), None)


def test_overlapping_assignment_reads_the_old_values():
    x = brim.arange(5)
    x[1:] = x[:-1]
    x[::-1] = x
    x[[0, 0, 1]] += 10
    assert_same(x, np.array([13, 12, 1, 0, 0]), None)


def test_filling_a_tensor_reuses_its_buffer():
    x = brim.zeros((50, 50))
    address = np.asarray(x).ctypes.data
    for i in range(50):
        x[i, i:] = i
        x[:, i] += 1
        assert np.asarray(x).ctypes.data == address


def test_assigning_leaves_shared_memory_alone():
    array = np.zeros(3)
    x = brim.from_dlpack(array)
    x[0] = 1
    view = np.asarray(x)
    x[1] = 2
    assert (array.tolist(), view.tolist(), np.asarray(x).tolist()) == ([0, 0, 0], [1, 0, 0], [1, 2, 0])


def test_a_graph_keeps_its_sizes_free(count_traces):
    @brim.hybridize
    def function(x, labels):
        return body(brim, x, labels)

    def body(m, x, labels):
        rows = x.shape[0]
        y = x[: rows - 1, ::-1] + x[rows - 1] + m.tril(x)[1:] + m.roll(x, rows // 2, 0)[1:]
        y[y > 20] = 0
        return y, x[m.arange(rows), labels], m.tile(x, (rows, 1)), m.einsum("bi,ci->bc", x, x) + m.eye(rows)

    for rows in (4, 2, 7):
        arrays = np.arange(rows * 3.0).reshape(rows, 3), np.arange(rows) % 3
        for actual, expected in zip(function(*map(brim.tensor, arrays)), body(np, *arrays), strict=True):
            assert_same(actual, expected, rows)
    assert count_traces(function) == 1
