"""Conversions for the types that kernels carry as a code in a byte: the narrow floats and integers.

They give the same bits on every chip and in the interpreter, and most are integer arithmetic. A
float's `KIND` is the suffix of its name, which tells how it spends its codes:

    ""      as IEEE does: the top exponent is for infinity and NaN
    "fn"    no infinity; all ones is NaN, if there are 8 bits
    "fnuz"  no infinity, one zero, and NaN in the place of -0; the bias is one more
"""

import triton
import triton.language as tl
from triton.language import target_info

from .numerics import maximum, minimum


@triton.jit
def encode_float(x, EXPONENT: tl.constexpr, MANTISSA: tl.constexpr, KIND: tl.constexpr):
    """The code nearest to a float32, ties to even. Too large a value is infinity, or else NaN, or else the largest."""
    SIGN: tl.constexpr = 1 << (EXPONENT + MANTISSA)
    BIAS: tl.constexpr = (1 << (EXPONENT - 1)) - (0 if KIND == "fnuz" else 1)
    DROPPED: tl.constexpr = 23 - MANTISSA
    bits = x.to(tl.int32, bitcast=True)
    size = bits & 0x7FFFFFFF
    normal = (size - ((127 - BIAS) << 23) + (1 << (DROPPED - 1)) - 1 + (size >> DROPPED & 1)) >> DROPPED
    # Adding a float whose last place is the least subnormal makes the hardware do the rounding.
    ANCHOR: tl.constexpr = 1 + DROPPED - BIAS
    subnormal = (tl.abs(x) + 2.0**ANCHOR).to(tl.int32, bitcast=True) - ((127 + ANCHOR) << 23)
    code = tl.where(size < (128 - BIAS) << 23, subnormal, normal)
    sign = bits >> 31 & SIGN
    if KIND == "fnuz":
        code = tl.where(code >= SIGN, SIGN, tl.where(code == 0, 0, code | sign))
    elif KIND == "":
        INFINITY: tl.constexpr = SIGN - (1 << MANTISSA)
        code = tl.where(x != x, INFINITY + (1 << (MANTISSA - 1)), tl.minimum(code, INFINITY)) | sign
    elif SIGN == 0x80:
        code = tl.minimum(code, 0x7F) | sign
    else:
        code = tl.where(x != x, SIGN, tl.minimum(code, SIGN - 1) | sign)
    return code.to(tl.uint8)


@triton.jit
def decode_float(code, EXPONENT: tl.constexpr, MANTISSA: tl.constexpr, KIND: tl.constexpr):
    SIGN: tl.constexpr = 1 << (EXPONENT + MANTISSA)
    BIAS: tl.constexpr = (1 << (EXPONENT - 1)) - (0 if KIND == "fnuz" else 1)
    code = code.to(tl.int32)
    size = code & (SIGN - 1)
    subnormal = (size.to(tl.float32) * 2.0 ** (1 - BIAS - MANTISSA)).to(tl.int32, bitcast=True)
    bits = tl.where(size < 1 << MANTISSA, subnormal, (size << (23 - MANTISSA)) + ((127 - BIAS) << 23))
    if KIND == "fnuz":
        bits = tl.where(code == SIGN, 0x7FC00000, bits)
    elif KIND == "":
        bits = tl.where(size >= SIGN - (1 << MANTISSA), bits | 0x7F800000, bits)
    elif SIGN == 0x80:
        bits = tl.where(size == 0x7F, 0x7FC00000, bits)
    return (bits | (code & SIGN) << (31 - EXPONENT - MANTISSA)).to(tl.float32, bitcast=True)


@triton.jit
def encode_e4m3(x):
    """From sm_89 on, the chip converts pairs to the usual 8-bit float. Too large a value is the largest."""
    if target_info.cuda_capability_geq(8, 9) and x.numel > 1:
        # On sm_89, Triton's own conversion goes by way of float16, and so rounds twice.
        return tl.inline_asm_elementwise("cvt.rn.satfinite.e4m3x2.f32 $0, $2, $1;", "=h,r,r", [x], tl.uint8, True, 2)
    else:
        return encode_float(minimum(maximum(x, -448.0), 448.0), 4, 3, "fn")


@triton.jit
def decode_e4m3(code):
    if target_info.cuda_capability_geq(8, 9):
        return code.to(tl.float8e4nv, bitcast=True).to(tl.float32)
    else:
        return decode_float(code, 4, 3, "fn")


@triton.jit
def decode_power(code):
    """E8M0 is a float32's exponent alone, except at its two ends: 2**-127 and NaN."""
    bits = code.to(tl.int32) << 23
    return tl.where((code == 0) | (code == 0xFF), bits | 0x400000, bits).to(tl.float32, bitcast=True)


@triton.jit
def encode_integer(x, BITS: tl.constexpr):
    return (x & ((1 << BITS) - 1)).to(tl.uint8)


@triton.jit
def decode_integer(code, BITS: tl.constexpr, SIGNED: tl.constexpr = False):
    x = code.to(tl.int32)
    return x << (32 - BITS) >> (32 - BITS) if SIGNED else x & ((1 << BITS) - 1)
