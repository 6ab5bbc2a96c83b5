"""Checks the direction of includes, the back ends' boundary, the public headers, and the size of folders."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = [
    "framework",
    "ops",
    "autograd",
    "graph",
    "backends",
    "nn",
    "onnx",
    "optim",
    "data",
    "checkpoint",
    "distributed",
]
USERS = ["c_api", "cli", "examples", "python_bindings"]
PUBLIC = ["brim.h", "extend.h", "matchers.h"]
MAX_FILES = 32
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
HEAVY_HEADER = re.compile(r"oneapi/|dnnl|cuda|cublas|cudnn|nvrtc|mpi\.h|hwy/|fmt/|nlohmann/json\.hpp")


def resolve(name: str, includer: Path) -> Path | None:
    """The file of this project that an include names, if it names one."""
    path = ROOT / name.removeprefix("brim/") if name.startswith("brim/") else includer.parent / name
    return path.resolve() if path.is_file() else None


def includes(path: Path) -> Iterator[tuple[str, Path | None]]:
    for name in INCLUDE.findall(path.read_text()):
        yield name, resolve(name, path)


def level(path: Path) -> int:
    folder = path.relative_to(ROOT).parts[0]
    return LAYERS.index(folder) if folder in LAYERS else len(LAYERS)


def is_private_to_backend(target: Path, includer: Path) -> bool:
    parts = target.relative_to(ROOT).parts
    return parts[0] == "backends" and target.name != "api.h" and includer.relative_to(ROOT).parts[:2] != parts[:2]


def wrong_includes() -> Iterator[str]:
    for folder in LAYERS + USERS:
        for path in sorted((ROOT / folder).rglob("*")):
            if path.suffix not in {".h", ".cpp"}:
                continue
            for name, target in includes(path):
                if target is not None and level(target) > level(path):
                    yield f"{path.relative_to(ROOT)} includes {name}; the order is {' < '.join(LAYERS)} < the rest"
                if target is not None and is_private_to_backend(target, path):
                    yield f"{path.relative_to(ROOT)} includes {name}, which is that back end's own"


def crowded_folders() -> Iterator[str]:
    for top in [*LAYERS, *USERS, "tests"]:
        counts = Counter(path.parent for path in (ROOT / top).rglob("*") if path.suffix in {".h", ".cpp", ".py"})
        for folder, count in counts.items():
            if count > MAX_FILES:
                yield f"{folder.relative_to(ROOT)} has {count} source files; split it"


def heavy_public_includes() -> Iterator[str]:
    public = [ROOT / name for name in PUBLIC]
    for path in public:  # grows as it is read
        for name, target in includes(path):
            if target is None and HEAVY_HEADER.match(name):
                yield f"{path.relative_to(ROOT)} includes {name}, and would pass that on to every user"
            elif target is not None and target not in public:
                public.append(target)


def main() -> int:
    faults = [*wrong_includes(), *heavy_public_includes(), *crowded_folders()]
    print("\n".join(faults) or "layout: all is in its place")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
