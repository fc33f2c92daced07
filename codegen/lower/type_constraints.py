"""The types of inputs, for operators that onnx has no schema for. Their function's annotations are their schema.

The inputs of one node that share an annotation must share their element type too.
"""

from dataclasses import dataclass
from typing import Annotated

from ..ir.dtypes import DType
from ..ir.tensors import Tensor

MICROSOFT = "com.microsoft"


@dataclass(frozen=True, eq=False)
class Among:
    dtypes: tuple[DType, ...]


_REALS = DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64
_BYTES = DType.UINT8, DType.INT8

Real = Annotated[Tensor, Among(_REALS)]
OtherReal = Annotated[Tensor, Among(_REALS)]
Float32 = Annotated[Tensor, Among((DType.FLOAT32,))]
Bool = Annotated[Tensor, Among((DType.BOOL,))]
UInt8 = Annotated[Tensor, Among((DType.UINT8,))]
Int32 = Annotated[Tensor, Among((DType.INT32,))]
Int64 = Annotated[Tensor, Among((DType.INT64,))]
Indices = Annotated[Tensor, Among((DType.INT32, DType.INT64))]
Bytes = Annotated[Tensor, Among(_BYTES)]
WeightBytes = Annotated[Tensor, Among(_BYTES)]
ResultBytes = Annotated[Tensor, Among(_BYTES)]
Levels = Annotated[Tensor, Among((*_BYTES, DType.UINT4, DType.INT4, DType.UINT16, DType.INT16, DType.INT32))]
