"""The kit's script, on the stand-in for a GPU, with a few tests and one model."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import brim

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from contenders import WORKLOADS

TOOL = Path(__file__).parents[2] / "tools" / "cuda_kit.py"
BUILD = Path(brim.__file__).parents[2]


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("Fashion-MNIST is not installed")
    folder = tmp_path_factory.mktemp("a folder") / "cuda-kit"
    subprocess.run([sys.executable, TOOL, BUILD, folder], check=True)
    return folder


def run(kit, *arguments, **variables):
    environment = {"PATH": os.environ["PATH"], "PYTHON": sys.executable, **variables}
    return subprocess.run([kit / "run", *arguments], env=environment, capture_output=True, text=True)


def results(output):
    return dict(re.findall(r"^(\w+) +(passed|skipped|FAILED|timed out) +\d+", output, re.MULTILINE))


def test_a_rehearsal_passes_and_says_that_no_gpu_was_tested(kit, tmp_path):
    stages = ["tests=Driver.*SmallUpload:*FourBillion*", "demo", "sanitizer=Pad.BackwardRoundsOnce"]
    stages += ["pad", "models=mlp-train", "attention"]
    done = run(kit, "--stand-in", tmp_path, *stages)
    assert results(done.stdout) == {stage.partition("=")[0]: "passed" for stage in stages}, done.stdout
    assert done.returncode == 0
    for figure in [
        "1 passed, 0 failed, 1 skipped, of 2",
        "% on cuda",
        "Backward: geometric mean",
        "mlp-train with TF32: ",
    ]:
        assert figure in done.stdout
    assert "No real GPU was tested" in done.stdout
    assert (tmp_path / "summary.txt").read_text() == done.stdout


def test_a_failure_cancels_nothing_else(kit, tmp_path):
    # A dry stand-in gives zeros, so a test of values fails and one that counts calls passes.
    stages = ["tests=Smoke.Driver:Driver.*SmallUpload", "pad", "sanitizer=Driver.*SmallUpload"]
    done = run(kit, "--stand-in", tmp_path, *stages, BRIM_STAND_IN="dry", PYTHON="no-such-python")
    assert results(done.stdout) == {"tests": "FAILED", "pad": "FAILED", "sanitizer": "passed"}
    assert done.returncode == 1
    for figure in ["1 passed, 1 failed", "failed Smoke.Driver", "set PYTHON to", "2 of 3 stages failed"]:
        assert figure in done.stdout
    assert "smoke_test.cpp" in (tmp_path / "tests.log").read_text()


def test_a_stage_ends_at_its_time_limit(kit, tmp_path):
    done = run(kit, "--stand-in", tmp_path, "demo", "attention", LIMIT_FACTOR="0.01")
    assert results(done.stdout) == {"demo": "timed out", "attention": "timed out"}
    assert done.returncode == 1


def test_with_no_gpu_it_says_so_and_fails(kit, tmp_path):
    done = run(kit, tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "there is no GPU" in done.stderr


def test_an_unknown_stage_is_refused(kit, tmp_path):
    done = run(kit, tmp_path, "smoke", "test")
    assert done.returncode == 2
    assert "there is no stage 'test'" in done.stderr


def test_it_names_every_benchmarked_model():
    script = Path(__file__).with_name("run").read_text()
    assert "".join(re.findall(r"^all_models\+?=(.*)", script, re.MULTILINE)).split(",") == list(WORKLOADS)
