"""Builds the site, which fails at a broken link, and looks for each public name in its reference."""

import html
import importlib
import json
import os
import re
import sys
import types

import pytest
from commands import BUILD, ROOT, run


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    run(sys.executable, ROOT / "tools/build_site.py", BUILD, folder, env=os.environ)
    return folder


@pytest.fixture(scope="module")
def sections(site):
    """What the search knows, as (page, title, text)."""
    listed = json.loads((site / "search/search_index.json").read_text())["docs"]
    plain = lambda text: html.unescape(re.sub(r"<.*?>", "", text))  # noqa: E731
    return [(each["location"].partition("#")[0], plain(each["title"]), plain(each["text"])) for each in listed]


def test_each_link_and_picture_leads_to_a_file(site):
    for page in set(site.rglob("*.html")) - {site / "404.html"}:
        for link in set(re.findall(r'(?:href|src)="([^"#:]+)[#"]', page.read_text())):
            assert (page.parent / link).exists(), f"{page}: {link}"


def test_each_python_name_has_an_entry(sections):
    titles = {(page, title) for page, title, _ in sections}
    missing = []
    for name in ("brim", "brim.nn", "brim.nn.functional", "brim.optim", "brim.data", "brim.fft", "brim.linalg"):
        public = [
            key for key, value in vars(importlib.import_module(name)).items() if not isinstance(value, types.ModuleType)
        ]
        missing += [key for key in public if key[0] != "_" and (f"python/{name}.html", key) not in titles]
    import brim

    missing += [
        key for key in dir(brim.Tensor) if key[0] != "_" and ("python/brim.html", f"Tensor.{key}") not in titles
    ]
    assert missing == []


def test_each_module_has_a_page(site):
    package = ROOT / "python_bindings"
    names = {".".join(path.relative_to(package).with_suffix("").parts) for path in package.glob("brim/**/*.py")}
    public = {name.removesuffix(".__init__") for name in names if "._" not in name.removesuffix(".__init__")}
    assert {name for name in public if not (site / f"python/{name}.html").exists()} == set()


def test_each_function_that_the_library_exports_has_an_entry(sections):
    entries = {title: text for page, title, text in sections if page.startswith("cpp/")}
    headers = " ".join(
        (BUILD / "include/brim" / page[4:-5]).read_text() for page in {x[0] for x in sections} if page[:4] == "cpp/"
    )
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", BUILD / "libbrim.so")
    names = set(re.findall(r" T (?:brim::((?:\w+::)*\w+)[(\[]|(brim_\w+)$)", symbols, re.MULTILINE))
    missing = []
    for name in ("".join(groups) for groups in names):
        owner, _, member = name.rpartition("::")
        # Private members are exported too, and what only the library's own headers declare.
        is_public = "detail::" not in name and re.search(rf"^(?! )[^\n(]*\b{member}\(", headers, re.MULTILINE)
        if is_public and name not in entries and owner not in entries:
            missing.append(name)
    assert len(names) > 500 and missing == []
    assert "weight()" in entries["nn::Linear"] and "sum(" in entries["Tensor"]
