"""Modules, layers and losses, under PyTorch's names."""

from brim.nn import functional as functional
from brim.nn import init as init
from brim.nn import utils as utils
from brim.nn._activations import *  # noqa: F403
from brim.nn._attention import *  # noqa: F403
from brim.nn._cells import Buffer as Buffer
from brim.nn._cells import Parameter as Parameter
from brim.nn._containers import *  # noqa: F403
from brim.nn._convolutions import *  # noqa: F403
from brim.nn._layers import *  # noqa: F403
from brim.nn._loaded import LoadedModule as LoadedModule
from brim.nn._losses import *  # noqa: F403
from brim.nn._module import Module as Module
from brim.nn._norms import *  # noqa: F403
from brim.nn._padding import *  # noqa: F403
from brim.nn._pools import *  # noqa: F403
