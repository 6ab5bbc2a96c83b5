"""Checks that each folder includes only from the layers under it, and that brim.h stays free of heavy headers."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = ["framework", "ops", "autograd", "graph", "nn", "distributed"]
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


def upward_includes() -> Iterator[str]:
    for layer in LAYERS:
        for path in sorted((ROOT / layer).rglob("*")):
            if path.suffix not in {".h", ".cpp"}:
                continue
            for name, target in includes(path):
                if target is not None and level(target) > level(path):
                    yield f"{path.relative_to(ROOT)} includes {name}; the order is {' < '.join(LAYERS)} < the rest"


def heavy_public_includes() -> Iterator[str]:
    public = [ROOT / "brim.h"]
    for path in public:  # grows as it is read
        for name, target in includes(path):
            if target is None and HEAVY_HEADER.match(name):
                yield f"{path.relative_to(ROOT)} includes {name}, and brim.h would pass that on to every user"
            elif target is not None and target not in public:
                public.append(target)


def main() -> int:
    faults = [*upward_includes(), *heavy_public_includes()]
    print("\n".join(faults) or "includes: all point the right way")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
