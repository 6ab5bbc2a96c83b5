"""How a kernel slides over the spatial axes, from the attributes that convolutions and pools share."""

from typing import Any, NamedTuple

import brim
from brim import Dim, Tensor
from brim.onnx._importing.values import check_choice
from brim.onnx._sizes import larger


class Window(NamedTuple):
    """Each list has an entry for each spatial axis. Widths that depend on the input's size may be `Dim`s."""

    kernel: list[Any]
    strides: list[int]
    dilations: list[int]
    before: list[Any]
    after: list[Any]

    @property
    def spans(self) -> list[Any]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_fixed(self) -> bool:
        return not any(isinstance(width, Dim) for width in self.before + self.after)

    @property
    def is_symmetric(self) -> bool:
        return self.is_fixed and self.before == self.after and min(self.before) >= 0

    def pad(self, x: Tensor, value: Any = 0) -> Tensor:
        widths = [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)]
        return brim.pad(x, widths, crop=True, constant_values=value)

    def with_totals(self, totals: list[Any], odd_cell_last: bool) -> "Window":
        smaller, greater = [total // 2 for total in totals], [total - total // 2 for total in totals]
        before, after = (smaller, greater) if odd_cell_last else (greater, smaller)
        return self._replace(before=before, after=after)


def explicit_window(
    x: Tensor, kernel: list[Any], strides: list[int] | None, dilations: list[int] | None, pads: list[int] | None
) -> Window:
    rank = x.ndim - 2
    pads = pads or [0] * 2 * rank
    window = Window(kernel, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
    if not 1 <= rank <= 3 or any(len(entries) != rank for entries in window):
        raise ValueError(f"the input {x.shape} must have 1 to 3 spatial axes, and the attributes an entry for each")
    if min(window.strides + window.dilations) < 1:
        raise ValueError(f"strides {strides} and dilations {dilations} must be at least 1")
    return window


def auto_padded(window: Window, x: Tensor, auto_pad: str) -> Window:
    check_choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if not auto_pad.startswith("SAME"):
        return window
    # The last window starts at the last multiple of the stride within the input.
    totals = [
        int(span) - 1 if stride == 1 else larger(int(span) - 1 - (size - 1) % stride, 0)
        for size, span, stride in zip(x.shape[2:], window.spans, window.strides, strict=True)
    ]
    return window.with_totals(totals, auto_pad == "SAME_UPPER")
