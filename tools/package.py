"""Writes a wheel or a C++ archive that needs only the C and C++ runtimes."""

import argparse
import platform
import re
import shutil
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

from bundle import bundle, rename, run

ROOT = Path(__file__).resolve().parents[1]


def write_archive(build: Path, staging: Path, dist: Path) -> Path:
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    is_small = re.search(r"^CMAKE_BUILD_TYPE:STRING=MinSizeRel$", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    top = staging / f"brim{'-serving' if is_small else ''}-{version}-linux-{platform.machine()}"
    run("cmake", "--install", build, "--prefix", top, "--component", "Unspecified", "--strip")
    library = next(top.glob("lib*/libbrim.so")).resolve()
    bundle(library, library.parent / "brim", top / "share/brim/licenses")
    path = dist / f"{top.name}.tar.gz"
    run("tar", "--create", "--gzip", "--owner=0", "--group=0", "--file", path, "--directory", staging, top.name)
    return path


def write_wheel(python: str, staging: Path, dist: Path) -> Path:
    installed = Path(sysconfig.get_path("purelib"))
    nvidia = installed / "nvidia"  # has the headers of the versions that the extra `cuda` installs
    settings = {
        "build-dir": "build/wheel-{cache_tag}",
        "cmake.define.BRIM_CUDA_INCLUDE_DIR": nvidia / "cu13/include",
        "cmake.define.BRIM_CUDNN_INCLUDE_DIR": nvidia / "cudnn/include",
    }
    options = [f"--config-settings={name}={value}" for name, value in settings.items()]
    run(sys.executable, "-m", "pip", "--python", python, "wheel", "--no-deps", "--wheel-dir", staging, *options, ROOT)
    run("wheel", "unpack", next(staging.glob("*.whl")), "--dest", staging / "unpacked")
    (top,) = (staging / "unpacked").iterdir()
    package = top / "brim"
    notices = next(top.glob("*.dist-info")) / "licenses"
    library = next(package.glob("lib/libbrim.so*"))
    run("patchelf", "--set-rpath", "$ORIGIN/brim", library)
    rename(bundle(library, package / "lib/brim", notices), [library, *package.glob("_core*.so"), package / "bin/brim"])
    shutil.copyfile(next(installed.glob("nanobind-*.dist-info/**/LICENSE")), notices / "nanobind.txt")
    robin_map = (installed / "nanobind/ext/robin_map/include/tsl/robin_map.h").read_text()
    (notices / "robin-map.txt").write_text(robin_map[: robin_map.index("#ifndef")])
    run("wheel", "pack", top, "--dest-dir", staging)
    # It finds nothing more to copy, and gives the tag of the oldest system that has the symbols used.
    run("auditwheel", "repair", next(staging.glob("*.whl")), "--wheel-dir", staging / "tagged")
    (wheel,) = (staging / "tagged").iterdir()
    return Path(shutil.copy(wheel, dist))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dist", type=Path, default=ROOT / "dist", help="the folder to write to")
    kinds = parser.add_subparsers(dest="kind", required=True)
    kinds.add_parser("archive").add_argument("build", type=Path, help="a folder in which brim_cli has been built")
    kinds.add_parser("wheel").add_argument("--python", default=sys.executable, help="the interpreter to build it for")
    options = parser.parse_args()
    options.dist.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as staging:
        if options.kind == "archive":
            path = write_archive(options.build, Path(staging), options.dist)
        else:
            path = write_wheel(options.python, Path(staging), options.dist)
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
