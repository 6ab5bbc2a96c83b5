"""Fourier transforms, as products with a matrix. The last axis holds the real part, and maybe the imaginary one."""

import math
from typing import Any

import brim
from brim import Tensor
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import Number, axis_in, widened
from brim.onnx._sizes import smaller


def _transform(x: Tensor, length: Any, inverse: bool, onesided: bool) -> Tensor:
    """Along the last axis but one. A signal that is shorter than `length` counts as padded with zeros."""
    half = length // 2 + 1
    given = smaller(x.shape[-2], half if inverse and onesided else length)
    sources, targets = brim.arange(given)[:, None], brim.arange(half if onesided and not inverse else length)
    # Whole quarter turns are taken out as integers, so that their sines and cosines are exact.
    quarters, rest = 4 * sources * targets // length % 4, 4 * sources * targets % length
    angles = rest.astype(brim.float64) * (math.pi / 2) / length
    turned = brim.stack([angles.cos(), -angles.sin(), -angles.cos(), angles.sin()])
    cosines, sines = (turned.take_along_axis(((quarters + shift) % 4)[None], 0)[0] for shift in (0, 3))
    if inverse:
        # Each frequency of a one-sided spectrum also stands for its mirror image, unless that is itself.
        counts = brim.where(2 * sources % length == 0, 1, 2) if onesided else 1
        cosines, sines = cosines * counts / length, -sines * counts / length
    wide = widened(x[..., :given, :])
    by_real = brim.stack([cosines, -sines], -1)
    matrix = by_real[:, None] if x.shape[-1] == 1 else brim.stack([by_real, brim.stack([sines, cosines], -1)], 1)
    y = brim.tensordot(wide, matrix[..., : 1 if inverse and onesided else 2].astype(wide.dtype).to(x.device))
    return y.astype(x.dtype)


@imports("DFT")
def dft(x: Tensor, length: Number = None, axis: Number = -2, *, inverse: int, onesided: int) -> Tensor:
    axis = axis_in(axis, x.ndim)
    if length is None:
        length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    return _transform(x.swapaxes(axis, -2), length, bool(inverse), bool(onesided)).swapaxes(axis, -2)


@imports("STFT")
def stft(x: Tensor, step: Number, window: Tensor | None = None, length: Number = None, *, onesided: int) -> Tensor:
    if length is None:
        length = x.shape[1] if window is None else window.size
    # PyTorch's exporter leaves out the last axis of a real signal.
    signal = x[..., None] if x.ndim == 2 else x
    frames = signal.take(brim.arange(0, x.shape[1] - length + 1, step)[:, None] + brim.arange(length), 1)
    return _transform(frames if window is None else frames * window[:, None], length, False, bool(onesided))
