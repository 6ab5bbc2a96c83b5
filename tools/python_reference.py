"""The Python reference: a page for each public module, from its signatures and docstrings."""

import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from reference import Entry

import brim
import brim.onnx.backend

SPECIAL = re.compile(r"__(call|getitem|setitem|iter|len|enter|dlpack|array|array_namespace)__")


def public_names(module: ModuleType) -> dict[str, Any]:
    """Without what it has only imported for its own use."""

    def is_own(value: Any) -> bool:
        if isinstance(value, ModuleType):
            return value.__name__.startswith("brim.") and "._" not in value.__name__
        return getattr(value, "__module__", "") not in ("typing", "collections.abc", "__future__")

    listed = getattr(module, "__all__", None)
    members = {name: getattr(module, name) for name in sorted(listed or dir(module), key=str.lower)}
    members |= {name: value for name, value in vars(module).items() if isinstance(value, ModuleType)}
    return {name: value for name, value in members.items() if not name.startswith("_") and is_own(value)}


def public_modules(module: ModuleType, path: str, seen: set[ModuleType]) -> Iterator[tuple[str, ModuleType]]:
    yield path, module
    inner = {name: x for name, x in public_names(module).items() if isinstance(x, ModuleType) and x not in seen}
    seen.update(inner.values())
    for name, each in sorted(inner.items()):
        yield from public_modules(each, f"{path}.{name}", seen)


def tidied(signature: str) -> str:
    signature = re.sub(r"\b(brim|collections\.abc|typing)(\._\w+)*\.|~|(?<=None) \| None", "", signature)
    return re.sub(r"(: |-> )'([^']*)'", r"\1\2", signature)


def describe(name: str, value: Any) -> tuple[str, str]:
    """Its signatures and its text."""
    if type(value).__module__ == "nanobind" and not isinstance(value, type):
        signatures, _, text = (value.__doc__ or "").partition("\n\n")
        if text.startswith("Overloaded function"):
            text = "\n\n".join(part for part in text.split("\n\n")[1:] if not re.match(r"\d+\. ``", part))
        return tidied(re.sub(r"^\w*", name, signatures, flags=re.MULTILINE)), text
    text = inspect.cleandoc(value.__doc__ or "")
    if not callable(value):
        is_attribute = inspect.isdatadescriptor(value)
        return ("", "" if text.startswith("(self)") else text) if is_attribute else (f"{name} = {value!r}", "")
    try:
        return tidied(f"{name}{inspect.signature(value)}"), text
    except ValueError:
        if isinstance(value, type) and type(value.__dict__.get("__init__")).__module__ == "nanobind":
            return describe(name, vars(value)["__init__"])[0], text
        wrapped = inspect.unwrap(value)
        return describe(name, wrapped) if wrapped is not value else ("", text)


def class_entries(name: str, kind: type, documented: set[type]) -> Iterator[Entry]:
    """With the members of bases that have no entry of their own."""
    signature, text = describe(name, kind)
    signature = re.sub(r"(?<=\()self(, )?| -> None$", "", signature, flags=re.MULTILINE)
    base = next((each for each in kind.__mro__[1:] if each in documented), None)
    yield Entry(name, signature, text + f"\n\nDerives from `{base.__name__}`." if base else text)
    owners = [x for x in kind.__mro__ if x.__module__.startswith("brim") and not (base and issubclass(base, x))]
    for member in sorted({each for owner in owners for each in vars(owner)}):
        if (not member.startswith("_") or SPECIAL.fullmatch(member)) and not (base and hasattr(base, member)):
            yield Entry(f"{name}.{member}", *describe(member, getattr(kind, member)), is_member=True)


def pages() -> dict[str, tuple[str, list[Entry]]]:
    """Each module's docstring and entries, by its name."""
    modules = dict(public_modules(brim, "brim", {brim}))
    documented = {x for module in modules.values() for x in public_names(module).values() if isinstance(x, type)}
    found = {}
    for path, module in modules.items():
        entries = []
        for name, value in public_names(module).items():
            if isinstance(value, ModuleType):
                if modules.get(f"{path}.{name}") is not value:
                    entries.append(Entry(name, "", f"Another name for `{value.__name__}`."))
            elif isinstance(value, type) and not value.__module__.startswith("brim"):
                entries.append(Entry(name, "", f"Another name for `{value.__name__}`."))
            elif isinstance(value, type):
                entries += class_entries(name, value, documented)
            else:
                entries.append(Entry(name, *describe(name, value)))
        found[path] = (module.__doc__ or "", entries)
    return found
