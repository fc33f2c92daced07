"""The formats in which each element has a code of its own."""

from functools import partial

import numpy as np

from ....ir.build import choose
from ....ir.dtypes import DType
from ....ir.poly import Size
from ....ir.scalars import Expr, apply, less, where
from ....ir.sizes import floordiv, mod
from .blocks import Block, Format, Reader, as_float, bits_of

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
_TWICE_FP4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.float32)
_SIGNS = np.array([-1, 1], np.float32)


def _half(offset: int) -> Reader:
    return lambda block, _: block.half(offset)


def _signed(offset: int) -> Reader:
    return lambda block, place: block.signed(offset + place)


def _fields(offset: int, bits: int, run: int) -> Reader:
    return lambda block, place: block.field(offset, bits, run, place)


def _joined(low: Reader, bits: int, high: Reader) -> Reader:
    """A number whose lowest `bits` are stored apart from the rest."""
    return lambda block, place: low(block, place) + high(block, place) * 2**bits


def _times(offset: int, factor: Reader, zero: int = 0) -> Reader:
    """The block's float16 at `offset`, times a group's own integer."""
    return lambda block, group: block.half(offset) * (factor(block, group) - zero).to(DType.FLOAT32)


def _negated(reader: Reader) -> Reader:
    return lambda block, group: -reader(block, group)


def _nibble(start: int, block: Block, group: Size) -> Expr:
    return bits_of(block.byte(group), start, 4)


def _six_bits(side: int, block: Block, group: Size) -> Expr:
    """Side 0 is a group's scale, and side 1 its minimum. The last four of each are split between two bytes."""
    own, shared = block.byte(4 + 4 * side + mod(group, 4)), block.byte(12 + mod(group, 4))
    return where(less(group, 4), own & 63, bits_of(shared, 4 * side, 4) + 16 * bits_of(own, 6, 2))


def _trit(block: Block, place: Size) -> Expr:
    """A byte is a fraction with up to five ternary digits. There are runs of 32, 16 and 4 bytes."""

    def scaled(offset: int, run: int, first: int) -> Expr:
        power = choose(floordiv(place, run) - first // run, [3**digit for digit in range(5)], DType.INT32)
        return block.byte(offset + mod(place, run)) * power

    rest = where(less(place, 160), scaled(0, 32, 0), where(less(place, 240), scaled(32, 16, 160), scaled(48, 4, 240)))
    return apply("shift_right", (rest & 255) * 3, 8)


def _halved_e8m0(block: Block, _: Size) -> Expr:
    """Half the block's scale, as the levels are `_TWICE_FP4`. The two least codes give subnormal floats."""
    exponent = block.byte(0)
    return as_float(where(exponent < 2, (exponent + 1) * 2**21, (exponent - 1) * 2**23))


def _halved_e4m3(block: Block, group: Size) -> Expr:
    """Half a group's scale, as the levels are `_TWICE_FP4`. It has no sign, and its NaN counts as 0."""
    code = block.byte(group)
    magnitude = code & 127
    normal = as_float((magnitude + 119 * 8) * 2**20)
    return where(code.equal(127), 0, where(magnitude < 8, magnitude.to(DType.FLOAT32) * 2.0**-10, normal))


_K_SCALE, _K_SHIFT = _times(0, partial(_six_bits, 0)), _negated(_times(2, partial(_six_bits, 1)))
_Q2_K_SCALE, _Q2_K_SHIFT = _times(80, partial(_nibble, 0)), _negated(_times(82, partial(_nibble, 4)))
_Q3_K_SCALE = _times(108, _joined(_fields(96, 4, 8), 4, _fields(104, 2, 4)), 32)
_IQ4_XS_SCALE = _times(0, _joined(_fields(4, 4, 1), 4, _fields(2, 2, 1)), 32)
_Q6_K_CODE = _joined(_fields(0, 4, 64), 4, _fields(128, 2, 32))
_Q5_K_CODE = _joined(_fields(48, 4, 32), 4, _fields(16, 1, 32))

FORMATS = {
    "q1_0": Format(128, 18, 128, DType.UINT2, _fields(2, 1, 1), _half(0), levels=_SIGNS),
    "q2_0": Format(64, 18, 64, DType.UINT2, _fields(2, 2, 1), _half(0), 1),
    "q4_0": Format(32, 18, 32, DType.UINT4, _fields(2, 4, 16), _half(0), 8),
    "q4_1": Format(32, 20, 32, DType.UINT4, _fields(4, 4, 16), _half(0), shift=_half(2)),
    "q5_0": Format(32, 22, 32, DType.UINT8, _joined(_fields(6, 4, 16), 4, _fields(2, 1, 1)), _half(0), 16),
    "q5_1": Format(32, 24, 32, DType.UINT8, _joined(_fields(8, 4, 16), 4, _fields(4, 1, 1)), _half(0), shift=_half(2)),
    "q8_0": Format(32, 34, 32, DType.INT8, _signed(2), _half(0)),
    "q8_1": Format(32, 36, 32, DType.INT8, _signed(4), _half(0)),
    "q2_k": Format(256, 84, 16, DType.UINT2, _fields(16, 2, 32), _Q2_K_SCALE, shift=_Q2_K_SHIFT),
    "q3_k": Format(256, 110, 16, DType.UINT4, _joined(_fields(32, 2, 32), 2, _fields(0, 1, 32)), _Q3_K_SCALE, 4),
    "q4_k": Format(256, 144, 32, DType.UINT4, _fields(16, 4, 32), _K_SCALE, shift=_K_SHIFT),
    "q5_k": Format(256, 176, 32, DType.UINT8, _Q5_K_CODE, _K_SCALE, shift=_K_SHIFT),
    "q6_k": Format(256, 210, 16, DType.UINT8, _Q6_K_CODE, _times(208, _signed(192)), 32),
    "q8_k": Format(256, 292, 256, DType.INT8, _signed(4), lambda block, _: as_float(block.word(0, 4))),
    "iq4_nl": Format(32, 18, 32, DType.UINT4, _fields(2, 4, 16), _half(0), levels=_NONLINEAR),
    "iq4_xs": Format(256, 136, 32, DType.UINT4, _fields(8, 4, 16), _IQ4_XS_SCALE, levels=_NONLINEAR),
    "tq1_0": Format(256, 54, 256, DType.UINT2, _trit, _half(52), 1),
    "tq2_0": Format(256, 66, 256, DType.UINT2, _fields(0, 2, 32), _half(64), 1),
    "mxfp4": Format(32, 17, 32, DType.UINT4, _fields(1, 4, 16), _halved_e8m0, levels=_TWICE_FP4),
    "nvfp4": Format(64, 36, 16, DType.UINT4, _fields(4, 4, 8), _halved_e4m3, levels=_TWICE_FP4),
}
