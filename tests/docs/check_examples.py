"""Compiles and runs each C++ block of the README and the docs, and checks each excerpt against its source file."""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^( *)```cpp\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
EXCERPT = re.compile(r"\s*// ([\w/.-]+\.(?:cpp|h))\n")
GAP = re.compile(r"^\s*// \.\.\.$", re.MULTILINE)
INCLUDE = re.compile(r"^ *#include .*$", re.MULTILINE)
PRELUDE = "#include <brim/brim.h>\n#include <iostream>\n#include <string>\n"


@dataclass
class Block:
    page: Path
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.page.relative_to(ROOT)}:{self.line}"


def find_blocks() -> list[Block]:
    blocks = []
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        blocks += [Block(page, text.count("\n", 0, found.start(2)) + 1, found[2]) for found in FENCE.finditer(text)]
    return blocks


def stands_in(excerpt: str, path: Path) -> bool:
    """Spacing does not count, and a line `// ...` stands for any text."""
    pattern = ".*".join(re.escape("".join(part.split())) for part in GAP.split(excerpt))
    return path.is_file() and re.search(pattern, "".join(path.read_text().split())) is not None


def program_of(blocks: list[Block]) -> str:
    """One source file whose argument picks the block to run. A block is a function's body or a whole program."""
    source = PRELUDE + "".join(f"{line}\n" for block in blocks for line in INCLUDE.findall(block.code))
    source += "using namespace brim;\n"
    for index, block in enumerate(blocks):
        code = f'\n#line {block.line} "{block.page}"\n{INCLUDE.sub("", block.code)}'
        definition = code.replace("int main()", "void run()") if "int main()" in code else f"void run() {{{code}}}"
        source += f"namespace block_{index} {{ {definition} }}\n"
    calls = "".join(f"  if (chosen == {index}) block_{index}::run();\n" for index in range(len(blocks)))
    return source + f"int main(int, char** argv) {{\n  const int chosen = std::stoi(argv[1]);\n{calls}}}\n"


def run_blocks(blocks: list[Block], compiler: list[str], library: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, program = folder / "examples.cpp", folder / "examples"
        source.write_text(program_of(blocks))
        command = [*compiler, "-std=c++20", source, library, f"-Wl,-rpath,{library.parent}", "-pthread", "-o", program]
        if subprocess.run(command, check=False).returncode != 0:
            return ["the examples do not compile"]
        faults = []
        for index, block in enumerate(blocks):
            # The blocks of one page share a folder, so that one can read what an earlier one saved.
            page_folder = folder / block.page.name
            page_folder.mkdir(exist_ok=True)
            ran = subprocess.run([program, str(index)], cwd=page_folder, check=False, stderr=subprocess.PIPE, text=True)
            if "this build of Brim has no" in ran.stderr:
                print(f"{block}: skipped, since it needs a part that was left out")
            elif ran.returncode != 0:
                faults.append(f"{block}: the example fails\n{ran.stderr}")
        return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("compiler", nargs=argparse.REMAINDER, help="the compiler and its flags")
    arguments = parser.parse_args()

    faults, runnable = [], []
    for block in find_blocks():
        heading = EXCERPT.match(block.code)
        if heading is None:
            runnable.append(block)
        elif not stands_in(block.code[heading.end() :], ROOT / heading[1]):
            faults.append(f"{block}: the excerpt is not in {heading[1]}")
    faults += run_blocks(runnable, arguments.compiler, arguments.library.resolve())
    print("\n".join(faults) or f"none of {len(runnable)} examples failed")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
