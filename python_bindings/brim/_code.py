"""Finds the variables, attributes and items that each line of Python code names."""

import dis
import functools
import types
from collections import defaultdict
from typing import Any, NamedTuple

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_GLOBAL", "LOAD_NAME", "STORE_FAST_LOAD_FAST")
_STORES = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF", "LOAD_CLOSURE")
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_ATTRIBUTE_WRITES = ("STORE_ATTR", "DELETE_ATTR")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_CALLS = ("PRECALL", "CALL")
_BY_NAME = ("getattr", "hasattr", "setattr", "delattr")
# These can use attributes that the code does not name.
_REFLECTIVE = {
    *_BY_NAME,
    "vars",
    "__dict__",
    "asdict",
    "astuple",
    "replace",
    "attrgetter",
    "copy",
    "deepcopy",
    "format",
}


class Step(NamedTuple):
    is_item: bool
    key: Any
    is_get: bool = False  # `x.get(key)`


class Path(NamedTuple):
    """Such as `config.sizes["width"]`."""

    root: str
    steps: tuple[Step, ...]
    is_read: bool  # or only written, or only passed on to an inner function


LENGTH = Step(False, "__len__")  # the last step of a path that is given to `len`


class Line(NamedTuple):
    paths: list[Path]
    # Attributes of objects that no path leads to, as in `items[i].scale`.
    loose_names: set[str]
    is_reflective: bool
    imports: list[str]  # a relative one starts with dots


@functools.lru_cache(maxsize=4096)
def lines_of(code: types.CodeType, filename: str) -> dict[int | None, Line]:
    """Code objects that are equal may have other files, and so other lines."""
    instructions = [i for i in dis.get_instructions(code) if i.opname not in ("EXTENDED_ARG", "NOP")]
    paths: dict[int | None, list[Path]] = defaultdict(list)
    names: dict[int | None, set[str]] = defaultdict(set)
    stored: dict[int | None, set[str]] = defaultdict(set)
    imports: dict[int | None, list[str]] = defaultdict(list)
    reflective = set()
    position = 0
    while position < len(instructions):
        instruction = instructions[position]
        line = instruction.positions.lineno if instruction.positions else None
        name, value = instruction.opname, instruction.argval
        variables = value if isinstance(value, tuple) else (value,)
        position += 1
        if name.startswith(("STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL")):
            stored[line].update(variables)
        if name in _STORES:
            paths[line].append(Path(value, (), False))
        elif name in (*_ATTRIBUTE_READS, *_ATTRIBUTE_WRITES, "IMPORT_FROM"):
            names[line].add(value)
        elif name == "IMPORT_NAME":
            imports[line].append("." * instructions[position - 3].argval + value)
        elif name == "MATCH_CLASS":
            names[line].update(instructions[position - 2].argval)
        elif name.startswith(_LOADS):
            by_name = bool(paths[line]) and paths[line][-1].root in _BY_NAME
            path, position = _follow(variables[-1], instructions, position, by_name)
            if paths[line][-1:] == [Path("len", (), True)] and instructions[position].opname in _CALLS:
                path = path._replace(steps=(*path.steps, LENGTH))
            paths[line] += [*(Path(variable, (), True) for variable in variables[:-1]), path]
            if by_name and instructions[position - 1].opname in _CONSTANTS and not path.steps[-1].is_item:
                del paths[line][-2]  # `getattr(x, "name")` hides nothing

    for line, found in paths.items():
        for path in found:
            attributes = [step.key for step in path.steps if not step.is_item]
            # What such a variable holds as the line starts is not what the path will meet.
            if path.root in stored[line]:
                names[line].update(attributes)
            if _REFLECTIVE.intersection([path.root, *attributes]):
                reflective.add(line)
    for call in (i.positions for i in instructions if i.opname in _CALLS):
        span = range(call.lineno, call.end_lineno + 1) if call and call.lineno and call.end_lineno else range(0)
        if reflective.intersection(span[:1]):
            reflective.update(span)
    return {
        line: Line(paths[line], names[line], line in reflective, imports[line]) for line in {*paths, *names, *imports}
    }


def _follow(root: str, instructions: list[dis.Instruction], position: int, by_name: bool) -> tuple[Path, int]:
    """The path that starts before `position`, and the position after it. Whatever is not understood ends a path."""
    steps: list[Step] = []
    while position + 1 < len(instructions) and not instructions[position].is_jump_target:
        this, after = instructions[position : position + 2]
        is_constant = this.opname in _CONSTANTS and not after.is_jump_target
        is_get = this.opname in _ATTRIBUTE_READS and this.argval == "get" and after.opname in _CONSTANTS
        if is_get and _ends_call(instructions, position + 2):
            return Path(root, (*steps, Step(True, after.argval, is_get=True)), True), position + 2
        if this.opname in _ATTRIBUTE_READS[:2] + _ATTRIBUTE_WRITES:
            steps.append(Step(False, this.argval))
            position += 1
            if this.opname in _ATTRIBUTE_WRITES:
                return Path(root, tuple(steps), False), position
        elif is_constant and (after.opname == "BINARY_SUBSCR" or after.argrepr == "[]"):
            steps.append(Step(True, this.argval))
            position += 2
        elif is_constant and by_name and isinstance(this.argval, str) and _ends_call(instructions, position + 1):
            return Path(root, (*steps, Step(False, this.argval)), True), position + 1
        else:
            break
    return Path(root, tuple(steps), True), position


def _ends_call(instructions: list[dis.Instruction], position: int) -> bool:
    """True if the call comes next, or after one plain argument."""
    position += instructions[position].opname.startswith(_LOADS + _CONSTANTS)
    return instructions[position].opname in _CALLS
