"""Runs clang-tidy on every compiled source, except those that passed before and have not changed."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_TIDY = "clang-tidy-22"


def fingerprint(entry: dict[str, str], settings: bytes) -> str:
    """Hashes all that decides the verdict: the settings, the flags, and the source with its headers and comments."""
    command = shlex.split(entry["command"])
    output_at = command.index("-o")
    preprocess = [*command[:output_at], "-E", "-C", "-dD", "-dI", entry["file"]]
    source = subprocess.run(preprocess, cwd=entry["directory"], capture_output=True, check=False)
    return hashlib.sha256(settings + entry["command"].encode() + source.stdout + source.stderr).hexdigest()


def passes(entry: dict[str, str], build_dir: Path, settings: bytes) -> bool:
    stamp = build_dir / "tidy" / fingerprint(entry, settings)
    if stamp.exists():
        return True
    command = [CLANG_TIDY, "--quiet", "-p", str(build_dir), entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path, help="the folder that holds compile_commands.json")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="files or folders; by default all")
    arguments = parser.parse_args()

    entries = [
        entry
        for entry in json.loads((arguments.build_dir / "compile_commands.json").read_text())
        if any(Path(entry["file"]).resolve().is_relative_to(path.resolve()) for path in arguments.paths)
        and not Path(entry["file"]).resolve().is_relative_to(ROOT / "build")  # where nanobind's own sources are
    ]
    settings = subprocess.check_output([CLANG_TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    (arguments.build_dir / "tidy").mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda entry: passes(entry, arguments.build_dir, settings), entries))
    print(f"clang-tidy: {sum(verdicts)} of {len(verdicts)} files pass")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
