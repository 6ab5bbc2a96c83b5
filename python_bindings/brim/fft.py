"""Fourier transforms under NumPy's names, and short-time ones under PyTorch's."""

from brim import _dialect
from brim._generated.fft import *  # noqa: F403

_dialect.accept_renamed(globals(), "fft ifft rfft irfft", input="a", dim="axis")
_dialect.accept_renamed(globals(), "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn", input="a", dim="axes")
_dialect.accept_renamed(globals(), "fftshift ifftshift", input="x", dim="axes")
