"""`python -m brim.onnx MODEL.onnx MODEL.brim` makes a file that C++ and the `brim` command run."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import brim

# Not 1, on which models tend to branch, and a multiple of the strides that image models have in all.
_BATCH = 2
_OTHER_SIZES = 64


def _assignment(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not name or not all(size.isdecimal() for size in sizes.split(",") if sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not like images=1,3,224,224")
    return name, [int(size) for size in sizes.split(",") if sizes]


def _examples(inputs: Sequence[Any], given: dict[str, list[int]]) -> list[brim.Tensor]:
    """Free axes of one name get one size."""
    named = {
        name: size
        for x in inputs
        for name, size in zip(x.shape or (), given.get(x.name, ()), strict=False)
        if name != "?"
    }

    def size_of(axis: int, declared: int | str) -> int:
        if isinstance(declared, int):
            return declared
        guess = _OTHER_SIZES if axis else _BATCH
        return guess if declared == "?" else named.setdefault(declared, guess)

    examples = []
    for x in inputs:
        if x.name not in given and x.shape is None:
            raise ValueError(f"the model does not say how many axes {x.name!r} has; give --shape")
        shape = given[x.name] if x.name in given else [size_of(*entry) for entry in enumerate(x.shape)]
        examples.append(brim.ones(shape, x.dtype))
    return examples


def _require_free(net: Any, examples: list[brim.Tensor], given: dict[str, list[int]]) -> None:
    """A size that was only guessed must not be the one size that the file serves, as after a branch on that size."""
    guessed = {
        (x.name, axis)
        for x in net._interface.inputs
        for axis, size in enumerate(x.shape or ())
        if x.name not in given and not isinstance(size, int)
    }
    if guessed:
        from brim.onnx._exporting import inference, program  # once it is known that onnx is installed

        for name, axis in sorted(guessed & inference.fixed_axes(program.trace(net, examples))):
            raise ValueError(f"the file can serve only one size on axis {axis} of {name!r}, so choose it")


def _require_other_file(source: Path, target: Path) -> None:
    from brim.onnx._importing.external_data import data_files  # once it is known that onnx is installed

    if any(map(target.samefile, (source, *data_files(source)))):
        raise ValueError(f"{target} is the ONNX model itself, or holds its weights; give the result another name")


def _convert(source: str, target: str, shapes: dict[str, list[int]]) -> None:
    net = brim.onnx.load(source)
    if Path(target).exists():
        _require_other_file(Path(source), Path(target))
    for name in shapes.keys() - set(net.input_names):
        raise ValueError(f"the model has no input {name!r}; its inputs are {net.input_names}")
    examples = _examples(net._interface.inputs, shapes)
    try:
        _require_free(net, examples, shapes)
        net.export(target, *examples)
    except brim.FileError:
        raise
    except ValueError as error:
        tried = ", ".join(f"{name} {x.shape}" for name, x in zip(net.input_names, examples, strict=True))
        raise ValueError(f"{error}\nThe example inputs were {tried}; --shape gives others.") from error


def main() -> None:
    parser = argparse.ArgumentParser("python -m brim.onnx", description="Converts an ONNX model to a .brim file.")
    parser.add_argument("source", metavar="MODEL.onnx")
    parser.add_argument("target", metavar="MODEL.brim")
    parser.add_argument(
        "--shape",
        type=_assignment,
        action="append",
        default=[],
        metavar="INPUT=N,...",
        help=f"an example shape to trace with, by default {_BATCH} for a free first axis and {_OTHER_SIZES} for any "
        "other; free axes stay free where the model allows it",
    )
    arguments = parser.parse_args()
    try:
        _convert(arguments.source, arguments.target, dict(arguments.shape))
    except (ValueError, TypeError, OSError, ModuleNotFoundError, MemoryError) as error:
        sys.exit(f"brim.onnx: {error}")


if __name__ == "__main__":
    main()
