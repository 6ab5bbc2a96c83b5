"""Writes the Python functions and classes of the library's catalog, one module for each section, and the core's stubs.

The build runs it with the path of the compiled core, and the folder to write to. They are real source, so that `help`,
editors and type checkers see their signatures.
"""

import importlib.util
import re
import sys
import types
from pathlib import Path
from typing import Any

from nanobind import stubgen

HEAD = '''"""Written by the build, from the library's catalog."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from brim._core import Tensor, detail
{imports}

if TYPE_CHECKING:
    from brim._types import DTypeLike, Sizes, TensorLike

__all__ = {names}

_entries = detail.catalog({section!r})
'''
FUNCTION = """
_{name} = _entries[{name!r}]


def {name}({parameters}) -> {result}:
    {doc!r}
    return {call}
"""
RESULT = """

class {name}(NamedTuple):
    "What `{function}` returns."

{fields}

"""
CLASS = """

class {name}({base}):
    {doc!r}

    __module__ = {home!r}
    _entry = _entries[{name!r}]

    def __init__(self, {parameters}) -> None:
        self._construct({values})
"""
# For each section of classes: where users find them, their usual base, and where the bases are.
CLASSES = {
    "layers": ("brim.nn", "Layer", "from brim.nn._layer import *"),
    "optimizers": ("brim.optim", "Optimizer", "from brim.optim._optimizer import Optimizer, Params"),
    "schedules": ("brim.optim.lr_scheduler", "LRScheduler", "from brim.optim._scheduler import *"),
}
# Layers with these bases also take `device` and `dtype`.
WITH_PARAMETERS = {"AttentionLayer", "RecurrentCell", "RecurrentLayer", "RunningNorm", "TableLayer", "WeightedLayer"}
PLACEMENT = {"device": "str | None = None", "dtype": "DTypeLike | None = None"}


def declarations(entry: Any) -> dict[str, str]:
    """Each parameter's annotation and default, in order: {"groups": "int = 1"}. A "*" maps to ""."""
    listed = dict(word.partition("=")[::2] for word in re.findall(r"[\w*]+(?:=(?:\(.*?\)|[^,]*))?", entry.arguments))
    defaults = {name: repr(value) for name, value in entry.defaults.items()} | {k: v for k, v in listed.items() if v}
    annotations = {name: entry.annotation(i) for i, name in enumerate(entry.names)}
    # Flags that C++ does not take, such as `inplace`.
    annotations |= {
        name: "int" if listed[name] == "-1" else "bool" for name in listed if name not in annotations and name != "*"
    }
    # The name before "*": "" if the star comes first, and None if there is none.
    star_follows = dict(zip(listed, ["", *listed], strict=False)).get("*")
    result = {"*": ""} if star_follows == "" else {}
    for name, annotation in annotations.items():
        may_be_none = defaults.get(name) == "None" and not annotation.endswith("None")
        result[name] = annotation + " | None" * may_be_none + (f" = {defaults[name]}" if name in defaults else "")
        if name == star_follows:
            result["*"] = ""
    return result | PLACEMENT if entry.base in WITH_PARAMETERS else result


def definition(section: str, entry: Any) -> str:
    declared = declarations(entry)
    parameters = ", ".join(f"{name}: {rest}" if rest else name for name, rest in declared.items())
    parts = {"name": entry.name, "doc": entry.doc, "parameters": parameters}
    if section not in CLASSES:
        parts["parameters"] = parameters.replace("Params", "Iterable[TensorLike]")
        call = f"_{entry.name}({', '.join(entry.names)})"
        if entry.results in ("", "any"):
            return FUNCTION.format(**parts, result="Any" if entry.results else "Tensor", call=call)
        result = entry.name.title().replace("_", "") + "Result"
        fields = "\n".join(f"    {field}: Tensor" for field in entry.results.split(", "))
        named = RESULT.format(name=result, function=entry.name, fields=fields)
        return named + FUNCTION.format(**parts, result=result, call=f"{result}(*{call})")
    values = [
        f"{name}=as_tuple({name}, {entry.tuple_length})" if entry.tuple_length and "Sizes" in rest else f"{name}={name}"
        for name, rest in declared.items()
        if rest
    ]
    home, base, _ = CLASSES[section]
    return CLASS.format(**parts, base=entry.base or base, home=home, values=", ".join(values))


def write_stubs(core: Any, package: Path) -> None:
    """The core's signatures are read before the package wraps some of its methods, and adds others."""
    sys.modules.update({"brim": types.ModuleType("brim"), "brim._core": core})
    stubgen.main(["--quiet", "--recursive", "--include-private", "-m", "brim._core", "-O", str(package)])
    compiled = set(vars(core.Tensor))
    del sys.modules["brim"]
    sys.path.insert(0, str(package.parent))
    importlib.import_module("brim")
    added = "".join(
        f"    def {name}(self, *args: Any, **kwargs: Any) -> Any: ...\n" if callable(member) else f"    {name}: Any\n"
        for name, member in vars(core.Tensor).items()
        if name not in compiled and name != "__getattr__"
    )
    stub = package / "_core" / "__init__.pyi"
    stub.write_text(
        re.sub(
            r"^class Tensor:\n(?: .*\n|\n)*", lambda found: f"{found[0]}{added}\n", stub.read_text(), flags=re.MULTILINE
        )
    )


def main(core_path: str, folder: str) -> None:
    # Not through the package, which needs these modules.
    spec = importlib.util.spec_from_file_location("brim._core", core_path)
    assert spec is not None and spec.loader is not None
    core = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(core)
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "__init__.py").touch()
    for section in ("functions", "functional", "fft", "linalg", *CLASSES):
        entries = [entry for entry in core.detail.catalog(section).values() if not entry.is_elementwise]
        imports = CLASSES[section][2] if section in CLASSES else ""
        head = HEAD.format(imports=imports, names=sorted(entry.name for entry in entries), section=section)
        Path(folder, f"{section}.py").write_text(head + "".join(definition(section, entry) for entry in entries))
    write_stubs(core, Path(folder).parent)


if __name__ == "__main__":
    main(*sys.argv[1:])
