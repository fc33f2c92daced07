"""Changes of element type."""

from ...ir.dtypes import DType
from ...ir.tensors import Tensor
from ..broadcast import pointwise
from ..registry import op


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else pointwise(lambda value: value.to(dtype), x, dtype=dtype)


# `saturate` and `round_mode` concern only 8-bit floats.
@op("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, DType.from_onnx(to))


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype)
