"""The C and C++ reference: a page for each installed header, from its declarations and their comments."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from clang.cindex import AccessSpecifier, Cursor, CursorKind, Diagnostic, Index, TranslationUnit, conf
from reference import Entry

HEADERS = ("brim.h", "extend.h", "matchers.h", "brim_c.h")
CLASSES = {CursorKind.CLASS_DECL, CursorKind.STRUCT_DECL, CursorKind.CLASS_TEMPLATE}
NAMELESS = {
    CursorKind.CXX_ACCESS_SPEC_DECL,
    CursorKind.STATIC_ASSERT,
    CursorKind.USING_DIRECTIVE,
    CursorKind.DESTRUCTOR,
}


@cache
def content(path: str) -> bytes:
    return Path(path).read_bytes()


def parse(includes: Path) -> TranslationUnit:
    builtin = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    source = "".join(f"#include <brim/{header}>\n" for header in HEADERS)
    flags = ["-std=c++20", "-fparse-all-comments", f"-I{includes}", "-idirafter", builtin]
    options = TranslationUnit.PARSE_SKIP_FUNCTION_BODIES | TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD
    unit = Index.create().parse("all.cpp", flags, [("all.cpp", source)], options)
    if errors := [str(found) for found in unit.diagnostics if found.severity >= Diagnostic.Error]:
        raise RuntimeError("\n".join(errors))
    return unit


def comment_of(cursor: Cursor) -> str:
    comment = cursor.raw_comment or ""
    if cursor.kind == CursorKind.MACRO_DEFINITION:
        before = content(cursor.location.file.name)[: cursor.extent.start.offset].decode()
        comment = before.rpartition("\n\n")[2].removesuffix("#define ")
    lines = [line for line in comment.splitlines() if "NOLINT" not in line]
    return "\n".join(re.sub(r"^\s*(///? ?|/\*+ |\* )?|\s*\*/$", "", line) for line in lines)


def text_of(cursor: Cursor) -> str:
    """Up to its body or its list of initialisers."""
    start = cursor.extent.start
    bodies = [part.extent.start for part in cursor.get_children() if part.kind == CursorKind.COMPOUND_STMT]
    text = content(start.file.name)[start.offset : [*bodies, cursor.extent.end][0].offset].decode()
    text = re.sub(r"\s*// NOLINT.*", "", text).replace("\n" + " " * (start.column - 1), "\n")
    if cursor.kind in CLASSES:
        return re.split(r"\s*\{", text, maxsplit=1)[0]
    if cursor.kind == CursorKind.MACRO_DEFINITION:
        return "#define " + text[: text.index(")") + 1]
    return re.split(r"(?<=\))\s+: ", text, maxsplit=1)[0].rstrip() + ";"


def is_detail(cursor: Cursor) -> bool:
    return cursor is not None and (cursor.spelling == "detail" or is_detail(cursor.semantic_parent))


def public_members(cursor: Cursor, is_inherited: bool = False) -> Iterator[Cursor]:
    """With those of bases that have no entry of their own."""
    for member in cursor.get_children():
        if member.access_specifier not in (AccessSpecifier.PUBLIC, AccessSpecifier.PROTECTED):
            continue
        if member.kind == CursorKind.CXX_BASE_SPECIFIER:
            named = [part.referenced for part in member.get_children() if part.kind != CursorKind.NAMESPACE_REF]
            if named and named[0] is not None and is_detail(named[0]):
                yield from public_members(named[0].get_definition(), is_inherited=True)
        elif member.kind.is_declaration() and member.kind not in NAMELESS and member.kind.name[:9] != "TEMPLATE_":
            is_hidden = member.kind == CursorKind.CONSTRUCTOR or member.access_specifier != AccessSpecifier.PUBLIC
            is_friend_class = member.kind == CursorKind.FRIEND_DECL and "(" not in text_of(member)
            if not (is_inherited and is_hidden) and not is_friend_class and not text_of(member).endswith("delete;"):
                yield member


def declaration_of(cursor: Cursor) -> str:
    if cursor.kind not in CLASSES or not cursor.is_definition():
        return text_of(cursor)
    sections: dict[str, list[str]] = defaultdict(list)
    for member in public_members(cursor):
        comment = [f"/// {line}".rstrip() for line in comment_of(member).splitlines()]
        sections[member.access_specifier.name.lower()] += [
            f"  {x}" for x in comment + declaration_of(member).splitlines()
        ]
    opening = [" public:"] * bool(sections["public"] and re.search(r"^class ", text_of(cursor), re.MULTILINE))
    body = opening + sections["public"] + [" protected:"] * bool(sections["protected"]) + sections["protected"]
    return "\n".join([text_of(cursor) + " {", *body, "};"]) if body else text_of(cursor) + " {};"


def public_names(scope: Cursor, prefix: str = "") -> Iterator[tuple[str, Cursor]]:
    for cursor in scope.get_children():
        if cursor.location.file is None or "/brim/" not in cursor.location.file.name:
            continue
        if cursor.kind == CursorKind.NAMESPACE:
            if cursor.spelling != "detail":
                yield from public_names(cursor, "" if cursor.spelling == "brim" else f"{prefix}{cursor.spelling}::")
        elif cursor.kind == CursorKind.LINKAGE_SPEC:
            yield from public_names(cursor)
        elif cursor.kind == CursorKind.MACRO_DEFINITION:
            if cursor.spelling == "BRIM_PLUGIN":
                yield cursor.spelling, cursor
        elif cursor.kind.is_declaration() and cursor.kind not in NAMELESS and cursor.spelling.isprintable():
            is_member = cursor.semantic_parent is not None and cursor.semantic_parent.kind in CLASSES
            is_ahead = cursor.kind in CLASSES and not cursor.is_definition()
            is_in_typedef = re.match(r"(struct|enum)( \{|$)", text_of(cursor)) and not cursor.is_anonymous()
            if not (is_member or is_ahead or is_in_typedef) and not cursor.spelling.startswith("<"):
                first = next(cursor.get_children(), cursor)
                yield prefix + (first if "unnamed" in cursor.spelling else cursor).spelling, cursor


def meanings_of(cursor: Cursor) -> list[Cursor]:
    """Itself, and what it makes public of `detail`."""
    if cursor.kind == CursorKind.USING_DECLARATION:
        named = [part for part in cursor.get_children() if part.kind == CursorKind.OVERLOADED_DECL_REF]
        found = [conf.lib.clang_getOverloadedDecl(part, 0) for part in named]
    elif cursor.kind == CursorKind.TYPE_ALIAS_DECL:
        found = [part.referenced for part in cursor.get_children() if part.kind != CursorKind.NAMESPACE_REF][:1]
    else:
        found = []
    return [cursor, *(each.get_definition() or each for each in found if each is not None and is_detail(each))]


def pages(includes: Path) -> dict[str, list[Entry]]:
    """By the path of each header. `includes` holds the folder brim."""
    found: dict[str, list[Entry]] = defaultdict(list)
    for name, cursor in public_names(parse(includes).cursor):
        header = Path(cursor.location.file.name).relative_to(includes / "brim").as_posix()
        found[header] += [Entry(name, declaration_of(each), comment_of(each)) for each in meanings_of(cursor)]
    return dict(sorted(found.items()))
