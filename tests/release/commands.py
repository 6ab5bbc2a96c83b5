import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(find_spec("brim").origin).parents[2]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
ENVIRONMENT["PATH"] = f"{Path(sys.executable).parent}:{ENVIRONMENT['PATH']}"
ENVIRONMENT["CMAKE_GENERATOR"] = "Ninja"  # a machine that has run ./dev may have no make
RUNTIMES = re.compile(r"(libc|libm|libdl|libpthread|librt|libgcc_s|libstdc\+\+|ld-linux.*)\.so")
# Packages take their libraries, and the notices of those, from Debian.
IS_DEBIAN = Path("/etc/debian_version").exists() and not Path(sys.base_prefix, "conda-meta").exists()


def run(*command, env=ENVIRONMENT, **options):
    result = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def libraries_outside(folder, binary):
    """Those that `binary` loads, other than the C and C++ runtimes."""
    found = re.findall(r"(\S+) => (.*?)(?: \(0x|$)", run("ldd", binary), re.MULTILINE)
    return [name for name, path in found if not RUNTIMES.match(name) and not Path(path).is_relative_to(folder)]
