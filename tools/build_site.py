"""Builds the README, the manual and the API reference into a site that can be searched. A broken link fails it."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import cpp_reference
import python_reference
import reference
import yaml

ROOT = Path(__file__).resolve().parents[1]
SOURCE_LINK = re.compile(r"\]\(([\w./-]+\.(c|cpp|h|py|txt))\)")
LANGUAGES = {"c": "c", "cpp": "cpp", "h": "cpp", "py": "python", "txt": "cmake"}


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def copy_manual(pages: Path) -> None:
    """A source file that a page links to becomes a page too."""
    shutil.copytree(ROOT / "docs/images", pages / "docs/images")
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        write(pages / page.relative_to(ROOT), SOURCE_LINK.sub(r"](\1.md)", text))
        for link, suffix in SOURCE_LINK.findall(text):
            source = (page.parent / link).resolve().relative_to(ROOT)
            code = f"```{LANGUAGES[suffix]}\n{(ROOT / source).read_text()}```\n"
            write(pages / f"{source}.md", f"---\nsearch:\n  exclude: true\n---\n# `{source}`\n\n{code}")


def manual_sections() -> list[Any]:
    """As the README's table has them."""
    sections: list[Any] = []
    rows = re.findall(r"^\| (?:\*\*(.*)\*\*|\[(.*?)\]\((.*?)\)) \|", (ROOT / "README.md").read_text(), re.MULTILINE)
    for heading, title, path in rows:
        if heading:
            listed: list[Any] = []
            sections.append({heading: listed})
        else:
            listed.append({title.replace("`", ""): path})
    return sections


def write_reference(pages: Path, includes: Path) -> list[Any]:
    folders = defaultdict(list)
    for header, entries in cpp_reference.pages(includes).items():
        folder, _, name = header.removeprefix("backends/").partition("/")
        included = header if not name else "brim.h"
        scope = "" if header == "brim_c.h" else " The names are in the namespace `brim`."
        write(
            pages / f"cpp/{header}.md", reference.page(header, f"Include `<brim/{included}>`.{scope}", entries, "cpp")
        )
        folders[folder if name else "other headers"].append({name or header: f"cpp/{header}.md"})
    modules = []
    for module, (text, entries) in python_reference.pages().items():
        write(pages / f"python/{module}.md", reference.page(module, reference.as_prose(text), entries, "python"))
        modules.append({module: f"python/{module}.md"})
    return [{"Python API": modules}, {"C++ API": [{folder: listed} for folder, listed in folders.items()]}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder, whose Python package is the one on the path")
    parser.add_argument("site", type=Path, help="the folder to write")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        pages, settings = Path(name, "pages"), Path(name, "mkdocs.yml")
        copy_manual(pages)
        shutil.copy(ROOT / "tools/site.css", pages)
        nav = [
            {"Manual": ["README.md", *manual_sections()]},
            *write_reference(pages, options.build.resolve() / "include"),
        ]
        settings.write_text((ROOT / "tools/mkdocs.yml").read_text() + yaml.safe_dump({"nav": nav}))
        build = ["mkdocs", "build", "--strict", f"--config-file={settings}", f"--site-dir={options.site.resolve()}"]
        if subprocess.run([sys.executable, "-m", *build], check=False).returncode != 0:
            sys.exit(1)
    print(f"To read it: python3 -m http.server --bind 127.0.0.1 --directory {options.site}")


if __name__ == "__main__":
    main()
