"""Where PyTorch keeps these two."""

from brim.nn._cells import Buffer as Buffer
from brim.nn._cells import Parameter as Parameter
