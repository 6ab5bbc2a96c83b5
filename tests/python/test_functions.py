"""Every tensor function against NumPy, eager and hybridized, and its gradients against PyTorch."""

import inspect
import operator

import array_api_strict
import ml_dtypes
import numpy as np
import pytest
import torch
from function_cases import ALL, BITS, CREATORS, FLOATS, NUMPY, TABLE, Data, torch_spellings
from twins import names_in_everyday_tests

import brim

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

# What is no function of tensors, or has a test file of its own.
ELSEWHERE = """tensor from_dlpack grad no_grad enable_grad is_grad_enabled gradcheck custom_function hybridize
    check_consistency invoke list_ops load save_tensors load_tensors save_checkpoint load_checkpoint manual_seed
    set_num_threads get_num_threads memory_stats empty_cache pad pad_image save_npy load_npy empty empty_like
    promote_types autocast topk load_metadata load_plugin thread_limit scan while_loop cond debug_print
    detect_anomaly""".split()
RANDOM = ["rand", "randn", "randint", "randperm", "rand_like", "randn_like"]
# They return a bool.
EAGER_ONLY = ["allclose", "array_equal"]
# A few units in the last place.
TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "complex64": 1e-5}
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-20, 1e20, -1e20, 3e38, np.inf, -np.inf, np.nan]


def names_in(table):
    return sorted({name for names, _, _ in table for name in names.split()})


def calls_of(name, table=TABLE):
    return [
        (dtype, call) for names, dtypes, calls in table if name in names.split() for dtype in dtypes for call in calls
    ]


def sample(data, dtype, rng):
    dtype = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    if dtype.kind in "biu":
        low = int(data.low) if dtype.kind == "i" else max(int(data.low), 0)
        return np.asarray(
            rng.integers(low, min(data.high, 1) if dtype.kind == "b" else data.high, data.shape, endpoint=True), dtype
        )
    real, imaginary = rng.uniform(data.low, data.high, (2, *data.shape))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


class Call:
    """A call with its arrays drawn, which can be made on those or on others in their place."""

    def __init__(self, call, dtype):
        self.args, self.kwargs = call
        self.dtype = dtype
        rng = np.random.default_rng(0)
        self.slots = [item for arg in self.args for item in (arg if type(arg) is list else [arg]) if self.is_slot(item)]
        self.arrays = [sample(slot, dtype, rng) if isinstance(slot, Data) else slot for slot in self.slots]

    @staticmethod
    def is_slot(item):
        return isinstance(item, Data | np.ndarray)

    def __repr__(self):
        return f"{self.dtype} {self.args} {self.kwargs}"

    def converted(self, dtype):
        return [
            a.astype(dtype) if isinstance(slot, Data) else a for slot, a in zip(self.slots, self.arrays, strict=True)
        ]

    def __call__(self, function, arrays):
        remaining = iter(arrays)

        def fill(arg):
            if type(arg) is list:
                return [fill(item) for item in arg]
            return next(remaining) if self.is_slot(arg) else arg

        return as_list(function(*map(fill, self.args), **self.kwargs))


def as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def reference(name):
    return NUMPY.get(name) or getattr(np, name)


def expected_of(name, call):
    """NumPy's values, computed in full precision, with the dtype that PyTorch's promotion gives them."""
    stand_in = "float16" if call.dtype == "bfloat16" else call.dtype
    if (name == "square" and call.dtype == "bool") or (name.startswith("conj") and call.dtype == "bool"):
        return [(call.arrays[0], "bool")]  # NumPy has no loop for bools, and takes int8
    results = [np.asarray(result) for result in call(reference(name), call.converted(stand_in))]
    dtypes = [result.dtype.name for result in results]
    if call.dtype not in BITS or dtypes[0] in FLOATS:
        results = call(reference(name), call.converted("complex128" if "complex" in call.dtype else "float64"))
    if call.dtype in BITS and dtypes[0] in FLOATS and "dtype" not in call.kwargs:
        dtypes = ["float32"] * len(dtypes)
    if call.dtype == "uint8" and dtypes[0] == "uint64":
        dtypes = ["int64"] * len(dtypes)
    return [
        (np.asarray(a), call.dtype if dtype == "float16" else dtype) for a, dtype in zip(results, dtypes, strict=True)
    ]


def assert_matches(actual, expected, dtype, context, floor=1.0):
    actual = np.asarray(actual)
    assert (actual.shape, actual.dtype.name) == (expected.shape, dtype), context
    if actual.dtype.kind in "biu":
        assert np.array_equal(actual, expected), f"{context}\n{actual}\n{expected}"
        return
    tolerance = TOLERANCES.get(dtype, 1e-13)
    rounded = expected.astype(actual.dtype)  # it may overflow
    wide = "complex128" if actual.dtype.kind == "c" else "float64"
    close = np.isclose(actual.astype(wide), rounded.astype(wide), tolerance, tolerance * floor, equal_nan=True)
    assert close.all(), f"{context}\n{actual[~close]}\n{rounded[~close]}"


def variants(name, call):
    function = getattr(brim, name)
    yield lambda *tensors: call(function, tensors)
    if name not in EAGER_ONLY:
        yield brim.hybridize(lambda *tensors: call(function, tensors))


def test_every_public_function_has_cases():
    public = {name for name, value in vars(brim).items() if callable(value) and not inspect.isclass(value)}
    tested = {*names_in(TABLE), *names_in(CREATORS), *RANDOM, *ELSEWHERE}
    # The build binds these, so the samples of an operator with that name cover them.
    sampled = set(brim._generated.functions.__all__) & set(brim.list_ops())
    everyday = names_in_everyday_tests() | set(dir(array_api_strict))
    assert {name for name in public - tested - sampled - everyday if name[0] != "_"} == set()
    docs = {name: getattr(brim, name).__doc__.splitlines() for name in tested - set(ELSEWHERE)}
    assert [name for name, lines in docs.items() if lines[-1].startswith(f"{name}(")] == []


@pytest.mark.parametrize("name", names_in(TABLE))
def test_values(name):
    for dtype, given in calls_of(name):
        call = Call(given, dtype)
        expected = expected_of(name, call)
        # A chain of products rounds at each link, so its error follows the size of the terms and not of their sum.
        floor = 16.0 if name in ("einsum", "diff") else 1.0
        for function in variants(name, call):
            results = function(*map(brim.tensor, call.arrays))
            for actual, (values, result_dtype) in zip(results, expected, strict=True):
                assert_matches(actual, values, result_dtype, call, floor)


@pytest.mark.parametrize("name", names_in(CREATORS))
def test_creators(name):
    for dtype, (args, kwargs) in calls_of(name, CREATORS):
        default = getattr(np, name)(*args, **kwargs)
        default_dtype = default.dtype.name.replace("float64", "float32")
        assert_matches(getattr(brim, name)(*args, **kwargs), default, default_dtype, args)
        expected = default if dtype == "bfloat16" else getattr(np, name)(*args, **kwargs, dtype=dtype)
        assert_matches(getattr(brim, name)(*args, **kwargs, dtype=dtype), expected, dtype, (dtype, args))


@pytest.mark.parametrize("name", names_in(TABLE))
def test_gradients(name):
    spelling = torch_spellings(torch).get(name)
    for dtype, given in calls_of(name):
        if dtype not in ("float64", "complex128"):
            continue
        call = Call(given, dtype)
        wanted = [i for i, slot in enumerate(call.slots) if isinstance(slot, Data)]
        expected = None
        for function in variants(name, call):
            inputs = [brim.tensor(a, requires_grad=i in wanted) for i, a in enumerate(call.arrays)]
            outputs = function(*inputs)
            if np.asarray(outputs[0]).dtype.kind not in "fc" or name.endswith("_like"):
                assert not getattr(outputs[0], "requires_grad", False), call
                break
            if (name == "imag" and dtype == "float64") or (dtype == "complex128" and name in ORDERED):
                break
            seeds = [sample(Data(y.shape), np.asarray(y).dtype, np.random.default_rng(1)) for y in outputs]
            if expected is None:
                leaves = [torch.tensor(a, requires_grad=i in wanted) for i, a in enumerate(call.arrays)]
                results = call(spelling or getattr(torch, name), leaves)
                expected = torch.autograd.grad(results, [leaves[i] for i in wanted], list(map(torch.tensor, seeds)))
            grads = brim.grad(outputs, [inputs[i] for i in wanted], list(map(brim.tensor, seeds)))
            for actual, grad in zip(grads, expected, strict=True):
                assert_matches(actual, grad.numpy(force=True), dtype, call, floor=16.0)


# PyTorch does not order complex numbers.
ORDERED = ["max", "min", "amax", "amin", "maximum", "minimum"]
ELEMENTWISE = """abs sign square reciprocal floor ceil round trunc relu sqrt rsqrt exp exp2 expm1 log log2 log10 log1p
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh erf sigmoid angle isnan isinf isfinite
    nan_to_num logical_not""".split()
PAIRWISE = """add subtract multiply divide floor_divide remainder power maximum minimum arctan2 hypot logaddexp equal
    not_equal less less_equal isclose logical_and""".split()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*ELEMENTWISE, *PAIRWISE, "clip"])
def test_special_values(name, dtype):
    arity = 1 if name in ELEMENTWISE else 2 if name in PAIRWISE else 3
    arrays = np.meshgrid(*[np.array(SPECIAL, dtype)] * arity)
    expected = reference(name)(*arrays)
    actual = getattr(brim, name)(*map(brim.tensor, arrays))
    assert_matches(actual, expected, expected.dtype.name, name, floor=1e-30)


@pytest.mark.parametrize("name", "sum prod mean var std max min argmax argmin any all cumsum logsumexp".split())
def test_reductions_of_special_values(name):
    pairs = np.stack(np.meshgrid(*[[0.0, 1.0, -2.5, np.inf, -np.inf, np.nan]] * 2), -1)
    expected = reference(name)(pairs, axis=-1)
    assert_matches(getattr(brim, name)(brim.tensor(pairs), axis=-1), expected, expected.dtype.name, name)


def test_integers_at_the_ends_of_their_range():
    for dtype in BITS[1:]:
        limits = np.iinfo(dtype)
        ends = np.array([limits.min, limits.min + 1, 1, 3, limits.bits - 1, limits.max - 1, limits.max], dtype)
        a, b = np.meshgrid(ends, ends)
        for name in "add multiply floor_divide remainder left_shift right_shift less maximum".split():
            expected = getattr(np, name)(a, b)
            assert_matches(getattr(brim, name)(brim.tensor(a), brim.tensor(b)), expected, expected.dtype.name, name)
        assert_matches(brim.clip(brim.tensor(ends), -1000, 2**63), np.clip(ends, -1000, 2**63), dtype, "clip")


def test_variance_of_large_integers():
    values = np.array([0, 1, 2, 3]) + 2**30
    assert brim.var(brim.tensor(values)).item() == brim.var(brim.tensor(values, "int32")).item() == np.var(values)


@pytest.mark.parametrize("name", "add multiply divide maximum less outer".split())
def test_promotion_is_pytorchs(name):
    dtypes = [
        dtype for dtype in ALL if dtype != "uint64" and (name not in ("maximum", "less") or "complex" not in dtype)
    ]
    for a in dtypes:
        for b in dtypes:
            expected = getattr(torch, name)(
                torch.ones(2, dtype=getattr(torch, a)), torch.ones(2, dtype=getattr(torch, b))
            )
            actual = getattr(brim, name)(brim.ones(2, a), brim.ones(2, b))
            assert actual.dtype == getattr(brim, str(expected.dtype).removeprefix("torch.")), (a, b)
            assert name != "add" or brim.promote_types(a, b) == actual.dtype


def test_empty_has_the_shape_and_dtype():
    for x in (brim.empty((2, 3), "int8"), brim.empty_like(brim.ones((2, 3), "int8"))):
        assert (x.shape, x.dtype) == ((2, 3), brim.int8)


@pytest.mark.parametrize("name", "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift matmul lt eq".split())
def test_operators(name):
    a, b = np.array([[7, 2], [3, 5]]), np.array([[1, 3], [2, 2]])
    function = getattr(operator, name)
    pairs = [(a, b)] if name == "matmul" else [(a, b), (a, 2), (2, b)]
    for pair in pairs:
        actual = function(*(brim.tensor(item) if isinstance(item, np.ndarray) else item for item in pair))
        np.testing.assert_allclose(np.asarray(actual), function(*pair), rtol=1e-6)


METHODS = """sum prod mean var std max min argmax argmin any all cumsum clip round conj reshape ravel transpose swapaxes
    squeeze repeat take diagonal trace dot nonzero""".split()


@pytest.mark.parametrize("name", METHODS)
def test_methods_are_the_functions(name):
    for dtype, given in calls_of(name):
        if dtype == "float64":
            call = Call(given, dtype)
            results = call(getattr(brim.Tensor, name), map(brim.tensor, call.arrays))
            for actual, (values, result_dtype) in zip(results, expected_of(name, call), strict=True):
                assert_matches(actual, values, result_dtype, call)


def test_random_functions():
    brim.manual_seed(0)
    count = 40000
    model = brim.zeros(count, "float64")
    draws = [
        (brim.rand(count), 0.5, 12**-0.5),
        (brim.rand_like(model), 0.5, 12**-0.5),
        (brim.randn(200, 200), 0, 1),
        (brim.randn_like(model), 0, 1),
        (brim.randint(2, 6, (count,)), 3.5, 1.25**0.5),
    ]
    for tensor, mean, deviation in draws:
        values = np.asarray(tensor)
        assert values.size == count
        assert abs(values.mean() - mean) < 4 * deviation / count**0.5
        assert values.std() == pytest.approx(deviation, rel=0.02)
    assert brim.rand_like(model).dtype == brim.float64
    order = np.asarray(brim.randperm(50)).tolist()
    assert order != sorted(order) == list(range(50))


@pytest.mark.parametrize(
    "expression",
    [
        "m.sum(x, axis=2)",
        "m.sum(x, axis=(0, -2))",
        "m.max(x[:0], axis=0)",
        "m.argmin(x[:0])",
        "m.cumsum(x, axis=-3)",
        "m.diff(x, -1)",
        "m.reshape(x, (4, -1))",
        "m.squeeze(x, 0)",
        "m.expand_dims(x, (0, 0))",
        "m.moveaxis(x, (0, 1), 0)",
        "m.concatenate([])",
        "m.stack([])",
        "m.stack([x, x[0]])",
        "m.split(x, 2, axis=1)",
        "m.array_split(x, 0)",
        "m.roll(x, (1, 2, 3), (0, 1))",
        "m.tile(x, -1)",
        "m.repeat(x, -1)",
        "m.repeat(x, [1, 2], axis=1)",
        "m.repeat(x, [1, -2], axis=0)",
        "m.meshgrid(x, indexing='yx')",
        "m.take(x, 6)",
        "m.take(x, [0, -3], axis=0)",
        "m.nonzero(x[0, 0])",
        "m.diagonal(x[0])",
        "m.trace(x, 0, 1, -1)",
        "m.diag(x[None])",
        "m.dot(x, x)",
        "m.tensordot(x, x, ([0], [1]))",
        "m.einsum('ij,jk', x, x)",
        "m.einsum('ij,jk', x)",
        "m.einsum('ii', x)",
        "m.einsum('i', x)",
        "m.einsum('ij->ii', x)",
        "m.einsum('ij->k', x)",
        "m.einsum('...j->j', x)",
        "m.einsum('i.j', x)",
        "m.einsum('i1', x)",
        "m.zeros(-1)",
        "m.eye(-1)",
        "m.linspace(0, 1, -1)",
        "m.arange(0, float('inf'))",
        "m.bitwise_and(x, x)",
        "m.left_shift(x, 1)",
        "m.sum(x, axis=0.5)",
        "m.zeros((2.5,))",
    ],
)
def test_refuses_what_numpy_refuses(expression):
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        eval(expression, {"m": np, "x": np.ones((2, 3))})
    kind = next(kind for kind in (ValueError, TypeError, IndexError) if isinstance(expected.value, kind))
    with pytest.raises(kind):
        eval(expression, {"m": brim, "x": brim.ones((2, 3))})


def test_transpose_swaps_two_separate_axes(in_mode):
    for shape, axes in [((2, 3), (-2, -1)), ((2, 3), (0, 1)), ((2, 3), (1, 0)), ((2, 3, 4), (0, -1))]:
        array = np.arange(np.prod(shape)).reshape(shape)
        swapped = in_mode(lambda x, axes=axes: x.transpose(*axes))(brim.tensor(array))
        np.testing.assert_array_equal(swapped, array.swapaxes(*axes))
    # A sequence is the order of the result's axes.
    assert brim.ones((2, 3)).transpose((0, 1)).shape == brim.transpose(brim.ones((2, 3)), (-2, -1)).shape == (2, 3)
