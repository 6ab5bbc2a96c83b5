"""Imported loops, branches, sequences, sizes from data and random numbers, against ONNX Runtime."""

import numpy as np
import pytest
import torch
import torchvision
from onnx_cases import assert_alike, assert_runs_alike, exported, model_of, normal, runtime

import brim

ONE, HALF = np.float32(1), np.float32(0.5)


def test_a_branch_on_data_serves_both_ways():
    text = """g (float[N, 3] x) => (y) {
        total = ReduceSum <keepdims=0> (x) up = Greater(total, half)
        y = If(up) <then_branch = a () => (t) { t = MatMul(x, w) }, else_branch = b () => (e) { e = Neg(x) }>
    }"""
    cases = [(abs(normal(2, 3)),), (-abs(normal(2, 3)),), (-abs(normal(5, 3)),), (abs(normal(4, 3)),)]
    model = model_of(text, half=HALF, w=normal(3, 3))
    assert_runs_alike(model, *cases)


def test_a_branch_on_a_tensor_that_the_graph_captures():
    text = """g (float[N] x, bool up) => (y) {
        y = If(up) <then_branch = a () => (t) { t = Abs(x) }, else_branch = b () => (e) { e = Neg(x) }>
    }"""
    net, up = brim.onnx.load(model_of(text)), brim.tensor(False)
    assert brim.hybridize(lambda x: net(x, up))(brim.ones(2)).tolist() == [-1, -1]


def test_a_loop_that_ends_on_data_gives_its_rows():
    text = """g (float[N] x, int64 most) => (last, rows) {
        last, rows = Loop(most, yes, x) <body = b (int64 i, bool go, float[N] v) => (bool on, float[N] h, float[N] r) {
            h = Mul(v, half) top = ReduceMax <keepdims=0> (h) on = Greater(top, one)
            f = Cast <to=1> (i) r = Add(h, f)
        }>
    }"""
    cases = [(np.float32(x), np.array(most)) for x, most in (([9, 1], 99), ([900, 1, 2], 99), ([900], 3), ([0], 9))]
    assert_runs_alike(model_of(text, yes=True, half=HALF, one=ONE), *cases)


COUNTED = """g (float[T, 3] x) => (y) {{
    s = Shape(x) length = Gather(s, zero) {before}
    {results} = Loop(length, yes, first) <body = b (int64 i, bool go, {carry} h) => (bool on, {outputs}) {{
        on = Identity(go) row = Gather(x, i) {step}
    }}> {after}
}}"""


def test_a_loop_over_a_length_serves_every_length_and_trains():
    text = COUNTED.format(
        before="",
        results="last, y",
        carry="float[3]",
        outputs="float[3] next, float[3] out",
        step="m = MatMul(h, w) a = Add(m, row) next = Tanh(a) out = Identity(next)",
        after="",
    )
    model = model_of(text, zero=0, yes=True, first=normal(3), w=normal(3, 3))
    assert_runs_alike(model, (normal(4, 3),), (normal(1, 3),), (normal(9, 3),))
    net, w, h, total = brim.onnx.load(model).hybridize(), torch.tensor(normal(3, 3), requires_grad=True), normal(3), 0
    net(normal(4, 3)).sum().backward()
    for row in torch.tensor(normal(4, 3)):
        h = (torch.as_tensor(h) @ w + row).tanh()
        total = total + h.sum()
    total.backward()
    assert_alike(net.w.grad, w.grad.numpy())


def test_a_loop_that_appends_to_a_sequence():
    text = COUNTED.format(
        before="first = SequenceEmpty()",
        results="list",
        carry="seq(float[3])",
        outputs="seq(float[3]) next",
        step="e = Exp(row) next = SequenceInsert(h, e)",
        after="y = ConcatFromSequence <axis=0, new_axis=1> (list)",
    )
    model = model_of(text, zero=0, yes=True)
    assert_runs_alike(model, (normal(4, 3),))
    net = brim.onnx.load(model).hybridize()
    for length in (2, 5):
        assert_alike(net(normal(length, 3)), np.exp(normal(length, 3)))


def test_scan_takes_axes_and_directions():
    text = """g (float[2] first, float[2, T] x) => (last, rows) {
        last, rows = Scan <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[1],
            body = b (float[2] h, float[2] v) => (float[2] n, float[2] r) { m = Mul(h, half) n = Add(m, v) r = Neg(n) }
        > (first, x)
    }"""
    assert_runs_alike(model_of(text, half=HALF), (normal(2), normal(2, 3)), (normal(2), normal(2, 7)))


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(is_sorted):
    model = model_of(f"g (float[N] x) => (a, b, c, d) {{ a, b, c, d = Unique <sorted={is_sorted}> (x) }}")
    assert_runs_alike(model, (np.float32([2, 1, 2, 5]),), (np.round(2 * normal(30)),))


def test_suppression_serves_any_batch_and_classes_and_is_exported_again():
    text = "g (float[N, B, 4] x, float[N, C, B] s) => (y) { y = NonMaxSuppression(x, s, most, overlap, least) }"
    model = model_of(text, most=[4], overlap=np.float32([0.2]), least=np.float32([0.1]))
    cases = [(normal(n, b, 4), normal(n, c, b)) for n, c, b in ((2, 3, 30), (1, 80, 100), (3, 1, 2))]
    assert_runs_alike(model, *cases, (normal(1, 5, 4), -abs(normal(1, 2, 5))))
    assert_alike(runtime(exported(brim.onnx.load(model), *cases[0]))(*cases[2]), runtime(model)(*cases[2]))


class Detector(torch.nn.Module):
    def forward(self, image, corners, scores):
        boxes = torch.cat([corners, corners + 3 + scores[:, None].abs()], 1)[scores > 0]
        kept = torchvision.ops.nms(boxes, scores[scores > 0], 0.3)
        return kept, torchvision.ops.roi_align(image, [boxes[kept]], 2, 0.5, 2, True)


def test_boxes_are_chosen_and_their_regions_read(tmp_path):
    cases = [(normal(1, 2, 9, 8), 6 * abs(normal(count, 2)), normal(count)) for count in (20, 7, 41)]
    free = {"corners": {0: "count"}, "scores": {0: "count"}}
    options = {"input_names": ["image", *free], "dynamic_axes": free, "dynamo": False}
    with pytest.warns():
        torch.onnx.export(Detector(), tuple(map(torch.tensor, cases[0])), tmp_path / "net.onnx", **options)
    assert_runs_alike(tmp_path / "net.onnx", *cases)


class Angle(torch.nn.Module):
    def forward(self, y, x):
        return torch.atan2(y, x)


def test_pytorchs_angle_of_zero_is_zero(in_mode, tmp_path):
    y, x = np.float32([0, 1, -1, 2]), np.float32([0, 0, -1, 1])
    with pytest.warns():
        torch.onnx.export(Angle(), (torch.tensor(y), torch.tensor(x)), tmp_path / "net.onnx", dynamo=False)
    assert_alike(in_mode(brim.onnx.load(tmp_path / "net.onnx"))(y, x), np.arctan2(y, x))
    plain = model_of("g (float[4] y, float[4] x) => (a) { q = Div(y, x) a = Atan(q) }")
    assert np.isnan(in_mode(brim.onnx.load(plain))(y, x)[0].item())


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike <mean=3.0, scale=2.0> (x)", 3, 2),
        ("RandomNormal <shape=[40000]> ()", 0, 1),
        ("RandomUniformLike <low=1.0, high=4.0> (x)", 2.5, 3 / 12**0.5),
        ("RandomUniform <shape=[40000]> ()", 0.5, 1 / 12**0.5),
        ("Bernoulli(x)", 0.2, 0.4),
        ("Multinomial <sample_size=40000> (logits)", 0.75, 0.1875**0.5),
    ],
)
def test_random_numbers_are_new_at_each_call(in_mode, node, mean, deviation):
    model = model_of(f"g (float[N] x) => (y) {{ y = {node} }}", logits=np.log(np.float32([[1, 3]])))
    net, x = in_mode(brim.onnx.load(model)), brim.full((40000,), 0.2)
    brim.manual_seed(0)
    first, second = net(x).numpy(), net(x).numpy()
    assert not np.array_equal(first, second)
    # Four standard errors.
    assert abs(first.mean() - mean) < 0.02 * deviation and abs(first.std() - deviation) < 0.02 * deviation
