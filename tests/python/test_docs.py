"""Runs the Python blocks of the README and the docs. Those of one page share their names and a folder."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if FENCE.search(page.read_text())]
PAGES.remove(ROOT / "docs/distributed.md")  # test_distributed.py runs it under mpirun


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        blank_lines = "\n" * text.count("\n", 0, block.start(2))  # so that a fault names its line in the page
        exec(compile(blank_lines + textwrap.dedent(block[2]), page, "exec"), names)
