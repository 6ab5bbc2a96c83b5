"""Convolutions. The weight's shape says all that `kernel_shape` does."""

import brim.nn.functional as F
from brim import Tensor
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import check_choice
from brim.onnx._importing.windows import auto_padded, explicit_window
from brim.onnx._sizes import larger, on_axis


@imports("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    window = auto_padded(explicit_window(x, list(weight.shape[2:]), strides, dilations, pads), x, auto_pad)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3]
    if window.is_symmetric:
        return convolve(x, weight, bias, window.strides, window.before, window.dilations, group)
    return convolve(window.pad(x), weight, bias, window.strides, 0, window.dilations, group)


@imports("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
) -> Tensor:
    check_choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    window = explicit_window(x, list(weight.shape[2:]), strides, dilations, pads)
    extras = output_padding or [0] * (x.ndim - 2)
    # By how much the whole result is longer than the input's size times the stride.
    totals = [span + extra - stride for span, extra, stride in zip(window.spans, extras, window.strides, strict=True)]
    if output_shape:
        wanted = zip(totals, x.shape[2:], window.strides, output_shape[2 - x.ndim :], strict=True)
        totals = [total + size * stride - output for total, size, stride, output in wanted]
        # What is lacking goes to the end, as `output_padding` does.
        window = window.with_totals([larger(total, 0) for total in totals], auto_pad == "SAME_UPPER")
        window = window._replace(after=[total - before for total, before in zip(totals, window.before, strict=True)])
    elif auto_pad.startswith("SAME"):
        window = window.with_totals(totals, auto_pad == "SAME_UPPER")
    convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[x.ndim - 3]
    if window.is_symmetric:
        return convolve(x, weight, bias, window.strides, window.before, extras, group, window.dilations)
    whole = convolve(x, weight, None, window.strides, 0, extras, group, window.dilations)
    y = window._replace(before=[-width for width in window.before], after=[-width for width in window.after]).pad(whole)
    return y if bias is None else y + on_axis(bias, 1, y.ndim)
