"""What ONNX's backend cases leave out: old opsets, and one trace at several sizes. ONNX Runtime is the reference."""

import itertools

import numpy as np
import pytest
from onnx_cases import assert_alike, exported, model_of, normal, runtime

import brim

IMAGES = [(1, 2, 7, 8), (3, 2, 10, 5), (2, 2, 6, 13)]


def graph(body, outputs="y", inputs="float[N, 2, H, W] x"):
    return f"g ({inputs}) => ({outputs}) {{ {body} }}"


def assert_imports(model, folder, shapes=IMAGES):
    """Eagerly, and from a file that was traced at the first shape."""
    net, reference = brim.onnx.load(model), runtime(model)
    net.export(folder / "model.brim", normal(*shapes[0]))
    for x in (normal(*shape) for shape in shapes):
        assert_alike(net(x), reference(x), context=x.shape)
        assert_alike(brim.load(folder / "model.brim")(x), reference(x), context=x.shape)


WINDOWS = [
    'auto_pad="SAME_UPPER"',
    'auto_pad="SAME_LOWER", strides=[2, 3]',
    'auto_pad="VALID", strides=[2, 2]',
    "pads=[2, 0, 1, 1], strides=[1, 2]",
    "pads=[1, 1, 1, 1], dilations=[2, 1]",
]
ROUNDED_UP = ["ceil_mode=1, strides=[2, 3], pads=[1, 1, 1, 1]", "ceil_mode=1, strides=[3, 2], pads=[0, 1, 2, 0]"]


@pytest.mark.parametrize("window", WINDOWS + ROUNDED_UP)
@pytest.mark.parametrize(
    "node",
    [
        "y = MaxPool <",
        "y, at = MaxPool <",
        "y, at = MaxPool <storage_order=1,",
        "y = AveragePool <",
        "y = AveragePool <count_include_pad=1,",
        "y = LpPool <p=3,",
    ],
)
def test_pools(node, window, tmp_path):
    text = graph(f"{node} kernel_shape=[3, 2], {window}> (x)", node.partition(" =")[0])
    assert_imports(model_of(text, 22), tmp_path)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions(op, window, tmp_path):
    model = model_of(graph(f"y = {op} <{window}> (x, w, b)"), w=normal(2, 2, 3, 4), b=normal(2))
    assert_imports(model, tmp_path)


TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", ['"nearest"', '"nearest", nearest_mode="floor"', '"linear"', '"cubic"'])
@pytest.mark.parametrize("target", ["twice", "uneven", "sizes"])
def test_resize(target, mode, transformation, tmp_path):
    attributes = f'<mode={mode}, coordinate_transformation_mode="{transformation}">'
    operands = '(x, "", "", sizes)' if target == "sizes" else f'(x, "", {target})'
    body = f"own = Shape <end=2> (x) sizes = Concat <axis=0> (own, fixed) y = Resize {attributes} {operands}"
    scales = {"twice": np.float32([1, 1, 2, 2]), "uneven": np.float32([1, 1, 0.5, 1.25])}
    assert_imports(model_of(graph(body), fixed=[1, 16], **scales), tmp_path, [(1, 2, 8, 7), (3, 2, 10, 5)])


def test_resize_by_a_scale_that_float32_rounds(tmp_path):
    body = 'y = Resize <coordinate_transformation_mode="asymmetric", nearest_mode="floor"> (x, "", scales)'
    assert_imports(model_of(graph(body), scales=np.float32([1, 1, 0.6, 1.2])), tmp_path)


@pytest.mark.parametrize("scales", [(0.5, 2.0), (0.6, 0.6), (1.5, 0.4)])
def test_old_nearest_resizing_rounds_each_axis_by_its_scale(scales, in_mode):
    model = model_of("g (float[1, 1, H, W] x, float[4] scales) => (y) { y = Resize(x, scales) }", 10)
    x, given = normal(1, 1, 5, 5), np.float32([1, 1, *scales])
    expected = runtime(model)(x, given)
    assert_alike(brim.onnx.load(model)(x, given), expected)
    fixed = model_of("g (float[1, 1, H, W] x) => (y) { y = Resize(x, scales) }", 10, scales=given)
    assert_alike(in_mode(brim.onnx.load(fixed))(x), expected)


NEAREST = '<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'


def test_nearest_resizing_has_exact_sources(in_mode):
    model = model_of(f'g (float[1, 1, W] x, int64[3] sizes) => (y) {{ y = Resize {NEAREST} (x, "", "", sizes) }}')
    net = in_mode(brim.onnx.load(model))
    for old, new in [(26, 22), (14, 46), (2, 82), (39, 33)]:
        y = net(np.arange(old, dtype=np.float32)[None, None], [1, 1, new])
        assert y.ravel().tolist() == [i * old // new for i in range(new)]


@pytest.mark.parametrize(("target", "old", "new"), [('"", sizes', 26, 22), ("scales", 2, 82)])
def test_nearest_resizing_stays_exact_when_exported(target, old, new):
    text = f'g (float[1, 1, W] x) => (y) {{ y = Resize {NEAREST} (x, "", {target}) }}'
    net = brim.onnx.load(model_of(text, sizes=[1, 1, 22], scales=np.float32([1, 1, 41])))
    x = np.arange(old, dtype=np.float32)[None, None]
    for way in (net, runtime(exported(net, x))):
        assert np.ravel(way(x)).tolist() == [i * old // new for i in range(new)]


def test_a_rounded_scale_decides_no_tie():
    text = 'g (float[1, 1, W] x) => (y) { y = Resize <nearest_mode="floor"> (x, "", scales) }'
    model, x = model_of(text, scales=np.float32([1, 1, 1 / 3])), np.arange(24, dtype=np.float32)[None, None]
    assert_alike(brim.onnx.load(model)(x), runtime(model)(x))


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
def test_transposed_convolution_to_a_given_shape(auto_pad, in_mode):
    for kernel, size in [(1, 6), (1, 5), (2, 7), (4, 4), (4, 6), (4, 9)]:
        body = f'y = ConvTranspose <strides=[3], output_shape=[{size}], auto_pad="{auto_pad}"> (x, w)'
        model = model_of(graph(body, inputs="float[1, 1, W] x"), w=np.arange(1, kernel + 1, dtype="f")[None, None])
        x = np.float32([[[1, 2]]])
        y = in_mode(brim.onnx.load(model))(x)
        assert_alike(y, runtime(model)(x), context=(kernel, size))
        assert (kernel, size) != (1, 6) or y.ravel().tolist() == [1, 0, 0, 2, 0, 0]


@pytest.mark.parametrize("alpha", [-2.0, -1.0, 0.5])
@pytest.mark.parametrize("op", ["Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "Swish", "ThresholdedRelu"])
def test_activations_with_any_alpha(op, alpha, in_mode):
    model = model_of(graph(f"y = {op} <alpha={alpha}> (x)", inputs="float[N] x"), 24)
    x = np.float32([-3, -1, -0.25, 0, 0.25, 3])
    assert_alike(in_mode(brim.onnx.load(model))(x), runtime(model)(x))


def test_slices_whose_inputs_are_the_extreme_integers(in_mode):
    inputs = "float[N] x, int64[1] start, int64[1] end, int64[1] step"
    model = model_of(graph("y = Slice(x, start, end, axes, step)", inputs=inputs), axes=[0])
    net, least, most = in_mode(brim.onnx.load(model)), -(2**63), 2**63 - 1
    for numbers in [(-1, least, -1), (most, least, -2), (least, least, -1), (least, most, 1), (3, least, least)]:
        arguments = [normal(5), *np.int64(numbers)[:, None]]
        assert_alike(net(*arguments), runtime(model)(*arguments), context=numbers)


def test_cubic_resizing_of_bytes_does_not_wrap():
    text = graph('y = Resize <mode="cubic"> (x, "", scales)', inputs="uint8[N] x")
    y = brim.onnx.load(model_of(text, scales=np.float32([4])))(np.uint8([0, 0, 255, 255])).tolist()
    assert y == sorted(y) and (y[0], y[-1]) == (0, 255)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [[1, 2, 3, 0], [-1, 2, 2, -2]])
def test_pad_crops_first(mode, pads, tmp_path):
    net = brim.onnx.load(model_of(graph(f'y = Pad <mode="{mode}"> (x, pads, "", axes)'), pads=pads, axes=[2, -1]))
    before, after = np.reshape(pads, (2, 2))
    for x in (normal(*shape) for shape in IMAGES):
        kept = x[(..., *(slice(max(-a, 0), min(b, 0) or None) for a, b in zip(before, after, strict=True)))]
        widths = [(0, 0), (0, 0), *np.maximum([before, after], 0).T]
        assert_alike(net(x), np.pad(kept, widths, mode))


SIZES = {
    "a size that is 0 copies": "s = Shape <end=1> (x) z = Sub(s, s) t = Concat <axis=0> (z, minus) y = Reshape(x, t)",
    "division truncates": "s = Shape <start=3> (x) n = Neg(s) h = Div(n, three) y = Slice(x, h, end, three)",
    "backwards": "s = Shape <start=3> (x) m = Mul(s, minus) far = Mul(m, three) y = Slice(x, far, first, three, minus)",
    "through floats": """s = Shape(x) f = Cast <to=1> (s) r = Sqrt(f) c = Ceil(r) e = Cast <to=7> (c)
        z = Sub(e, e) y = Slice(x, z, e)""",
    "expand": "s = Shape(x) m = ReduceMean(x, three) t = Concat <axis=0> (three, s) y = Expand(m, t)",
    "range": "n = Size(x) r = Range(zero, n, one) s = Shape(x) c = Reshape(r, s) f = CastLike(c, x) y = Mul(x, f)",
    "pad to a multiple": """s = Shape(x) n = Neg(s) m = Mod(n, three) z = Sub(s, s) p = Concat <axis=0> (z, m)
        y = Pad <mode="edge"> (x, p)""",
    "split": "a, b = Split <axis=3, num_outputs=2> (x) y = Concat <axis=3> (b, a)",
    "last row": "s = Shape(x) h = Gather(s, two) i = Sub(h, one) y = Gather <axis=2> (x, i)",
    "top half": "s = Shape <start=3> (x) k = Div(s, three) y, at = TopK(x, k)",
    "causal": "t = Trilu <upper=0> (x) y = Attention <is_causal=1> (t, x, x)",
    "by a function's body": "y = Attention <softcap=2.0> (x, x, x)",
}


@pytest.mark.parametrize("name", SIZES)
def test_computed_sizes_stay_free(name, tmp_path):
    constants = {"zero": 0, "one": 1, "two": 2, "three": [3], "minus": [-1], "end": [2**63 - 1], "first": [-(2**63)]}
    assert_imports(model_of(graph(SIZES[name]), 23, **constants), tmp_path)


@pytest.mark.parametrize("op", ["RNN", "GRU", "GRU1", "LSTM"])
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_recurrent_layers_with_lengths(op, direction):
    sides, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op.strip("1")]
    outputs, more = ("y, last, cell", ", c, p") if op == "LSTM" else ("y, last", "")
    attributes = f'hidden_size=4, direction="{direction}"' + ", linear_before_reset=1" * (op == "GRU1")
    text = graph(f"{outputs} = {op.strip('1')} <{attributes}> (x, w, r, b, n, h{more})", outputs, "float[T, 3, 2] x")
    weights = {"w": normal(sides, 4 * gates, 2), "r": normal(sides, 4 * gates, 4), "b": normal(sides, 8 * gates)}
    states = {"h": normal(sides, 3, 4), "c": -normal(sides, 3, 4), "p": normal(sides, 12)}
    model = model_of(text, n=np.int32([5, 2, 4]), **weights, **states)
    net = brim.onnx.load(model).hybridize()
    for x in (normal(5, 3, 2), normal(7, 3, 2)):
        assert_alike(net(x), runtime(model)(x))


def test_grid_sample_far_outside(tmp_path):
    for mode, padding, corners in itertools.product(["nearest", "linear"], ["zeros", "border", "reflection"], [0, 1]):
        body = f'y = GridSample <mode="{mode}", padding_mode="{padding}", align_corners={corners}> (x, grid)'
        assert_imports(model_of(graph(body), grid=2 * normal(1, 4, 3, 2)), tmp_path, [(1, 2, 7, 8), (1, 2, 3, 5)])


def test_scattering_many_updates_to_one_place():
    x, updates = normal(3, 4), normal(3, 21)
    indices = np.random.default_rng(0).integers(-4, 3, updates.shape)
    for reduction in ("add", "mul", "max", "min"):
        text = graph(f'y = ScatterElements <axis=1, reduction="{reduction}"> (x, i, u)', inputs="float[3, 4] x")
        model = model_of(text, i=indices, u=updates)
        assert_alike(brim.onnx.load(model)(x), runtime(model)(x), context=reduction)


OLD = [
    (7, 'y = Upsample <scales=[1.0, 1.0, 2.0, 1.5], mode="linear"> (x)'),
    (9, "y = Upsample(x, scales)"),
    (10, "y = Resize(x, shrink)"),
    (9, "y = Slice <starts=[1, -3], ends=[1000, -1], axes=[2, 3]> (x)"),
    (10, "y = Pad <pads=[0, 0, 1, 2, 0, 1, -1, 0], value=1.5> (x)"),
    (10, "y = Clip <max=0.5> (x)"),
    (11, "y = Softmax(x)"),
    (11, "y = LogSoftmax <axis=2> (x)"),
    (11, "y = Hardmax(x)"),
    (11, "u = Unsqueeze <axes=[0, -1]> (x) y = Squeeze <axes=[0]> (u)"),
    (11, "y = ReduceSum <axes=[1, -1], keepdims=0> (x)"),
    (11, "a, y = Split <axis=1, split=[1, 1]> (x)"),
    (9, "y, at = TopK <k=2, axis=2> (x)"),
    (7, "y = Dropout <ratio=0.3> (x)"),
    (9, "y = BatchNormalization(x, pair, pair, pair, pair)"),
]


@pytest.mark.parametrize(("opset", "body"), OLD)
def test_old_opsets(opset, body, tmp_path):
    constants = {"scales": np.float32([1, 1, 3, 2]), "shrink": np.float32([1, 1, 0.6, 0.6]), "pair": np.float32([2, 3])}
    assert_imports(model_of(graph(body), opset, **constants), tmp_path)


PAIR = np.float32([2, 3])[:, None, None]
# ONNX Runtime starts at opset 7.
OLDEST = [
    (6, "y = Mul <broadcast=1, axis=1> (x, pair)", lambda x: x * PAIR),
    (6, "y = PRelu(x, pair)", lambda x: np.where(x < 0, x * PAIR, x)),
    (6, "y = Dropout <is_test=1> (x)", lambda x: x),
    (6, "y = BatchNormalization <is_test=1, epsilon=1.0> (x, pair, pair, pair, pair)",
     lambda x: (x - PAIR) / np.sqrt(PAIR + 1) * PAIR + PAIR),
    (4, "y = Reshape <shape=[0, -1], consumed_inputs=[0]> (x)", lambda x: x.reshape(len(x), -1)),
    (3, "y = Concat(x, x)", lambda x: np.concatenate([x, x], 1)),
    (1, 'y = Cast <to="DOUBLE"> (x)', lambda x: x.astype(np.float64)),
    (1, 'y = Pad <paddings=[0, 0, 1, 0, 0, 0, 0, 2], mode="edge"> (x)',
     lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], "edge")),
    (1, "y = Upsample <height_scale=2.0, width_scale=3.0> (x)", lambda x: x.repeat(2, 2).repeat(3, 3)),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "body", "reference"), OLDEST)
def test_oldest_opsets(opset, body, reference):
    x = normal(3, 2, 4, 5)
    assert_alike(brim.onnx.load(model_of(graph(body), opset, pair=PAIR.ravel()))(x), reference(x))
