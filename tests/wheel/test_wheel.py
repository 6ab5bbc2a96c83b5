"""Builds the wheel, and uses it from a new virtual environment outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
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
"""


def run(*command, env=ENVIRONMENT, **options):
    result = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT)
    venv.create(folder / "venv")
    run(*pip, "--python", folder / "venv/bin/python", "install", "--no-deps", *folder.glob("*.whl"))
    # NumPy and PyTorch are borrowed, which saves installing them again.
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


@pytest.mark.parametrize("imports", ["brim, torch", "torch, brim"])
def test_trains_exports_and_runs_beside_pytorch(home, imports):
    environment = dict(ENVIRONMENT)
    if imports.startswith("torch") and Path(sys.base_prefix, "conda-meta").exists():
        environment["LD_LIBRARY_PATH"] = f"{sys.base_prefix}/lib"  # as docs/installing.md says
    run(home / "venv/bin/python", "-c", f"import sys, {imports}\n{TRAINING}", cwd=home, env=environment)
    assert "convolution" in run(home / "venv/bin/brim", "inspect", "net.brim", "--json", cwd=home)


def test_a_type_checker_sees_the_stubs(home):
    (home / "use.py").write_text("import brim\nreveal_type(brim.nn.functional.relu(brim.ones(2) + 1).sum())\n")
    report = run(sys.executable, "-m", "mypy", "--python-executable", home / "venv/bin/python", "use.py", cwd=home)
    assert 'Revealed type is "brim._core.Tensor"' in report


def test_a_missing_library_is_named_with_its_package(tmp_path):
    options = ["-GNinja", "-DBRIM_BUILD_PYTHON=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON"]
    result = subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *options], capture_output=True, text=True)
    assert result.returncode != 0 and "apt-get install libhwy-dev" in " ".join(result.stderr.split())
