"""Element types. A tensor is stored as its type's `storage`, and kernels hold its elements as its `compute`.

The floats of 8 bits or fewer and the integers of fewer than 8 are coded: kernels carry an element's
code in a byte, which they can move and choose but must decode to do arithmetic.
"""

from __future__ import annotations

import enum
import math
import re
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from ..errors import CompileError

Array = NDArray[Any]
Number = bool | int | float


class DType(enum.Enum):
    """The values are ONNX's type codes; the names, in lower case, are NumPy's or ml_dtypes'."""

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
    FLOAT8_E4M3FN = 17
    FLOAT8_E4M3FNUZ = 18
    FLOAT8_E5M2 = 19
    FLOAT8_E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4_E2M1FN = 23
    FLOAT8_E8M0FNU = 24
    UINT2 = 25
    INT2 = 26
    FLOAT6_E2M3FN = 27
    FLOAT6_E3M2FN = 28

    __hash__ = object.__hash__  # An enum's own is written in Python, and every interned term takes one.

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

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return onnx.helper.tensor_dtype_to_np_dtype(self.value)

    @cached_property
    def is_float(self) -> bool:
        return "FLOAT" in self.name

    @cached_property
    def is_integer(self) -> bool:
        return "INT" in self.name

    @cached_property
    def is_signed(self) -> bool:
        return self.is_float or self.name.startswith("INT")

    @cached_property
    def bits(self) -> int:
        return _BITS[self]

    @cached_property
    def is_coded(self) -> bool:
        return self.bits <= 8 if self.is_float else self.bits < 8

    @cached_property
    def decoded(self) -> DType:
        """The type that arithmetic is done in."""
        if self.is_coded:
            return DType.FLOAT32 if self.is_float else DType.INT32
        return self.compute

    @cached_property
    def accumulator(self) -> DType:
        """The type of a matrix product of such elements."""
        return DType.INT32 if self is DType.INT8 else self.decoded if self.is_coded else self

    @cached_property
    def compute(self) -> DType:
        return DType.FLOAT32 if self in (DType.FLOAT16, DType.BFLOAT16) else self

    @cached_property
    def storage(self) -> DType:
        """The type of the torch tensor that holds the elements' bits."""
        return DType.UINT8 if self.is_coded else self

    @cached_property
    def limits(self) -> tuple[Number, Number]:
        """The least and the greatest value."""
        if self.is_float:
            return -math.inf, math.inf
        if self is DType.BOOL:
            return False, True
        return ml_dtypes.iinfo(self.numpy).min, ml_dtypes.iinfo(self.numpy).max


_BITS = {dtype: int(width[0]) if (width := re.search(r"\d+", dtype.name)) else 8 for dtype in DType}
