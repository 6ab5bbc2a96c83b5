"""Whole models, exported: their results in ONNX Runtime, their free sizes, names, files and errors."""

import numpy as np
import onnx
import pytest
import torch
from onnx_cases import assert_alike, declared_shapes, exported, normal, runtime
from pad_cases import Wrapped
from test_benchmarks import networks
from twins import make_twins

import brim
from brim import nn
from brim.onnx import UnsupportedError
from brim.onnx._exporting import model as exporting


@pytest.mark.parametrize(
    ("name", "shapes", "declared"),
    [
        ("mlp", [(1, 32), (5, 32)], (None, 32)),
        ("fashion", [(1, 1, 28, 28), (3, 1, 28, 28)], (None, 1, None, None)),
        ("style", [(1, 3, 16, 16), (2, 3, 21, 30)], (None, 3, None, None)),
        ("resnet18", [(1, 3, 32, 32), (2, 3, 70, 45)], (None, 3, None, None)),
        ("resnet50", [(1, 3, 32, 32), (2, 3, 40, 45)], (None, 3, None, None)),
        ("stencil", [(1, 1, 8, 8), (2, 3, 1, 13)], (None,) * 4),
    ],
)
def test_the_benchmark_models(name, shapes, declared):
    make = getattr(networks, name)
    ours, theirs = make(nn), make(torch.nn)
    theirs(torch.randn(4, *shapes[0][1:]))  # gives running statistics other than 0 and 1
    ours.load_state_dict(theirs.state_dict())
    model = exported(ours, normal(*shapes[0]))
    assert ours.training and declared_shapes(model.graph.input) == [declared]
    run = runtime(model)
    for x in (normal(*shape) for shape in shapes):
        assert_alike(run(x), ours.eval()(brim.tensor(x)), 1e-4)
        assert_alike(run(x), theirs.eval()(torch.tensor(x)).detach(), 1e-4)


def test_layers_are_onnxs_own_and_come_back_as_they_were():
    def make(nn):
        convolution = [nn.ReflectionPad2d(1), nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.InstanceNorm2d(4, affine=True)]
        return nn.Sequential(*convolution, nn.Upsample(scale_factor=2), nn.MaxPool2d(2), nn.LayerNorm(5), nn.GELU())

    net, _ = make_twins(make, "float32")
    model = exported(net, normal(1, 2, 5, 5))
    used = [node.op_type for node in model.graph.node if node.op_type not in ("Constant", "Identity", "Mul", "Add")]
    assert used == "Pad Conv BatchNormalization InstanceNormalization Resize MaxPool LayerNormalization Gelu".split()
    back = brim.onnx.load(model)
    assert dict(back.named_parameters()).keys() == dict(net.named_parameters()).keys()
    assert dict(back.named_buffers()).keys() == {"2.running_mean", "2.running_var"}
    assert_alike(back(normal(3, 2, 4, 5)), net.eval()(normal(3, 2, 4, 5)))


def test_an_axis_that_the_model_pins_is_fixed():
    model = exported(lambda x, y: sum(x[i] for i in range(len(x))) + y, normal(3, 4), normal(4))
    assert declared_shapes(model.graph.input) == [(3, None), (None,)]
    assert_alike(runtime(model)(normal(3, 7), normal(7)), normal(3, 7).sum(0) + normal(7))


def test_axes_whose_product_the_weights_fix_are_fixed():
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(72, 3))
    assert declared_shapes(exported(net, normal(1, 1, 8, 8)).graph.input) == [(None, 1, 8, 8)]
    assert declared_shapes(exported(lambda x: x @ x, normal(3, 3)).graph.input) == [(None, None)]


def test_any_other_guard_is_checked_at_each_run():
    run = runtime(exported(lambda x: x * 2 if x.shape[0] < x.shape[1] else -x, normal(2, 3)))
    assert_alike(run(normal(5, 9)), 2 * normal(5, 9))
    with pytest.raises(Exception, match="the graph does not serve these sizes"):
        run(normal(9, 5))


def test_names_and_nested_values():
    net = Wrapped(lambda pair, factor: {"same": pair[0], "total": net.layer(pair[0] + pair[1]) * factor, "w": net.w})
    net.layer, net.w = nn.Linear(3, 3), nn.Parameter(brim.ones(2))
    x = normal(2, 3)
    model = exported(net, (x, x), 2.0, input_names=["layer.weight", "Add_0"])
    assert [declared.name for declared in model.graph.output] == ["same", "total", "w"]
    assert_alike(runtime(model)(x, -2 * x), list(net((x, brim.tensor(-2 * x)), 2.0).values()))
    with pytest.raises(ValueError, match="'x' cannot name both an input and an output"):
        exported(nn.ReLU(), x, input_names=["x"], output_names=["x"])


def test_a_loaded_file_and_a_hybridized_model(tmp_path):
    net = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5)).hybridize()
    net.export(tmp_path / "net.brim", normal(1, 3), input_names=["rows"])
    assert exported(brim.load(tmp_path / "net.brim"), normal(1, 3)).graph.input[0].name == "rows"
    for source in (net, brim.load(tmp_path / "net.brim")):
        assert_alike(runtime(exported(source, normal(1, 3)))(normal(4, 3)), net[0](normal(4, 3)))


def test_large_weights_get_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_MAX_INLINE_BYTES", 1000)
    net = nn.Linear(30, 20)
    for _ in range(2):
        brim.onnx.export(net, tmp_path / "net.onnx", normal(1, 30))
    assert {path.name: path.stat().st_size < 2400 for path in tmp_path.iterdir()} == {"net.onnx": 1, "net.onnx.data": 0}
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    for way in (runtime(tmp_path / "net.onnx"), brim.onnx.load(tmp_path / "net.onnx")):
        assert_alike(way(normal(4, 30)), net(normal(4, 30)))


def test_a_refusal_lists_all_and_leaves_the_old_file(tmp_path):
    def forward(x):
        net.count += 1
        return brim.imag(brim.tan(x.astype("complex64")))

    net = Wrapped(forward)
    net.count = nn.Buffer(brim.zeros(()))
    path = tmp_path / "net.onnx"
    path.write_text("old")
    lacks = "state that changes from call to call, tan of complex numbers"
    with pytest.raises(UnsupportedError, match=f"what ONNX lacks: {lacks}"):
        brim.onnx.export(net, path, normal(2))
    with pytest.raises(UnsupportedError, match="bools by odd reflection"):
        brim.onnx.export(Wrapped(lambda x: brim.pad(x, 1, "reflect", reflect_type="odd")), path, np.ones(3, bool))
    with pytest.raises(TypeError, match=r"expected an nn\.Module, and got function"):
        brim.onnx.export(forward, path, normal(2))
    with pytest.raises(brim.FileError, match=r"none/net\.onnx: cannot write"):
        brim.onnx.export(nn.ReLU(), tmp_path / "none" / "net.onnx", normal(2))
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["embedding", "nll_loss"])
def test_the_runtime_refuses_a_negative_index_too(name):
    table = brim.ones((2, 3))
    lookup = getattr(nn.functional, name)
    run = runtime(exported(lambda i: lookup(i, table) if name == "embedding" else lookup(table, i), brim.arange(2)))
    assert abs(run(np.int64([1, 0]))[0]).min() == 1
    with pytest.raises(Exception, match=r"(?i)out of (data bounds|range)"):
        run(np.int64([-1, 0]))
