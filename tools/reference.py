"""A page of the API reference, in Markdown."""

import html
import re
from collections import defaultdict
from typing import NamedTuple


class Entry(NamedTuple):
    name: str
    declaration: str
    text: str
    is_member: bool = False


def as_prose(text: str) -> str:
    """Only backticks and indented code are meant as Markdown."""

    def escape(found: re.Match[str]) -> str:
        return found[1] or re.sub(r"[*_\[]", r"\\\g<0>", html.escape(found[0], quote=False))

    return re.sub(r"(`[^`]*`|^    .*)|[^`\n]+", escape, text, flags=re.MULTILINE)


def page(title: str, introduction: str, entries: list[Entry], language: str) -> str:
    """Overloads share a heading."""
    by_name = defaultdict(list)
    for entry in entries:
        by_name[entry.name].append(entry)
    parts = [f"# `{title}`", introduction]
    for name, overloads in by_name.items():
        parts.append(f"{'###' if overloads[0].is_member else '##'} `{name}`")
        for entry in dict.fromkeys(overloads):
            parts += [f"```{language}\n{entry.declaration}\n```" * bool(entry.declaration), as_prose(entry.text)]
    return "\n\n".join(filter(None, parts)) + "\n"
