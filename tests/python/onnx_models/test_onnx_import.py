"""Imported models as modules: their weights, names, files and errors."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx_cases import assert_alike, exported, model_of, normal, runtime
from twins import run_script

import brim
from brim.onnx import UnsupportedError

LINEAR = "g (float[N, 3] x) => (float[N, 2] y) { y = Gemm <transB=1> (x, w, b) }"


def linear():
    return model_of(LINEAR, w=normal(2, 3), b=normal(2))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect")
        self.norm = torch.nn.BatchNorm2d(4)
        self.groups = torch.nn.GroupNorm(2, 4)
        self.head = torch.nn.Linear(4, 1)

    def forward(self, x):
        x = torch.nn.functional.pad(x, (0, -x.shape[3] % 4, 1, 0), "replicate")
        x = self.groups(self.norm(self.conv(x).relu()))
        x = torch.nn.functional.interpolate(x, (x.shape[2] + 1, 2 * x.shape[3]), mode="bilinear")
        return self.head(x.flatten(2).transpose(1, 2) / 3).tanh()


@pytest.fixture
def twins(tmp_path):
    theirs = Net()
    theirs(torch.randn(4, 2, 5, 5))
    free = {"x": {0: "batch", 2: "height", 3: "width"}}
    options = {"input_names": ["x"], "dynamic_axes": free, "dynamo": False, "do_constant_folding": False}
    with pytest.warns():  # that this exporter is the older one
        torch.onnx.export(theirs.eval(), (torch.randn(2, 2, 5, 6),), tmp_path / "net.onnx", **options)
    return brim.onnx.load(tmp_path / "net.onnx"), theirs


def test_one_trace_and_one_file_serve_every_size(twins, tmp_path):
    ours, theirs = twins
    ours.export(tmp_path / "net.brim", normal(2, 2, 5, 6))
    loaded = brim.load(tmp_path / "net.brim")
    assert (loaded.input_names, loaded.output_names) == (["x"], ours.output_names)
    again = runtime(exported(ours, normal(2, 2, 5, 6)))
    for x in (normal(1, 2, 9, 4), normal(3, 2, 4, 7)):
        for way in (ours, brim.hybridize(ours), loaded, again):
            assert_alike(way(x), theirs(torch.tensor(x)).detach())


@pytest.mark.parametrize("hybridized", [False, True])
def test_fine_tuning_follows_pytorch(twins, hybridized):
    ours, theirs = twins
    assert dict(ours.named_parameters()).keys() == dict(theirs.named_parameters()).keys()
    assert [name for name, _ in ours.named_buffers()] == ["norm.running_mean", "norm.running_var"]
    ours.hybridize(hybridized)
    for library, net in ((brim, ours), (torch, theirs)):
        optimizer = library.optim.SGD(net.parameters(), lr=0.5, weight_decay=0.1)
        for size in (4, 5, 6):
            optimizer.zero_grad()
            (net(library.tensor(normal(2, 2, size, size))) - 0.5).square().mean().backward()
            optimizer.step()
    for name, value in ours.state_dict().items():
        assert_alike(value, theirs.state_dict()[name], 1e-4, name)


def test_only_weights_are_parameters():
    body = """p = MatMul(x, w) q = Add(p, bias) s = Mul(q, factor) t = Add(s, mask) u = Clip(t, low)
        both = Concat <axis=0> (scales, scales) last = Slice(both, two, four) v = Resize(u, "", last)
        n = Shape(w) z = ConstantOfShape(n) r = Reshape(v, shape) y = Add(r, z)"""
    weights = {"w": normal(3, 1), "bias": normal(1)}
    constants = {"factor": normal(1), "mask": np.float32([0, -np.inf]), "low": np.float32(-9), "unused": normal(4)}
    sizes = {"scales": np.float32([1, 2]), "two": [2], "four": [4], "shape": [-1]}
    model = model_of(f"g (float[N, 3] x) => (y) {{ {body} }}", **weights, **constants, **sizes)
    net = brim.onnx.load(model).hybridize()
    assert list(net.state_dict()) == list(weights)
    assert_alike(net(normal(4, 3)), runtime(model)(normal(4, 3)))


def test_sizes_and_constants_leave_no_kernel():
    body = """s = Shape(x) n = Gather(s, zero) u = Unsqueeze(n, first) k = Neg(one) t = Concat <axis=0> (u, k)
        r = Reshape(x, t) c = Sqrt(four) y = Mul(r, c)"""
    model = model_of(f"g (float[N, 2, 3] x) => (y) {{ {body} }}", zero=0, first=[0], one=[1], four=np.float32(4))
    net = brim.onnx.load(model).hybridize()
    with brim.Profile() as profile:
        assert_alike(net(normal(5, 2, 3)), 2 * normal(5, 2, 3).reshape(5, 6))
    assert profile.plans()[0].kernel_count == 1


def test_names_stay_text(tmp_path):
    names = ["a", "a.b", "forward", "_graph", ".x..y.", "{0}%s'\"\n", "__import__('os').abort()", "größe", "x." * 300]
    model = model_of("g (float[2] x) => (float[2] y) { y = Sum(x) }", **dict.fromkeys(names, np.float32([1, 2])))
    model.graph.node[0].input.extend(names)
    net = brim.onnx.load(model)
    assert len(net.state_dict()) == len(names) and {"a", "größe", names[5], names[6]} < net.state_dict().keys()
    net.export(tmp_path / "net.brim", brim.zeros(2))
    for way in (net, brim.load(tmp_path / "net.brim")):
        assert way.run({"x": brim.zeros(2)})["y"].tolist() == [9, 18]


def test_copies_have_weights_of_their_own():
    text = "g (float[N, 3] x) => (y) { h = Gemm <transB=1> (x, w, b) y = Mish(h) }"
    net, x = brim.onnx.load(model_of(text, w=normal(2, 3), b=normal(2))), normal(4, 3)
    before = net(x)
    copies = [copy.deepcopy(net), pickle.loads(pickle.dumps(net))]
    net.w.assign(0)
    for other in copies:
        assert_alike(other(x), before)


def test_a_replaced_parameter_is_used():
    net = brim.onnx.load(linear()).hybridize()
    net(normal(4, 3))
    net.w, net.b = brim.nn.Parameter(brim.ones((5, 3))), brim.nn.Parameter(brim.zeros(5))
    assert net([[1, 2, 3]]).tolist() == [[6] * 5]


def test_local_functions_and_branches():
    text = """g (float[N] x) => (float[M] y) {
        n = Size(x) long = Greater(n, three) d = local.Twice(x)
        y = If(long) <then_branch = a () => (t) { t = Mul(d, w) }, else_branch = b () => (e) { e = Neg(x) }>
    }
    <domain: "local", opset_import: ["": 20]> Twice (x) => (y) { y = Add(x, x) }"""
    model = model_of(text, three=3, w=np.float32(5))
    model.opset_import.add(domain="local", version=1)
    net = brim.onnx.load(model).hybridize()
    assert [net([1] * size).tolist() for size in (2, 4)] == [[-1] * 2, [10] * 4]


def test_external_data(tmp_path, monkeypatch):
    (tmp_path / "folder").mkdir()
    path = tmp_path / "folder" / "net.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_alike(brim.onnx.load(path)(normal(4, 3)), normal(4, 3) @ normal(2, 3).T + normal(2))
    assert "same file as the model's weights" in convert(path, path.with_name("weights")).stderr
    with pytest.raises(ValueError, match="'w' is in another file; give the model's path"):
        brim.onnx.load(onnx.load(path, load_external_data=False))

    escaping = onnx.load(path, load_external_data=False)
    for tensor in escaping.graph.initializer:
        tensor.external_data[0].value = "../weights"
    path.with_name("escaping.onnx").write_bytes(escaping.SerializeToString())
    path.with_name("weights").rename(tmp_path / "weights")
    for name in ("net.onnx", "escaping.onnx"):
        with pytest.raises(brim.FileError, match=f"{name}: cannot be read.*weights"):
            brim.onnx.load(path.with_name(name))


def test_external_data_in_a_hubs_cache(tmp_path):
    for name in ("blobs", "snapshot", "elsewhere"):
        (tmp_path / name).mkdir()
    onnx.save(
        linear(), tmp_path / "blobs" / "a", "protobuf", save_as_external_data=True, location="w", size_threshold=0
    )
    (tmp_path / "blobs" / "w").rename(tmp_path / "blobs" / "b")
    path, data = tmp_path / "snapshot" / "net.onnx", tmp_path / "snapshot" / "w"
    path.symlink_to("../blobs/a")
    data.symlink_to("../blobs/b")
    assert_alike(brim.onnx.load(path)(normal(4, 3)), normal(4, 3) @ normal(2, 3).T + normal(2))

    data.unlink()
    data.symlink_to((tmp_path / "blobs" / "b").rename(tmp_path / "elsewhere" / "b"))
    with pytest.raises(brim.FileError, match="'w' lies outside the model's folder"):
        brim.onnx.load(path)


@pytest.mark.parametrize("shared", [["w"], ["net.onnx"], ["w", "net.onnx"]])
def test_external_data_among_the_blobs_that_a_whole_cache_shares(shared, tmp_path):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/1/onnx"
    for folder in (blobs, snapshot):
        folder.mkdir(parents=True)
    onnx.save(linear(), blobs / "net.onnx", save_as_external_data=True, location="w", size_threshold=0)
    for name, digest in {"w": "ab" * 32, "net.onnx": "cd" * 32}.items():
        (snapshot / name).symlink_to(f"../../../blobs/{name}")
        if name in shared:
            (tmp_path / "blobs" / digest[:2]).mkdir(parents=True)
            (blobs / name).rename(tmp_path / "blobs" / digest[:2] / digest)
            (blobs / name).symlink_to(f"../../blobs/{digest[:2]}/{digest}")
    path, weights = snapshot / "net.onnx", (blobs / "w").resolve()
    assert_alike(brim.onnx.load(path)(normal(4, 3)), normal(4, 3) @ normal(2, 3).T + normal(2))

    (tmp_path / "secret").write_bytes(weights.read_bytes())
    whole = path.read_bytes()
    for location in (str(weights), "../../../blobs/w", "../../../../secret"):
        escaping = onnx.load_from_string(whole)
        escaping.graph.initializer[0].external_data[0].value = location
        path.write_bytes(escaping.SerializeToString())
        with pytest.raises(brim.FileError, match="lies outside the model's folder"):
            brim.onnx.load(path)

    path.write_bytes(whole)
    weights.unlink()
    weights.symlink_to(tmp_path / "secret")
    with pytest.raises(brim.FileError, match="'w' lies outside the model's folder"):
        brim.onnx.load(path)


class Padded(torch.nn.Module):
    """The first token is padding: a zero vector, which as a query sees no key."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        unit = torch.nn.functional.normalize(self.linear(x) * (torch.arange(3) > 0)[:, None], dim=-1)
        sees = torch.ones(3, 3, dtype=torch.bool).tril(-1)
        return torch.nn.functional.scaled_dot_product_attention(self.linear(x), unit, x, sees)


def test_padding_leaves_gradients_finite(in_mode, tmp_path):
    theirs, x = Padded(), torch.randn(1, 2, 3, 4)
    with pytest.warns():
        torch.onnx.export(
            theirs, (x,), tmp_path / "net.onnx", dynamo=False, opset_version=17, do_constant_folding=False
        )
    ours = brim.onnx.load(tmp_path / "net.onnx")
    in_mode(ours)(x.numpy()).square().sum().backward()
    theirs(x).square().sum().backward()
    assert_alike(ours.get_parameter("linear.weight").grad, theirs.linear.weight.grad.numpy())


def test_the_scale_that_pytorch_makes_up_is_no_parameter():
    text = "g (float[N, 3] x) => (y) { n = LayerNormalization(x, val_3) y = LayerNormalization(n, weight) }"
    net = brim.onnx.load(model_of(text, val_3=np.ones(3, np.float32), weight=np.ones(3, np.float32)))
    assert list(net.state_dict()) == ["weight"]


def test_another_dtype_is_refused_and_changes_nothing():
    net = brim.onnx.load(linear())
    with pytest.raises(TypeError, match="cannot become float16; use brim"):
        net.half()
    assert_alike(net.float().to("cpu")(normal(4, 3)), normal(4, 3) @ normal(2, 3).T + normal(2))


def test_all_that_is_lacking_is_listed():
    text = """g (float[2, 2] x, string[1] words, seq(float[1]) list) => (y) {
        a = DeformConv(x) b = com.example.Magic(a) c = Cast <to=17> (b) d = DeformConv(c)
        y = If(d) <then_branch = t () => (u) { u = ImageDecoder(x) }, else_branch = e () => (v) { v = Relu(x) }>
    }"""
    lacks = (
        "DeformConv, ImageDecoder, com.example.Magic, inputs of sequence type, the type FLOAT8E4M3FN, the type STRING"
    )
    with pytest.raises(UnsupportedError, match=f"^the model needs what Brim lacks: {lacks}$"):
        brim.onnx.load(model_of(text))
    with pytest.raises(UnsupportedError, match="opset 999"):
        brim.onnx.load(model_of(LINEAR, 999))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(z)", "'z' is used before it is defined"),
        ("z = Relu(x)", "'y' is used before it is defined"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("y = Add(x, x, x)", "Add 'y': it cannot have 3 inputs"),
        ('y = Add("", x)', "Add 'y': input 0 is missing"),
        ("y = Relu <alpha=1.0> (x)", "Brim lacks: Relu with alpha"),
        ("y = LeakyRelu <alpha=[1, 2]> (x)", "LeakyRelu 'y': the attribute alpha must be FLOAT"),
        ("y = Cast(x)", "Cast 'y': the attribute to is missing"),
        ("y = Softmax <axis=5> (x)", "Softmax 'y': axis 5 is out of range for 2 axes"),
        ("y = MatMul(x, x)", r"MatMul 'y': matmul: shapes \(4, 3\) and \(4, 3\)"),
        (
            's = Shape(x) t = Concat <axis=0> (s, s) y = Pad <mode="mirror"> (x, t)',
            "mode 'mirror' is not one of: const",
        ),
        (
            "y = If(x) <then_branch = a () => (t, u) { t = Neg(x) u = Abs(x) }, else_branch = b () => () {}>",
            "If 'y': its branches must have as many outputs",
        ),
        (
            'a = Einsum <equation="ij,ik->ijk"> (x, x)'
            ' y = LinearAttention <q_num_heads=1, kv_num_heads=0, update_rule="linear"> (a, a, a)',
            "a count of heads must be at least 1",
        ),
        ("y = DepthToSpace <blocksize=0> (x)", "DepthToSpace 'y': "),
    ],
)
def test_a_faulty_model_names_its_fault(body, message):
    with pytest.raises(ValueError, match=message):
        brim.onnx.load(model_of(f"g (float[N, 3] x) => (y) {{ {body} }}"))(normal(4, 3))


def test_faulty_files(tmp_path):
    whole = linear().SerializeToString()
    for content in (b"", b"not a model", whole[: len(whole) // 2]):
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad\.onnx"):
            brim.onnx.load(tmp_path / "bad.onnx")
    with pytest.raises(FileNotFoundError):
        brim.onnx.load(tmp_path / "none.onnx")
    with pytest.raises(TypeError, match="a path or a ModelProto, and got bytes"):
        brim.onnx.load(whole)
    short = linear()
    short.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(ValueError, match="the tensor 'w'"):
        brim.onnx.load(short)


def test_faulty_inputs(in_mode):
    net = in_mode(brim.onnx.load(linear()))
    with pytest.raises(ValueError, match=r"takes the inputs \(x\), and got 2"):
        net(normal(4, 3), normal(4, 3))
    with pytest.raises(TypeError, match="'x' must be float32, and is float64"):
        net(np.zeros((4, 3)))
    for x in (normal(3), normal(4, 2)):
        with pytest.raises(ValueError, match=r"'x' must have shape \(N, 3\), and has"):
            net(x)


def convert(*arguments):
    return subprocess.run([sys.executable, "-m", "brim.onnx", *arguments], capture_output=True, text=True)


def test_the_command(tmp_path):
    source, target = tmp_path / "net.onnx", tmp_path / "net.brim"
    model = model_of("g (float[N, K] x, float[K] s) => (y) { m = Mul(x, s) y = MatMul(m, w) }", w=normal(3, 2))
    onnx.save(model, source)
    refused = convert(source, target)
    assert (
        refused.returncode == 1 and "x (2, 64), s (64,); --shape gives others" in refused.stderr and not target.exists()
    )
    assert convert(source, target, "--shape", "x=1,3").returncode == 0
    assert_alike(brim.load(target)(normal(7, 3), normal(3)), normal(7, 3) * normal(3) @ normal(3, 2))
    missing = convert(tmp_path / "none.onnx", target)
    assert missing.returncode == 1 and "none.onnx" in missing.stderr and "Traceback" not in missing.stderr


def test_the_command_neither_guesses_a_length_nor_overwrites_its_source(tmp_path):
    source, target = tmp_path / "net.onnx", tmp_path / "net.brim"
    text = """g (float[T, N, 1] x) => (y) {
        length = Shape <start=1, end=2> (x)
        fits = Equal(length, usual)
        y = If(fits) <then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (e) { e = Neg(x) }>
    }"""
    onnx.save(model_of(text, usual=np.array([64])), source)
    assert "only one size on axis 1 of 'x'" in convert(source, target).stderr and not target.exists()
    assert "same file as the model" in convert(source, source, "--shape", "x=5,4,1").stderr
    assert convert(source, target, "--shape", "x=5,4,1").returncode == 0
    assert_alike(brim.load(target)(normal(2, 4, 1)), runtime(source)(normal(2, 4, 1)))


def test_only_exporting_needs_the_onnx_package(tmp_path):
    onnx.save(linear(), tmp_path / "net.onnx")
    script = f"""
        import sys, brim
        sys.modules["onnx"] = None
        print(brim.onnx.load({str(tmp_path / "net.onnx")!r}).input_names)
        for use in (lambda: brim.onnx.export(None, "x"), lambda: brim.onnx.backend):
            try:
                use()
            except ModuleNotFoundError as error:
                print(error)
    """
    assert run_script(script).split("\n") == ["['x']", *["brim.onnx needs the onnx package: pip install onnx"] * 2]


def test_load_takes_either_format_from_a_file_or_from_memory(tmp_path):
    onnx.save(linear(), tmp_path / "unnamed", "protobuf")
    brim.load(tmp_path / "unnamed").save(tmp_path / "net.brim")
    for path in (tmp_path / "unnamed", tmp_path / "net.brim"):
        for net in (brim.load(path), brim.load(path.read_bytes())):
            with brim.Profile() as profile:
                y = net(normal(4, 3))
            assert_alike(y, normal(4, 3) @ normal(2, 3).T + normal(2))
            assert not y.requires_grad and not net.training and profile.plans()


def test_every_command_takes_onnx(tmp_path):
    def command(*arguments):
        return subprocess.run([sys.executable, "-m", "brim", *arguments], capture_output=True, text=True, cwd=tmp_path)

    onnx.save(linear(), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", normal(4, 3))
    assert command("run", "net.onnx", "x.npy", "-o", "y.npy").returncode == 0
    assert_alike(np.load(tmp_path / "y.npy"), normal(4, 3) @ normal(2, 3).T + normal(2))
    assert "parameter w: float32 (2, 3)" in command("inspect", "net.onnx").stdout
    assert "x: float32 (7, 3)" in command("bench", "net.onnx", "--shape", "x=7,3", "--seconds", "0").stdout
    for shape, message in (("x=1,a", "is not like images=1,3"), ("z=1,3", "has no input 'z'; its inputs are x")):
        assert message in command("convert", "net.onnx", "net.brim", "--shape", shape).stderr
    assert "x.npy: is no ONNX model" in command("convert", "x.npy", "net.brim").stderr
    assert not (tmp_path / "net.brim").exists()


def test_a_small_file_cannot_stand_for_a_huge_model():
    def functions(count, calls):
        text = "g (float[2] x) => (y) { y = local.F0(x) }"
        for i in range(count):
            op = f"local.F{i + 1}" if i + 1 < count else "Neg"
            body = f"h = {op}(x) y = {op}(h)" if calls == 2 else f"y = {op}(x)"
            text += f'<domain: "local", opset_import: ["": 20, "local": 1]> F{i} (x) => (y) {{ {body} }}'
        return model_of(text)

    assert brim.onnx.load(functions(10, 2))([1, 2]).tolist() == [1, 2]
    with pytest.raises(brim.FileError, match="would grow to over 16 times the size"):
        brim.onnx.load(functions(30, 2))
    with pytest.raises(brim.FileError, match="nested over 32 deep"):
        brim.onnx.load(functions(40, 1))
    claiming = linear()
    claiming.graph.initializer[0].dims[0] = 1 << 40
    with pytest.raises(brim.FileError, match="the tensor 'w': it needs 13194139533312 bytes, and has 24"):
        brim.onnx.load(claiming)


def test_the_manual_lists_the_operators():
    manual = Path(__file__).parents[3].joinpath("docs", "onnx.md").read_text()
    rows = manual.partition("| family | operators |\n| --- | --- |\n")[2].partition("\n\n")[0].split("\n")
    listed = {op for row in rows for op in row.split("|")[2].strip().split(", ")}
    assert listed == {op.removeprefix("com.microsoft.") for op in brim._core.detail.imported_operators()}
