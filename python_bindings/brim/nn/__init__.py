"""Modules, layers and losses, under PyTorch's names."""

import sys as _sys

from brim._generated.layers import *  # noqa: F403
from brim.nn import functional as functional
from brim.nn import init as init
from brim.nn import parameter as parameter
from brim.nn import utils as utils
from brim.nn._cells import Buffer as Buffer
from brim.nn._cells import Parameter as Parameter
from brim.nn._containers import *  # noqa: F403
from brim.nn._loaded import LoadedModule as LoadedModule
from brim.nn._module import Module as Module
from brim.nn._module import summary as summary
from brim.nn._quantize import quantize as quantize
from brim.nn._transformer import *  # noqa: F403

# Paddle's spelling.
Pad1D, Pad2D, Pad3D = Pad1d, Pad2d, Pad3d  # noqa: F405

# A pickle names the module of each class, and those in saved files name these.
for _name in ("activations", "attention", "convolutions", "layers", "losses", "norms", "padding", "pools"):
    _sys.modules[f"{__name__}._{_name}"] = _sys.modules[__name__]

# Where PyTorch's code finds its layers, as in `from torch.nn.modules.batchnorm import BatchNorm2d`.
modules = _sys.modules[f"{__name__}.modules"] = _sys.modules[__name__]
for _name in [
    "activation",
    "batchnorm",
    "container",
    "conv",
    "instancenorm",
    "linear",
    "loss",
    "module",
    "normalization",
    "pooling",
]:
    _sys.modules[f"{__name__}.modules.{_name}"] = modules
