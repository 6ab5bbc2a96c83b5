"""Training an imported model: what is trained, and what `train()` switches."""

import warnings

import numpy as np
import pytest
import torch
from onnx_cases import assert_alike, exported, model_of, normal

import brim
from brim import nn
from brim.onnx import UnsupportedError

MODES = pytest.mark.parametrize("hybridized", [False, True])


def trained_names(net, *inputs):
    before = {name: value.numpy() for name, value in net.state_dict().items()}
    optimizer = brim.optim.SGD(net.parameters(), lr=0.1, weight_decay=0.1)
    (net(*inputs) - 1).square().sum().backward()
    optimizer.step()
    return {name for name, value in net.state_dict().items() if not np.array_equal(value, before[name])}


FREQUENCIES = np.float32([1, 0.1, 0.01, 0.001])
ANGLES = np.arange(5, dtype=np.float32)[:, None] * FREQUENCIES
SCATTERED = normal(5, 4)
POSITIONS = np.arange(5)
ROTATED = "h = MatMul(x, w) p = Mul(h, a) n = Neg(h) q = Mul(n, b) y = Add(p, q)"

# The body, the tables, and the weights beside `w`. Most names say nothing.
MODELS = {
    "preprocessing": ("s = Sub(x, a) d = Div(s, b) y = MatMul(d, w)", {"a": normal(4), "b": normal(4) + 9}, {}),
    "a mean image": ("t = Neg(two) m = Mul(x, t) s = Sub(m, a) y = MatMul(s, w)", {"a": normal(5, 4)}, {}),
    "scale and shift": (
        "u = Unsqueeze(a, first) s = Mul(x, u) d = Add(s, b) y = MatMul(d, w)",
        {"a": normal(4), "b": normal(4)},
        {},
    ),
    "postprocessing": ("h = MatMul(x, w) y = Mul(h, target_std)", {"target_std": normal(4)}, {}),
    "frequencies": (
        """r = Cast <to=1> (positions) u = Unsqueeze(r, last) f = Unsqueeze(c, first) t = MatMul(u, f)
        a = Cos(t) b = Sin(t) """
        + ROTATED,
        {"c": FREQUENCIES},
        {},
    ),
    "rotary tables": (
        "a = Gather(c, positions) b = Gather(d, positions) " + ROTATED,
        {"c": 1.2 * np.cos(ANGLES), "d": 1.2 * np.sin(ANGLES)},
        {},
    ),
    "rotary tables of any angles": (ROTATED, {"a": np.cos(SCATTERED), "b": np.sin(SCATTERED)}, {}),
    "sinusoidal positions": ("h = MatMul(x, w) y = Add(h, a)", {"a": np.sin(ANGLES + np.float32([0, 1, 0, 1]))}, {}),
    "learned positions": ("s = Add(x, a) h = MatMul(s, w) y = Add(h, b)", {}, {"a": normal(5, 4), "b": 0 * SCATTERED}),
    "a layer scale": ("h = MatMul(x, w) s = Mul(h, a) y = Add(s, b)", {}, {"a": normal(4), "b": normal(4)}),
    "a norm's own scale": ("s = Mul(x, norm_weight) y = MatMul(s, w)", {}, {"norm_weight": normal(4)}),
    "waves of features": ("h = MatMul(x, w) a = Sin(h) b = Cos(h) y = Add(a, b)", {}, {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_only_weights_are_trained(name):
    body, tables, weights = MODELS[name]
    settings = {"first": [0], "last": [-1], "two": np.float32(2), "positions": POSITIONS}
    net = brim.onnx.load(
        model_of(f"g (float[5, 4] x) => (y) {{ {body} }}", w=normal(4, 4), **tables, **weights, **settings)
    )
    assert trained_names(net, normal(5, 4)) == {"w", *weights}
    assert dict(net.named_buffers()).keys() == tables.keys()


def test_a_model_of_one_scale_is_trained():
    net = brim.onnx.load(model_of("g (float[4] x) => (y) { y = Mul(x, a) }", a=normal(4)))
    assert trained_names(net, normal(4)) == {"a"}


@MODES
def test_a_table_can_be_made_a_parameter(hybridized):
    body, tables, _ = MODELS["preprocessing"]
    net = brim.onnx.load(model_of(f"g (float[5, 4] x) => (y) {{ {body} }}", w=normal(4, 4), **tables))
    net.a = nn.Parameter(net.a)
    assert trained_names(net.hybridize(hybridized), normal(5, 4)) == {"w", "a"}


def misleading(library):
    """Its parameter looks like preprocessing, and its buffer like a layer scale."""

    class Net(library.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = library.nn.Parameter(library.tensor(normal(4)))
            self.linear = library.nn.Linear(4, 3)
            self.register_buffer("table", library.tensor(normal(3)))

        def forward(self, x):
            return self.linear(x * self.gain) * self.table.reshape(1, 3)

    return Net().eval()


def from_pytorch(net, x, folder, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, (torch.tensor(x),), folder / "net.onnx", verbose=False, **options)
    return brim.onnx.load(folder / "net.onnx")


def test_an_exporter_that_marks_its_weights_is_believed(tmp_path):
    x, names = normal(5, 4), {"gain", "linear.weight", "linear.bias"}
    assert trained_names(brim.onnx.load(exported(misleading(brim), x)), x) == names
    pytest.importorskip("onnxscript")
    assert trained_names(from_pytorch(misleading(torch), x, tmp_path, dynamo=True), x) == names


DROPOUTS = [
    (6, "y = Dropout <ratio=0.75, is_test=1> (x)"),
    (10, "y = Dropout <ratio=0.75> (x)"),
    (20, "y = Dropout(x, ratio)"),
    (20, "y = Dropout(x, ratio, no)"),
    (20, "y = Dropout(x, ratio, yes)"),
    (
        20,
        """y = If(yes) <then_branch = a () => (t) { t = Dropout(x, ratio, no) },
        else_branch = b () => (e) { e = Neg(x) }>""",
    ),
]


def dropout_model(opset, body):
    text = f"g (float[N] x) => (y) {{ {body} }}"
    return brim.onnx.load(model_of(text, opset, ratio=np.float32(0.75), no=False, yes=True))


@pytest.mark.parametrize(("opset", "body"), DROPOUTS)
@MODES
def test_dropout_follows_the_mode(opset, body, hybridized):
    net, x = dropout_model(opset, body).hybridize(hybridized), brim.ones(4000)
    assert net.training == body.endswith("yes)")
    for _ in range(2):
        assert (net.eval()(x) == 1).all()
        first, second = net.train()(x), net(x)
        assert set(first.tolist()) == {0, 4} and abs(first.mean() - 1) < 0.15 and (first != second).any()


def test_a_seeded_dropout_says_what_to_write():
    net = dropout_model(20, "y = Dropout <seed=1> (x, ratio)")
    assert net([1, 2]).tolist() == [1, 2]
    with pytest.raises(UnsupportedError, match=r"drop the attribute, and call brim\.manual_seed"):
        net.train()([1, 2])


@pytest.mark.parametrize("mode", ["EVAL", "TRAINING"])
@MODES
def test_batch_norm_follows_the_mode(mode, hybridized, tmp_path):
    theirs = torch.nn.Sequential(torch.nn.BatchNorm1d(3, momentum=0.3))
    theirs(torch.randn(8, 3))
    options = {"dynamo": False, "do_constant_folding": False, "training": getattr(torch.onnx.TrainingMode, mode)}
    ours = from_pytorch(theirs, normal(8, 3), tmp_path, **options).hybridize(hybridized)
    assert ours.training == (mode == "TRAINING")
    theirs.load_state_dict({name: torch.tensor(x.numpy()) for name, x in ours.state_dict().items()}, strict=False)
    for training in (True, False, True, False):
        x = 2 * normal(8, 3) + 1
        assert_alike(ours.train(training)(x), theirs.train(training)(torch.tensor(x)).detach())


def test_statistics_that_are_stored_as_one_with_weights_are_parted():
    text = "g (float[N, 2] x) => (y) { y = BatchNormalization(x, ones, zeros, zeros, ones) }"
    net = brim.onnx.load(model_of(text, ones=np.ones(2, np.float32), zeros=np.zeros(2, np.float32)))
    net.train()([[0, 0], [20, 40]])
    assert [weight.tolist() for weight in net.parameters()] == [[1, 1], [0, 0]]
    assert_alike(net.zeros_1, np.float32([1, 2]))
