"""QuantizeLinear's arithmetic, bit for bit, in a few instructions with no branch.

An exact division branches, and rounding and converting run at an eighth of the speed of a product. In an epilogue that
takes longer than the matmul itself. The scale must lie within `QUICK_SCALES`, in `specs.py`.
"""

import triton
import triton.language as tl

from .numerics import maximum, minimum

_WHOLE = tl.constexpr(1.5 * 2**23)
"""A float32 of this size has no bits for a fraction, so adding it rounds to a whole number, ties to even."""


@triton.jit
def _quotient(x, scale):
    """Markstein's division: one correction makes a product by the reciprocal the correctly rounded quotient."""
    reciprocal = tl.div_rn(1.0, scale)
    rough = x * reciprocal
    return tl.fma(tl.fma(rough, scale, x * -1.0), reciprocal * -1.0, rough)


@triton.jit
def quantize(x, scale, zero, least, greatest):
    """The code, as a float32. Saturating first keeps the quotient finite, and makes NaN the least."""
    inside = tl.minimum(tl.maximum(x, (least - zero) * scale), (greatest - zero) * scale)
    return (_quotient(inside, scale) + _WHOLE) - (_WHOLE - zero)


@triton.jit
def quantize_float(x, scale, largest):
    """The saturated quotient, which is yet to be rounded to an 8-bit float."""
    return _quotient(minimum(maximum(x, -largest * scale), largest * scale), scale)
