"""Fourier transforms. The last axis holds the real part, and maybe the imaginary one."""

from typing import Any

import brim
from brim import Tensor
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import Number, axis_in, widened
from brim.onnx._sizes import along


def _transform(x: Tensor, length: Any, axis: int, inverse: bool, onesided: bool) -> Tensor:
    signal = widened(x)[..., 0] if x.shape[-1] == 1 else brim.view_as_complex(widened(x))
    if inverse and onesided:
        return brim.fft.irfft(signal, length, axis)[..., None].astype(x.dtype)
    is_half = onesided and x.shape[-1] == 1
    spectrum = (brim.fft.ifft if inverse else brim.fft.rfft if is_half else brim.fft.fft)(signal, length, axis)
    if onesided and not is_half:
        spectrum = spectrum[along(axis, slice(spectrum.shape[axis] // 2 + 1))]
    return brim.view_as_real(spectrum).astype(x.dtype)


@imports("DFT")
def dft(x: Tensor, length: Number = None, axis: Number = -2, *, inverse: int, onesided: int) -> Tensor:
    # ONNX's own cases ask for terms that cancel to 1e-7.
    return _transform(x.astype("float64"), length, axis_in(axis, x.ndim), bool(inverse), bool(onesided)).astype(x.dtype)


@imports("STFT")
def stft(x: Tensor, step: Number, window: Tensor | None = None, length: Number = None, *, onesided: int) -> Tensor:
    if length is None:
        length = x.shape[1] if window is None else window.numel()
    # PyTorch's exporter leaves out the last axis of a real signal.
    signal = x[..., None] if x.ndim == 2 else x
    frames = signal.take(brim.arange(0, x.shape[1] - length + 1, step)[:, None] + brim.arange(length), 1)
    return _transform(frames if window is None else frames * window[:, None], None, 2, False, bool(onesided))
