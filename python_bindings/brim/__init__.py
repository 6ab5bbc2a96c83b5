"""Brim: a small, very fast deep-learning framework.

Tensor functions have NumPy's names and meanings. `brim.nn`, `brim.nn.functional` and `brim.optim` have PyTorch's.
PyTorch's spellings of tensor functions work too, wherever they cannot be taken for NumPy's.
"""

import importlib.util as _importing
from typing import NoReturn as _NoReturn

from brim import _array_api, _torch, _transforms
from brim import amp as amp
from brim import autograd as autograd
from brim import cuda as cuda
from brim import data as data
from brim import distributed as distributed
from brim import experimental as experimental
from brim import fft as fft
from brim import linalg as linalg
from brim import nn as nn
from brim import onnx as onnx
from brim import optim as optim
from brim import utils as utils
from brim._anomaly import detect_anomaly as detect_anomaly
from brim._array_api import *  # noqa: F403
from brim._autocast import autocast as autocast
from brim._autograd import custom_function as custom_function
from brim._autograd import enable_grad as enable_grad
from brim._autograd import no_grad as no_grad
from brim._autograd import set_grad_enabled as set_grad_enabled
from brim._checkpoint import load_checkpoint as load_checkpoint
from brim._checkpoint import save_checkpoint as save_checkpoint
from brim._control import cond as cond
from brim._control import scan as scan
from brim._control import while_loop as while_loop
from brim._core import *  # noqa: F403
from brim._core import DType as _DType
from brim._core import detail as _detail
from brim._generated.fft import hamming_window as hamming_window
from brim._generated.fft import hann_window as hann_window
from brim._generated.fft import istft as istft
from brim._generated.fft import stft as stft
from brim._generated.functions import *  # noqa: F403
from brim._hybrid import check_consistency as check_consistency
from brim._hybrid import hybridize as hybridize
from brim._threads import thread_limit as thread_limit
from brim._torch.functions import *  # noqa: F403
from brim._transforms import jvp as jvp
from brim._transforms import recompute as recompute
from brim._transforms import vmap as vmap
from brim.nn._loaded import load as load

__version__: str = _detail.version

dtype = _DType
bool = _DType("bool")
int8 = _DType("int8")
int16 = _DType("int16")
int32 = _DType("int32")
int64 = _DType("int64")
uint8 = _DType("uint8")
uint16 = _DType("uint16")
uint32 = _DType("uint32")
uint64 = _DType("uint64")
float16 = _DType("float16")
bfloat16 = _DType("bfloat16")
float32 = _DType("float32")
float64 = _DType("float64")
complex64 = _DType("complex64")
complex128 = _DType("complex128")
grad = _transforms.grad

_array_api.install(globals())
_torch.install(globals())
if _importing.find_spec("einops") is not None:
    from brim import _einops as _einops


def __getattr__(name: str) -> _NoReturn:
    _torch.methods.refuse("module 'brim'", name)
