"""Copies the shared libraries that Brim needs to its side, with their licence notices. It takes them from Debian."""

import re
import shutil
import subprocess
from pathlib import Path

C_RUNTIME = re.compile(r"(libc|libm|libdl|libpthread|librt|libgcc_s|libstdc\+\+|ld-linux.*)\.so")
COMPILED_IN = ("libcli11-dev", "libdlpack-dev", "libeigen3-dev", "libxbyak-dev", "nlohmann-json3-dev")


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needed_by(library: Path) -> dict[str, Path]:
    found = re.findall(r"(\S+) => (.+) \(0x", run("ldd", library))
    return {name: Path(path) for name, path in found if not C_RUNTIME.match(name)}


def package_of(library: Path) -> str:
    return run("dpkg-query", "--search", f"*/{library.resolve().parent.name}/{library.resolve().name}").split(":")[0]


def write_notices(packages: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["Brim carries these, with their code unchanged. `apt-get source` gives the source of each:", ""]
    for package in packages:
        notice = Path("/usr/share/doc", package, "copyright")
        shutil.copyfile(notice, folder / f"{package}.txt")
        lines.append(
            run("dpkg-query", "--show", "--showformat", "${Package}: ${source:Package}=${source:Version}", package)
        )
        # Debian's notices only point to the common licences.
        for name in re.findall(r"/usr/share/common-licenses/([\w.+-]*\w)", notice.read_text()):
            if (text := Path("/usr/share/common-licenses", name)).exists():
                shutil.copyfile(text, folder / f"{name}.txt")
    (folder / "README.txt").write_text("\n".join(lines) + "\n")


def bundle(library: Path, folder: Path, notices: Path) -> list[Path]:
    """Copies all that `library` needs to `folder`, where the copies find each other, and returns them."""
    needed = needed_by(library)
    folder.mkdir(exist_ok=True)
    copies = [Path(shutil.copyfile(path, folder / name)) for name, path in needed.items()]
    for copy in copies:
        if needed_by(copy):
            run("patchelf", "--set-rpath", "$ORIGIN", copy)
    installed = [name for name in COMPILED_IN if Path("/usr/share/doc", name).exists()]
    write_notices(sorted({*map(package_of, needed.values()), *installed}), notices)
    return copies


def rename(copies: list[Path], users: list[Path]) -> None:
    """Gives them names that no other package's copy has, since a process loads only one library of each name."""
    # OpenMP keeps its name for that reason: with PyTorch, there is then one set of threads.
    names = {copy.name: copy.name.replace(".so", "-brim.so", 1) for copy in copies if "libgomp" not in copy.name}
    for binary in (*copies, *users):
        run("patchelf", *(word for pair in names.items() for word in ("--replace-needed", *pair)), binary)
        if binary.name in names:
            run("patchelf", "--set-soname", names[binary.name], binary)
            binary.rename(binary.with_name(names[binary.name]))
