"""Operators that ONNX can only write as a loop, or with its sort."""

import brim
from brim import Tensor
from brim.onnx._exporting.calls import Call, rewrites


@rewrites("sort")
def sort(call: Call) -> Tensor:
    x, axis = call.inputs[0], call["axis"]
    return x.take_along_axis(brim.argsort(x, axis), axis)


@rewrites("cumprod")
def cumprod(call: Call) -> Tensor:
    x = brim.moveaxis(call.inputs[0].astype(call.dtypes[0]), call["axis"], 0)
    _, products = brim.scan(lambda total, row: (total * row,) * 2, brim.ones(x.shape[1:], x.dtype), x)
    return brim.moveaxis(products, 0, call["axis"])


@rewrites("searchsorted")
def searchsorted(call: Call) -> Tensor:
    lines, values = call.inputs
    length = lines.shape[-1]
    padded = brim.pad(lines, {-1: (1, 0)})  # so that an empty line has something to read

    def halve(count: Tensor, step: Tensor) -> tuple[Tensor, None]:
        more = brim.minimum(count + step, length)
        found = padded.take_along_axis(more, -1)
        is_before = (
            (found <= values) | brim.isnan(values) if call["right"] else ~((found >= values) | brim.isnan(found))
        )
        return brim.where(is_before, more, count), None

    steps = [2**bit for bit in reversed(range((call.shapes[0][-1] or 2**32).bit_length()))]
    return brim.scan(halve, brim.zeros(values.shape, brim.int64), brim.tensor(steps))[0]


@rewrites("suppress_boxes")
def suppress_boxes(call: Call) -> Tensor:
    boxes = call.inputs[0].astype(brim.promote_types(call.inputs[0].dtype, brim.float32))
    numbers = brim.arange(boxes.shape[0])
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])

    def suppress(stays: Tensor, row: tuple[Tensor, ...]) -> tuple[Tensor, None]:
        number, box, area = row
        sides = brim.maximum(brim.minimum(boxes[:, 2:4], box[2:4]) - brim.maximum(boxes[:, :2], box[:2]), 0)
        shared = sides[:, 0] * sides[:, 1]
        overlaps = shared / (areas + area - shared) > [*call.inputs, call["threshold"]][1]
        if boxes.shape[1] == 5:
            overlaps = overlaps & (boxes[:, 4] == box[4])
        return stays & ~(overlaps & (numbers > number) & (stays & (numbers == number)).any()), None

    return brim.scan(suppress, numbers >= 0, (numbers, boxes, areas))[0]
