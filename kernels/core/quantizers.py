"""QuantizeLinear's arithmetic, bit for bit, in a few instructions with no branch.

An exact division branches, and rounding and converting run at an eighth of the speed of a product. In an epilogue that
takes longer than the matmul itself. The scale must lie within `QUICK_SCALES`, in `specs.py`.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from .numerics import maximum, minimum

_WHOLE = tl.constexpr(1.5 * 2**23)
"""A float32 of this size has no bits for a fraction, so adding it rounds to a whole number, ties to even."""
_WHOLE_BITS = tl.constexpr(0x4B400000)


@triton.jit
def _quotient(x, scale):
    """Markstein's division: one correction makes a product by the reciprocal the correctly rounded quotient."""
    if isinstance(scale, tl.tensor):
        # A step of Newton's method finishes the reciprocal, as in the chip's own division.
        estimate = libdevice.fast_dividef(1.0, scale)
        reciprocal = tl.fma(tl.fma(estimate, scale * -1.0, 1.0), estimate, estimate)
    else:
        reciprocal = tl.div_rn(1.0, scale)
    rough = x * reciprocal
    return tl.fma(tl.fma(rough, scale, x * -1.0), reciprocal * -1.0, rough)


@triton.jit
def quantize(x, scale, zero, least, greatest):
    """The code, as a float32. Saturating first keeps the quotient finite, and makes NaN the least."""
    inside = tl.minimum(tl.maximum(x, (least - zero) * scale), (greatest - zero) * scale)
    return (_quotient(inside, scale) + _WHOLE) - (_WHOLE - zero)


@triton.jit
def quick_quantize(x, scale, zero, least, greatest):
    """With no exact quotient, for a value that is itself only close, such as what `quick_gelu` gives."""
    return (tl.minimum(tl.maximum(x * (1 / scale), least - zero), greatest - zero) + _WHOLE) - (_WHOLE - zero)


@triton.jit
def quantize_float(x, scale, largest):
    """The saturated quotient, which is yet to be rounded to an 8-bit float."""
    return _quotient(minimum(maximum(x, -largest * scale), largest * scale), scale)


@triton.jit
def to_int32(code):
    """Of a float32 that is a small whole number."""
    return (code + _WHOLE).to(tl.int32, bitcast=True) - _WHOLE_BITS


@triton.jit
def to_float32(code):
    """Of an 8-bit integer."""
    return (code.to(tl.int32) + _WHOLE_BITS).to(tl.float32, bitcast=True) - _WHOLE
