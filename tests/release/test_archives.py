"""Builds both C++ archives, and uses them as the docs say, in folders outside the checkout."""

import re
import sys

import numpy as np
import pytest
from commands import BUILD, ENVIRONMENT, IS_DEBIAN, ROOT, blocks, libraries_outside, run
from PIL import Image

pytestmark = pytest.mark.skipif(not IS_DEBIAN, reason="the archives are built from Debian's packages")


def write_archive(build, folder):
    run(sys.executable, ROOT / "tools/package.py", "--dist", folder, "archive", build)


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    write_archive(BUILD, folder)
    (folder / "printed").write_text(run("bash", "-ec", "".join(blocks("tutorial-cpp.md", "sh")), cwd=folder))
    return folder


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    run("cmake", "--preset", "serving", cwd=ROOT)
    run("cmake", "--build", ROOT / "build/serving", "--target", "brim_cli")
    write_archive(ROOT / "build/serving", folder)
    run("tar", "xf", next(folder.glob("brim-serving-*.tar.gz")), "--strip-components=1", cwd=folder)
    return folder


def test_the_tutorial_removes_noise(tutorial):
    clean, noisy, restored = (np.array(Image.open(tutorial / f"{x}.png")) / 255 for x in ("clean", "noisy", "restored"))
    assert np.mean((restored - clean) ** 2) < np.mean((noisy - clean) ** 2) / 5
    assert "[  PASSED  ] 2 tests" in (tutorial / "printed").read_text()
    for binary in ("brim/bin/brim", "build/serve"):
        assert libraries_outside(tutorial, tutorial / binary) == []


def test_the_serving_archive_is_small_and_whole(serving):
    assert sum(path.stat().st_size for path in serving.glob("lib/**/*.so*") if not path.is_symlink()) < 10e6
    assert libraries_outside(serving, serving / "bin/brim") == []
    assert (serving / "share/brim/licenses/libhwy1.txt").exists()


def test_pkg_config_builds_a_program_in_c(serving, tutorial):
    (serving / "app.c").write_text("#include <brim/brim_c.h>\nint main(int n, char** x) { return !brim_load(x[1]); }")
    flags = run(
        "pkg-config", "--cflags", "--libs", "brim", env=ENVIRONMENT | {"PKG_CONFIG_PATH": f"{serving}/lib/pkgconfig"}
    )
    run("cc", "app.c", *flags.split(), "-o", "app", cwd=serving)
    run(serving / "app", tutorial / "denoiser.brim")


@pytest.mark.parametrize("suite", ["ops", "graph", "nn", "portable"])
def test_the_library_passes_without_onednn(serving, suite):
    environment = ENVIRONMENT | {"LD_LIBRARY_PATH": f"{ROOT}/build/serving"}
    assert "dnnl" not in run("ldd", BUILD / f"bin/{suite}_test", env=environment)
    assert re.search(r"PASSED  \] [1-9]", run(BUILD / f"bin/{suite}_test", "--gtest_brief=1", env=environment))
