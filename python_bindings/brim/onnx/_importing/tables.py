"""Finds the fixed tables among a model's floating initializers: those that training must leave alone."""

import re
from collections.abc import Collection

import numpy as np
import onnx

from brim.onnx._importing.graph import Node
from brim.onnx._metadata import BUFFERS_KEY

_WEIGHT_NAME = re.compile(r"(^|[._])(weight|bias|gamma|beta)$")
_TABLE_NAME = re.compile(r"(^|[._/])(mean|std|var|variance|freqs?|cos|sin|rope|rotary|anchors?)(_[^./]*|\d*)$")
# These move or convert the elements of their first input, and learn nothing.
_MOVING = frozenset({
    "Cast", "CastLike", "CenterCropPad", "Clip", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Resize",
    "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Upsample",
})  # fmt: skip
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_MAX_ROWS = 64


def declared_tables(model: onnx.ModelProto) -> dict[str, bool]:
    """Whether each initializer is a table, as far as the exporter has noted it. Brim's and PyTorch's newer one do."""
    notes = {entry.key: entry.value for entry in [*model.metadata_props, *model.graph.metadata_props]}
    if BUFFERS_KEY in notes:
        buffers = set(str(notes[BUFFERS_KEY]).split("\n"))
        return {tensor.name: tensor.name in buffers for tensor in model.graph.initializer}
    signature = str(notes.get("pkg.torch.export.ExportedProgram.graph_signature", ""))
    kinds = {name: kind for kind, name in re.findall(r": (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*?)'", signature)}
    found = {name: kind != "PARAMETER" for name, kind in kinds.items()}
    for info in model.graph.value_info if signature else ():
        for entry in info.metadata_props:
            if entry.key == "pkg.onnxscript.optimizer.folded_from":
                sources = re.findall(r"'(.*?)'", str(entry.value))
                found.setdefault(info.name, all(kinds.get(source) != "PARAMETER" for source in sources))
    return found


def likely_tables(
    candidates: dict[str, np.ndarray], nodes: list[Node], inputs: list[str], layers: Collection[str]
) -> set[str]:
    """By their names, their contents and their use. `layers` are the operators that take weights."""
    origins = _origins(candidates, nodes)
    of_layers = {origins.get(name) for node in nodes if node.op in layers for name in node.inputs[1:]}
    others = {name: array for name, array in candidates.items() if name not in of_layers}
    found = {name for name, array in others.items() if _TABLE_NAME.search(name) or _holds_waves(array)}
    found |= _cosines_and_sines(others) | _frequencies(candidates, nodes)
    found |= _preprocessing(candidates, origins, nodes, inputs, layers)
    return {name for name in found if not _WEIGHT_NAME.search(name)}


def _origins(candidates: Collection[str], nodes: list[Node]) -> dict[str, str]:
    """For each value that is a candidate in another shape or dtype, that candidate."""
    origins = {name: name for name in candidates}
    for node in nodes:
        if node.op in _MOVING and node.inputs[0] in origins:
            origins |= dict.fromkeys(filter(None, node.outputs), origins[node.inputs[0]])
    return origins


def _is_vector(array: np.ndarray) -> bool:
    return array.size == max(array.shape)


def _preprocessing(
    candidates: dict[str, np.ndarray],
    origins: dict[str, str],
    nodes: list[Node],
    inputs: list[str],
    layers: Collection[str],
) -> set[str]:
    """What shifts and scales an input on its way to the first layer. A matrix that is added is a learned position."""
    before_layers: set[str] = set()
    for node in reversed(nodes):
        if node.op in layers or not before_layers.isdisjoint(node.outputs):
            before_layers.update(filter(None, node.inputs))
    raw, found = set(inputs), set()
    for node in nodes:
        operands = node.inputs[:1] if node.op in _MOVING else node.inputs
        if raw.isdisjoint(operands) or not (node.op in _MOVING or node.op in (*_ARITHMETIC, "Concat")):
            continue
        tables = {origins[name] for name in operands if name in origins}
        fits = node.op in ("Sub", "Div") or all(_is_vector(candidates[name]) for name in tables)
        if not tables or (node.op != "Concat" and fits and not before_layers.isdisjoint(node.outputs)):
            found |= tables
            raw.update(filter(None, node.outputs))
    return found


def _frequencies(candidates: dict[str, np.ndarray], nodes: list[Node]) -> set[str]:
    """A vector that is the only candidate behind an angle of which both the cosine and the sine are taken."""
    behind = {name: [name] for name in candidates}  # two at most, which stand for more
    for node in nodes:
        if node.op not in ("Shape", "Size"):
            operands = node.inputs[:1] if node.op == "CastLike" else node.inputs
            sources = list(dict.fromkeys(source for name in operands for source in behind.get(name, ())))
            behind |= dict.fromkeys(filter(None, node.outputs), sources[:2])
    cosines, sines = ({tuple(behind.get(n.inputs[0], ())) for n in nodes if n.op == op} for op in ("Cos", "Sin"))
    return {names[0] for names in cosines & sines if len(names) == 1 and _is_vector(candidates[names[0]])}


def _first_rows(array: np.ndarray) -> np.ndarray:
    squeezed = np.atleast_1d(array.squeeze())
    return squeezed[:_MAX_ROWS].astype(np.float64).reshape(min(len(squeezed), _MAX_ROWS), -1)


def _rounding(array: np.ndarray) -> float:
    return 3e-2 if array.itemsize == 2 else 1e-4


def _holds_waves(array: np.ndarray) -> bool:
    """Whether each column samples a wave: then a row's two neighbours add up to a fixed multiple of it."""
    rows = _first_rows(array)
    if len(rows) < 4 or rows.shape[1] < 2:
        return False
    middle, neighbours = rows[1:-1], rows[:-2] + rows[2:]
    with np.errstate(all="ignore"):
        multiples = np.nan_to_num((middle * neighbours).sum(0) / np.square(middle).sum(0), nan=2)
        is_exact = np.abs(neighbours - multiples * middle).max() <= _rounding(array) * np.abs(rows).max()
    # Constant and evenly rising columns, as in fresh weights, have a multiple of 2.
    return bool(is_exact and multiples.min() < 1.9)


def _cosines_and_sines(candidates: dict[str, np.ndarray]) -> set[str]:
    """Pairs of tables whose squares add up to 1, whatever the angles."""
    squares: dict[tuple[int, ...], dict[str, np.ndarray]] = {}
    for name, array in candidates.items():
        rows = _first_rows(array)
        if np.isclose(np.abs(rows).max(), 0.75, rtol=0, atol=0.25) and rows.min() < rows.max():
            squares.setdefault(array.shape, {})[name] = np.square(rows)
    return {
        name
        for alike in squares.values()
        for name, own in alike.items()
        if any(np.abs(own + other - 1).max() <= _rounding(candidates[name]) for other in alike.values())
    }
