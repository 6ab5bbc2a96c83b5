from collections.abc import Mapping, Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias

import numpy.typing

from brim._core import Dim, DType, Tensor

class _SharesMemory(Protocol):
    def __dlpack__(self) -> Any: ...

Array: TypeAlias = numpy.typing.NDArray[Any]
TensorLike: TypeAlias = Tensor | Dim | _SharesMemory | numpy.typing.ArrayLike | Sequence[TensorLike]
DTypeLike: TypeAlias = DType | numpy.typing.DTypeLike
Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | Tensor
PadWidths: TypeAlias = TensorLike | Mapping[int, Sizes]
