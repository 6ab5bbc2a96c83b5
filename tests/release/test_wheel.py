"""Builds the wheel, and uses it from a new virtual environment outside the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv

import pytest
from commands import IS_DEBIAN, ROOT, blocks, libraries_outside, run

pytestmark = pytest.mark.skipif(not IS_DEBIAN, reason="the wheel is built from Debian's packages")

TRAINING = """
assert brim.__file__.startswith(sys.prefix)
assert torch.nn.Conv2d(1, 2, 3)(torch.ones(8, 1, 30, 30)).shape == (8, 2, 28, 28)
net = brim.nn.Sequential(brim.nn.Conv2d(1, 2, 3), brim.nn.Flatten(), brim.nn.Linear(8, 1)).hybridize()
adam = brim.optim.Adam(net.parameters(), lr=0.02)
x = brim.rand(4, 1, 4, 4)
for _ in range(200):
    adam.zero_grad()
    brim.nn.functional.mse_loss(net(x), brim.ones((4, 1))).backward()
    adam.step()
net.export("net.brim", x)
assert abs(torch.from_dlpack(brim.load("net.brim")(x[:3])) - 1).max() < 0.05
brim.onnx.export(net, "net.onnx", x, input_names=["x"])
assert abs(onnxruntime.InferenceSession("net.onnx").run(None, {"x": x.numpy()})[0] - 1).max() < 0.05
assert len({line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}) == 1
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    run(sys.executable, ROOT / "tools/package.py", "--dist", folder, "wheel")
    venv.create(folder / "venv")
    run(*pip, "--python", folder / "venv/bin/python", "install", "--no-deps", *folder.glob("*.whl"))
    # NumPy and PyTorch are borrowed, which saves installing them again.
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def test_carries_its_libraries_and_their_notices(home):
    assert "manylinux" in next(home.glob("*.whl")).name
    (packages,) = home.glob("venv/lib/*/site-packages")
    for binary in (*packages.glob("brim/_core*.so"), packages / "brim/bin/brim"):
        assert libraries_outside(packages, binary) == []
    notices = " ".join(path.name for path in packages.glob("brim-*.dist-info/licenses/*"))
    for name in ("libdnnl", "libhwy", "libfmt", "libgomp", "libexif", "libeigen", "nanobind", "LGPL", "Apache"):
        assert name in notices


def test_runs_the_tutorial(home):
    run(home / "venv/bin/python", "-c", "\n".join(blocks("tutorial-python.md", "python")), cwd=home)
    printed = run("bash", "-ec", f". venv/bin/activate\n{blocks('tutorial-python.md', 'sh')[-1]}", cwd=home)
    assert "median" in printed and (home / "restored.npy").exists()


@pytest.mark.parametrize(
    "imports", ["brim, torch, onnxruntime", "torch, onnxruntime, brim", "onnxruntime, brim, torch"]
)
def test_shares_a_process_and_its_threads(home, imports):
    run(home / "venv/bin/python", "-c", f"import sys, {imports}\n{TRAINING}", cwd=home)
    assert json.loads(run(home / "venv/bin/brim", "inspect", "net.brim", "--json", cwd=home))["nodes"]


def test_a_type_checker_sees_the_stubs(home):
    (home / "use.py").write_text("import brim\nreveal_type(brim.nn.functional.relu(brim.ones(2) + 1).sum())\n")
    report = run(sys.executable, "-m", "mypy", "--python-executable", home / "venv/bin/python", "use.py", cwd=home)
    assert 'Revealed type is "brim._core.Tensor"' in report


def test_a_missing_library_is_named_with_its_package(tmp_path):
    options = ["-GNinja", "-DBRIM_BUILD_PYTHON=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON"]
    result = subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *options], capture_output=True, text=True)
    assert result.returncode != 0 and "apt-get install libhwy-dev" in " ".join(result.stderr.split())
