"""A norm that is folded into the products on either side of it.

With `gain` folded into the weight `b`, the product of normalized rows is

    ((x - mean) * rstd * gain + shift) @ w.T = (x @ b.T - mean * b.sum(1)) * rstd + shift @ w.T

The compiler supplies the two terms that rest on weights alone. The product that computes `x` stores the moments: the
sum and the sum of squares of each row, in parts of `MOMENT_COLUMNS`, so that neither needs to know the other's tiles.
Their difference cancels where a row is far from centred, but by less than `x` has lost in its rounding to 16 bits.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ..core.launch import Extent, TensorRef, block_for, blocks
from ..specs import MAX_FOLDED_ROW, MOMENT_COLUMNS

_PART = tl.constexpr(MOMENT_COLUMNS)


class FoldedNorm(NamedTuple):
    """That of a product's left operand. A kernel takes it as a tuple, which is empty if there is none."""

    moments: TensorRef
    """[2, parts, rows]."""
    terms: TensorRef
    """[2, rows of `b`]: each one's sum, and its product with the shift."""
    epsilon: float
    centers: bool


def parts_for(k: Extent) -> int:
    """The `PARTS` of `load_moments`."""
    return block_for(blocks(k, MOMENT_COLUMNS), MAX_FOLDED_ROW)


@triton.jit
def store_moments(x, top, left, args):
    """Those of a tile of the result, as it is stored."""
    moments_ptr, m, n = args
    parts = x.to(tl.float32).reshape(x.shape[0], x.shape[1] // _PART, _PART)
    row, part = top + tl.arange(0, parts.shape[0])[:, None], left // _PART + tl.arange(0, parts.shape[1])[None, :]
    pointers, mask = moments_ptr + part * m + row, (row < m) & (part < n // _PART)
    tl.store(pointers, tl.sum(parts, 2), mask)
    tl.store(pointers + n // _PART * m, tl.sum(parts * parts, 2), mask)


@triton.jit
def load_terms(left, n, norm, COLS: tl.constexpr):
    _, terms_ptr, _, _ = norm
    col = left + tl.arange(0, COLS)[None, :]
    return tl.load(terms_ptr + col, col < n, 0), tl.load(terms_ptr + n + col, col < n, 0)


@triton.jit
def load_moments(top, m, k, norm, ROWS: tl.constexpr, PARTS: tl.constexpr):
    moments_ptr, _, _, _ = norm
    row, part = top + tl.arange(0, ROWS)[:, None], tl.arange(0, PARTS)[None, :]
    pointers, mask = moments_ptr + part * m + row, (row < m) & (part < k // _PART)
    return tl.load(pointers, mask, 0), tl.load(pointers + k // _PART * m, mask, 0)


@triton.jit
def standardized(acc, moments, terms, k, norm):
    _, _, epsilon, centers = norm
    sums, shifts = terms
    power = tl.sum(moments[1], 1) / k
    if centers:
        mean = tl.sum(moments[0], 1) / k
        acc = tl.fma(-mean[:, None], sums, acc)  # Triton would lay a product of the two out apart, and then move it.
        # A smaller variance is only the error of the sums.
        power = tl.maximum(power - mean * mean, power * 2**-24)
    return acc * tl.rsqrt(power + epsilon)[:, None] + shifts
