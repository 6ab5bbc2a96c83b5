"""Each operator, exported: the model passes ONNX's checker, and ONNX Runtime gives what Brim does."""

import numpy as np
import pytest
from function_cases import CREATORS, FLOATS, TABLE
from onnx.reference import ReferenceEvaluator
from onnx_cases import as_list, assert_alike, exported, normal, runtime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as RuntimeLacksKernel
from pad_cases import MODES, Wrapped, sample
from test_functions import EAGER_ONLY, SPECIAL, Call, calls_of, names_in
from test_layers import LAYERS

import brim
from brim import nn
from brim._core import detail
from brim.nn import functional as F
from brim.onnx._exporting import model as exporting
from brim.onnx._exporting.inference import Facts
from brim.onnx._exporting.program import trace

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2}


def assert_exports(function, *calls, tolerance=1e-5, context=""):
    """Exports at the first call's arrays, and runs on all."""
    model = exported(function, *calls[0])
    try:
        run = runtime(model)
    except RuntimeLacksKernel:
        if not any(array.dtype.name in ("float64", "uint64") for array in calls[0]):
            raise
        names = [declared.name for declared in model.graph.input]
        run = lambda *arrays: ReferenceEvaluator(model).run(None, dict(zip(names, arrays, strict=True)))  # noqa: E731
    for arrays in calls:
        assert_alike(run(*arrays), function(*map(brim.tensor, arrays)), tolerance, context)


def with_gradients(function, order=1):
    """Adds the gradients of a weighted sum of the results, so that the operators of the backward pass are exported."""

    def both(*inputs):
        inputs = [x.detach().requires_grad_(x.dtype.name in FLOATS) for x in inputs]
        wanted = [x for x in inputs if x.requires_grad]
        results = last = as_list(function(*inputs))
        for _ in range(order):
            terms = [
                (y * brim.arange(y.size, dtype=y.dtype).reshape(y.shape).cos()).sum() for y in last if y.requires_grad
            ]
            last = brim.grad(sum(terms), wanted, create_graph=True) if terms else []
            results = results + last
        return results

    return both


def operators_of(function, arrays):
    """Each with its dtypes."""
    program = trace(Wrapped(function), arrays)
    facts = Facts(program, [array.shape for array in arrays])
    return {(node.op, *map(facts.dtype, node.inputs + node.outputs)) for node in program.nodes}


@pytest.fixture(scope="module")
def tried():
    return set()


@pytest.mark.parametrize("name", sorted(set(names_in(TABLE)) - set(EAGER_ONLY)))
def test_function(name, tried):
    """Every call in float32, with its gradients. In another dtype, those that bring an operator a new dtype."""
    for dtype, spelling in calls_of(name):
        if "complex" in dtype + spelling[1].get("dtype", ""):
            continue
        call = Call(spelling, dtype)

        def function(*inputs, call=call, dtype=dtype):
            if dtype != "bfloat16":
                return call(getattr(brim, name), inputs)
            # ONNX Runtime takes no arrays of it.
            results = call(getattr(brim, name), [x.astype(dtype) if x.dtype == brim.float32 else x for x in inputs])
            return [y.astype("float32") if y.dtype == brim.bfloat16 else y for y in results]

        arrays = call.converted("float32" if dtype == "bfloat16" else dtype)
        if dtype == "float32":
            assert_exports(with_gradients(function), arrays, context=call)
        elif new := operators_of(function, arrays) - tried:
            tried |= new
            assert_exports(function, arrays, tolerance=TOLERANCES.get(dtype, 1e-5), context=call)


@pytest.mark.parametrize("name", names_in(CREATORS))
def test_creator(name):
    for dtype, (args, kwargs) in calls_of(name, CREATORS):
        if dtype in ("bool", "int32", "float16", "float32"):
            assert_exports(lambda: getattr(brim, name)(*args, **kwargs, dtype=dtype), [], context=(dtype, args))  # noqa: B023


@pytest.mark.parametrize("name", "log1p expm1 trunc arctan2 hypot logaddexp floor_divide remainder".split())
def test_formulas_hold_at_special_values(name):
    function = getattr(brim, name)
    values = np.array(SPECIAL, np.float32)
    arrays = [values] if name in ("log1p", "expm1", "trunc") else [values[:, None], values]
    (actual,) = runtime(exported(function, *arrays))(*arrays)
    np.testing.assert_allclose(actual, getattr(np, name)(*arrays), 1e-5, 0)


@pytest.mark.parametrize(
    ("name", "shape", "args", "kwargs"), [case for case in LAYERS if case.values[0] != "Embedding"]
)
def test_layer_and_its_gradient_at_other_sizes(name, shape, args, kwargs):
    layer = getattr(nn, name)(*args, **kwargs)
    layer(brim.randn(shape) * 2 + 1)  # gives running statistics other than 0 and 1
    layer.eval()

    def function(x):
        x = x.detach().requires_grad_()
        y = layer(x)
        return [y, *brim.grad((y * y.detach().cos()).sum() + x.sum(), [x, *layer.parameters()])]

    has_free_width = name == "Upsample" or (name.endswith("d") and (name, len(shape)) != ("BatchNorm1d", 2))
    grown = (*shape[:-1], shape[-1] + 3) if has_free_width else (shape[0] + 2, *shape[1:]) if shape[1:] else shape
    assert_exports(function, [normal(*shape)], [normal(*grown)], tolerance=1e-4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("widths", [(1, 2), ((0, 9), (11, 0)), ((-1, 5), (3, -2)), ((4, -4), (-4, 6))], ids=str)
def test_pad_of_any_width_at_any_size(mode, widths):
    rng = np.random.default_rng(0)
    for dtype in ("float32", "int16"):
        arrays = [[sample(rng, shape, dtype)] for shape in [(3, 4), (1, 2), (12, 13)]]
        assert_exports(with_gradients(lambda x: brim.pad(x, widths, mode, crop=True)), *arrays, context=dtype)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("constant", {"constant_values": -np.inf}),
        ("constant", {"constant_values": ((1, 2), (3, 4))}),
        ("reflect", {"reflect_type": "odd"}),
        ("symmetric", {"reflect_type": "odd"}),
        ("linear_ramp", {"end_values": (5, -2)}),
        *((mode, {"stat_length": (2, 9)}) for mode in ("maximum", "minimum", "mean", "median")),
    ],
    ids=str,
)
def test_pad_options_against_numpy(mode, options):
    widths = ((7, 2), (1, 9))
    run = runtime(exported(lambda x: brim.pad(x, widths, mode, **options), normal(3, 4)))
    for x in (normal(3, 4), normal(1, 11)):
        assert_alike(run(x), np.pad(x, widths, mode, **options))


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_pad_by_widths_that_change_from_call_to_call(mode):
    calls = [[normal(2, 3, 5, 6), np.array(widths)] for widths in [(1, 2, 0, 3), (-1, 4, 2, -2), (0, 0, 0, 0)]]
    assert_exports(with_gradients(lambda x, widths: F.pad(x, widths, mode)), *calls)
    assert_exports(lambda x: F.pad(x, (0, -x.shape[3] % 4), mode), [normal(1, 2, 3, 5)], [normal(2, 2, 3, 8)])


def assigned(x, key, value):
    x = x * 1
    x[key] = value
    return x


OTHERS = {
    "slices": lambda x: [
        x[1],
        x[-2:, ::-1],
        x[:, -9::-1],
        x[:, 4:-9:-2],
        x[:, : x.shape[0]],
        x[:, -1 : 2**63 - 1 : -1],
    ],
    "assignment to slices": lambda x: [assigned(x, (slice(1, None, 2), -1), x[0, 0]), assigned(x, 0, x[1])],
    "assignment by tensors": lambda x: [assigned(x, [0, 1, 0], x[[1, 0, 2]] * 3), assigned(x, x > 0, 7)],
    "custom function": lambda x: brim.custom_function("f", brim.sin, lambda x, y, grads: [grads[0] * 3])(x),
    "PadImage": lambda x: brim.invoke("PadImage", [x[None, None]], pad_t=-1, pad_r=7, mode="reflect"),
    "dilated pool": lambda x: F.max_pool2d(x[None], 2, 2, 1, 2, ceil_mode=True),
    "widely padded pool": lambda x: brim.invoke("max_pool", [x[None]], kernel_size=[2], padding=[2], dilation=[4])[0],
    "pool of integers": lambda x: F.max_pool1d((x * 1e8).astype("int32"), 2),
    "nearest by 41": lambda x: F.interpolate(x[None], scale_factor=41),
    "resize to a computed size": lambda x: F.interpolate(x[None], x.shape[0] * 3, mode="linear"),
    "pool to a computed size": lambda x: F.adaptive_avg_pool1d(x, x.shape[0]),
    "antialiasing": lambda x: [
        F.interpolate(x[None, None], size, mode=mode, antialias=True)
        for size in (2, 7)
        for mode in ("bilinear", "bicubic")
    ],
    "broadcast to nothing": lambda x: brim.broadcast_to(x.sum().reshape(1), (0,)).sin(),
    "embedding": lambda x: F.embedding(brim.tensor([[2, 0], [1, 2]], "int16"), x, padding_idx=1),
    "attention": lambda x: [
        F.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True),
        F.scaled_dot_product_attention(x[1:], x, x, (x[1:, :1] > 0) & (x[:, 0] > -1), scale=0.3),
        F.scaled_dot_product_attention(
            brim.stack([x, -x, x, x * 2]), *[brim.stack([x, x.sin()])] * 2, x @ x.T, enable_gqa=True
        ),
    ],
    "losses": lambda x: F.cross_entropy(x, brim.arange(x.shape[0]) % 3, label_smoothing=0.1) + F.l1_loss(x, x.sin()),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_operators(name):
    assert_exports(with_gradients(OTHERS[name], order=2), [normal(3, 5)], [normal(6, 8)], tolerance=1e-4)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_bytes_are_resized_to_the_bit(mode):
    images = [[np.random.default_rng(0).integers(0, 256, (1, 3, *size), np.uint8)] for size in [(30, 41), (5, 9)]]
    assert_exports(lambda x: F.interpolate(x, (8, 9), mode=mode, antialias=True), *images)


def test_random_numbers_are_drawn_anew():
    run = runtime(exported(lambda x: (brim.rand(x.shape), brim.rand(x.shape), brim.randn(x.shape)), normal(2)))
    first, second, bell = run(normal(20000))
    assert 0 <= first.min() < 0.01 and 0.99 < first.max() <= 1 and abs(np.corrcoef(first, second)[0, 1]) < 0.05
    assert abs(bell.mean()) < 0.05 and abs(bell.std() - 1) < 0.05


def arity_of(op):
    try:
        brim.invoke(op, [brim.ones(1)])
    except ValueError:
        return 2
    return 1


def test_only_the_operators_of_complex_numbers_are_left():
    covered = {*exporting.EMITTERS, *(op for op, rules in exporting.RULES.items() if rules)}
    covered |= {"scan", "while_loop", "cond", "fft"}
    refused = {"debug_print", "while_loop_gradient"}
    assert {op for op in set(brim.list_ops()) ^ covered if not detail.is_elementwise(op)} == refused
    # The others become the instructions of their formulas.
    x = brim.rand(3)
    for op in set(brim.list_ops()) - covered - refused - {"conj", "imag"}:
        arity = arity_of(op)
        actual = runtime(exported(lambda *inputs, op=op: brim.invoke(op, inputs), *[x.numpy()] * arity))
        np.testing.assert_allclose(actual(*[x.numpy()] * arity)[0], brim.invoke(op, [x] * arity), 1e-5, err_msg=op)
