"""ONNX's element types and Brim's dtypes."""

from typing import Any

import numpy as np
from onnx import TensorProto

import brim
from brim import DType

_DTYPES: dict[int, DType] = {
    TensorProto.BOOL: brim.bool,
    TensorProto.INT8: brim.int8,
    TensorProto.INT16: brim.int16,
    TensorProto.INT32: brim.int32,
    TensorProto.INT64: brim.int64,
    TensorProto.UINT8: brim.uint8,
    TensorProto.UINT16: brim.uint16,
    TensorProto.UINT32: brim.uint32,
    TensorProto.UINT64: brim.uint64,
    TensorProto.FLOAT16: brim.float16,
    TensorProto.BFLOAT16: brim.bfloat16,
    TensorProto.FLOAT: brim.float32,
    TensorProto.DOUBLE: brim.float64,
    TensorProto.COMPLEX64: brim.complex64,
    TensorProto.COMPLEX128: brim.complex128,
}
ELEMENT_TYPES = {dtype: code for code, dtype in _DTYPES.items()}

HALVES = (brim.float16, brim.bfloat16)
FLOATS = (*HALVES, brim.float32, brim.float64)


def extreme(dtype: DType, highest: bool) -> Any:
    if dtype in FLOATS:
        return np.inf if highest else -np.inf
    if dtype == brim.bool:
        return highest
    limits = np.iinfo(dtype.name)
    return limits.max if highest else limits.min
