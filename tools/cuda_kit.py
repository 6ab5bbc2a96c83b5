"""Gathers from a build folder what the GPU's tests and benchmarks need on a machine where nothing can be installed."""

import argparse
import gzip
import importlib.metadata
import math
import re
import shutil
import struct
import subprocess
from pathlib import Path

SOURCE = Path(__file__).parents[1]
PROGRAMS = ["accuracy", "brim", "cuda_test", "distributed_test", "fashion_mnist"]
# Besides NumPy, which is beside any PyTorch.
PACKAGES = ["ml_dtypes", "pytest", "iniconfig", "packaging", "pluggy", "pygments"]
# These must match the machine's loader and its other programs.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")
DATASET = Path("/usr/share/datasets/fashion-mnist")
SLICES = {"data": {"train": 12_800, "t10k": 2000}, "data/brief": {"train": 128, "t10k": 100}}


def copy_stripped(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "-o", target, source], check=True)


def libraries_of(binaries: list[Path]) -> dict[str, Path]:
    listing = subprocess.run(["ldd", *binaries], check=True, capture_output=True, text=True).stdout
    found = re.findall(r"^\s+(\S+) => (.+) \(0x", listing, re.MULTILINE)
    return {name: Path(path) for name, path in found if not SYSTEM_LIBRARIES.match(name)}


def copy_package(name: str, folder: Path) -> None:
    for file in importlib.metadata.files(name) or ():
        if file.parts[0] != ".." and file.suffix != ".pyc":
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(str(file.locate()), folder / file)


def copy_first_samples(source: Path, count: int, folder: Path) -> None:
    """An IDX file of bytes has its rank in its fourth byte, and then its sizes."""
    with gzip.open(source) as file:
        magic = file.read(4)
        layout = f">{magic[3]}I"
        sizes = (count, *struct.unpack(layout, file.read(4 * magic[3]))[1:])
        data = magic + struct.pack(layout, *sizes) + file.read(math.prod(sizes))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / source.name).write_bytes(gzip.compress(data, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with the Python package, for this interpreter")
    parser.add_argument("kit", type=Path, help="the folder to make")
    options = parser.parse_args()
    build, kit = options.build, options.kit

    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(SOURCE / "benchmarks", kit / "benchmarks", ignore=no_caches)
    shutil.copytree(build / "python", kit / "python", ignore=no_caches, ignore_dangling_symlinks=True)
    shutil.copytree(build / "stand-in", kit / "stand-in", symlinks=True)
    shutil.copy(SOURCE / "tests/cuda_kit/run", kit)
    for path in ["tests/python/conftest.py", "tests/python/test_cuda.py", "tests/distributed/launch"]:
        (kit / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SOURCE / path, kit / path)
    for name in PACKAGES:
        copy_package(name, kit / "python")

    programs = [build / "bin" / name for name in PROGRAMS]
    for program in programs:
        copy_stripped(program, kit / "bin" / program.name)
    for name, library in libraries_of([*programs, *build.glob("python/brim/_core.*.so")]).items():
        copy_stripped(library, kit / "lib" / name)

    for folder, counts in SLICES.items():
        for part, count in counts.items():
            for kind in ("images-idx3", "labels-idx1"):
                copy_first_samples(DATASET / f"{part}-{kind}-ubyte.gz", count, kit / folder)


if __name__ == "__main__":
    main()
