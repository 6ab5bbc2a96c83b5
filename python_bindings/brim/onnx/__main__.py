"""`python -m brim.onnx MODEL.onnx MODEL.brim` makes a file that C++ and the `brim` command run."""

import argparse
import sys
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


def _example(declared: Any, shapes: dict[str, list[int]]) -> brim.Tensor:
    shape = shapes.get(declared.name)
    if shape is None:
        if declared.shape is None:
            raise ValueError(f"the model does not say how many axes {declared.name!r} has; give --shape")
        guesses = [_BATCH, *[_OTHER_SIZES] * len(declared.shape)]
        shape = [size if isinstance(size, int) else guess for size, guess in zip(declared.shape, guesses, strict=False)]
    return brim.broadcast_to(brim.ones((), declared.dtype), shape)


def _convert(source: str, target: str, shapes: dict[str, list[int]]) -> None:
    net = brim.onnx.load(source)
    for name in shapes.keys() - set(net.input_names):
        raise ValueError(f"the model has no input {name!r}; its inputs are {net.input_names}")
    examples = [_example(declared, shapes) for declared in net._inputs]
    try:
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
        "other; free axes stay free",
    )
    arguments = parser.parse_args()
    try:
        _convert(arguments.source, arguments.target, dict(arguments.shape))
    except (ValueError, TypeError, OSError, ModuleNotFoundError, MemoryError) as error:
        sys.exit(f"brim.onnx: {error}")


if __name__ == "__main__":
    main()
