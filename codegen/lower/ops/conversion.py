"""Casts, and the rounding rules of the narrow types."""

import ml_dtypes

from ...ir.dtypes import DType
from ...ir.scalars import Expr, apply, reinterpret, where
from ...ir.tensors import Tensor
from ..broadcast import pointwise
from ..refusals import require_one_of
from ..registry import op
from ..scope import require

_UNIT = 1 << 23
"""One step of the exponent, in the bits of a float32."""
_CARRIES = {"up": _UNIT - 1, "nearest": _UNIT // 2, "down": 0}


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else pointwise(lambda value: value.to(dtype), x, dtype=dtype)


def rounded(value: Expr, dtype: DType, saturate: int, round_mode: str = "up") -> Expr:
    """`value` as a `dtype`. The options concern only the 8-bit floats."""
    value = value.to(value.dtype.decoded)
    if dtype is DType.FLOAT8_E8M0FNU:
        return _power_of_two(value.to(DType.FLOAT32), saturate, round_mode)
    if saturate and dtype.is_float and dtype.bits == 8:
        largest = float(ml_dtypes.finfo(dtype.numpy).max)
        value = value.to(DType.FLOAT32).clip(-largest, largest)
    if dtype.is_coded and dtype.is_integer and value.dtype.is_float:
        # ONNX leaves a float that is out of range undefined. NumPy's narrow integers make it 0.
        least, greatest = dtype.limits
        value = where((value > least - 1) & (value < greatest + 1), value, 0)
    return value.to(dtype)


def _power_of_two(value: Expr, saturate: int, round_mode: str) -> Expr:
    """The magnitude as an E8M0, whose code is the exponent that is left after a carry from the mantissa."""
    require_one_of("round_mode", round_mode, _CARRIES)
    bits = reinterpret(value, DType.FLOAT32, DType.INT32) & 0x7FFFFFFF
    # The least power, 2**-127, is a subnormal float32. This continues the normal ones' scale down to it.
    bits = where(bits < _UNIT, 2 * bits - _UNIT, bits)
    inside = bits.clip(0, 254 * _UNIT)
    code = apply("shift_right", inside + _CARRIES[round_mode], 23)
    is_nan = value.is_nan() if saturate else ~bits.equal(inside)
    return reinterpret(where(is_nan, 255, code).to(DType.UINT8), DType.UINT8, DType.FLOAT8_E8M0FNU)


@op("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = DType.from_onnx(to)
    if x.dtype is dtype:
        return x
    return pointwise(lambda value: rounded(value, dtype, saturate, round_mode), x, dtype=dtype)


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=like.dtype.value, saturate=saturate, round_mode=round_mode)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = DType.from_onnx(to)
    require(dtype.bits == x.dtype.bits, f"input and output types of the same width, not {x.dtype} and {dtype}")
    return pointwise(lambda value: reinterpret(value, x.dtype, dtype), x, dtype=dtype)
