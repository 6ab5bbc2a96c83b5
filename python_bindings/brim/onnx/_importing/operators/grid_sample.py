"""Reading an image at real positions."""

import brim.nn.functional as F
from brim import Tensor
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import check_choice


@imports("GridSample")
def grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    mode = mode.removeprefix("bi")
    check_choice("mode", mode, "nearest", "linear", "cubic")
    check_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    return F.grid_sample(x, grid, "bicubic" if mode == "cubic" else mode, padding_mode, bool(align_corners))
