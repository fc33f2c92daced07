"""Element types. A tensor is stored in its own type, and computed on in that type's `compute`."""

from __future__ import annotations

import enum
import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ..errors import CompileError

Array = NDArray[Any]
Number = bool | int | float


class DType(enum.Enum):
    """The values are ONNX's type codes; the names, in lower case, are NumPy's and torch's."""

    FLOAT32 = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    BOOL = 9
    FLOAT16 = 10
    FLOAT64 = 11
    UINT32 = 12
    UINT64 = 13
    BFLOAT16 = 16

    def __str__(self) -> str:
        return self.name.lower()

    @staticmethod
    def from_onnx(code: int) -> DType:
        try:
            return DType(code)
        except ValueError:
            known = code in onnx.TensorProto.DataType.values()
            name = onnx.TensorProto.DataType.Name(code).lower() if known else code
            raise CompileError(f"tensors of type {name} are not supported") from None

    @staticmethod
    def of(array: Array) -> DType:
        return DType.from_onnx(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))

    @property
    def numpy(self) -> np.dtype[Any]:
        return onnx.helper.tensor_dtype_to_np_dtype(self.value)

    @property
    def is_float(self) -> bool:
        return "FLOAT" in self.name

    @property
    def is_integer(self) -> bool:
        return "INT" in self.name

    @property
    def is_signed(self) -> bool:
        return self.is_float or self.name.startswith("INT")

    @property
    def compute(self) -> DType:
        return DType.FLOAT32 if self in (DType.FLOAT16, DType.BFLOAT16) else self

    @property
    def storage(self) -> DType:
        """The type of the torch tensor that holds the elements' bits."""
        return self

    @property
    def limits(self) -> tuple[Number, Number]:
        """The least and the greatest value."""
        if self.is_float:
            return -math.inf, math.inf
        if self is DType.BOOL:
            return False, True
        return np.iinfo(self.numpy).min, np.iinfo(self.numpy).max
