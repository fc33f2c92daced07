"""A norm that is folded into the products on either side of it.

With `gain` folded into the weight `b`, the product of normalized rows is

    ((x - mean) * rstd * gain + shift) @ w.T = (x @ b.T - mean * b.sum(1)) * rstd + shift @ w.T

The compiler supplies the two terms that rest on weights alone. The product that computes `x` stores the moments: the
mean and the squared deviations of each group of `MOMENT_COLUMNS`, so that neither needs to know the other's tiles.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..core.launch import Extent, TensorRef, block_for, blocks
from ..specs import MAX_FOLDED_ROW, MOMENT_COLUMNS

_GROUP = tl.constexpr(MOMENT_COLUMNS)


class FoldedNorm(NamedTuple):
    """The norm of a product's left operand."""

    kind: str
    """Either "layer" or "rms"."""
    moments: TensorRef
    """[2, groups, rows]."""
    terms: TensorRef
    """[2, rows of `b`]: each one's sum, and its product with the shift."""
    epsilon: float


def norm_options(norm: FoldedNorm | None, k: Extent) -> dict[str, Any]:
    """A kernel's constants for it. Its other fields are the `args` of the functions below."""
    if norm is None:
        return {"NORM": "", "NORM_GROUPS": 0}
    return {"NORM": norm.kind, "NORM_GROUPS": block_for(blocks(k, MOMENT_COLUMNS), MAX_FOLDED_ROW)}


@triton.jit
def store_moments(x, top, left, moments_args):
    """`x` is a tile of the result, rounded as it is stored."""
    moments_ptr, m, n = moments_args
    groups = x.to(tl.float32).reshape(x.shape[0], x.shape[1] // _GROUP, _GROUP)
    means = tl.sum(groups, 2) * (1 / _GROUP)
    deviations = groups - means[:, :, None]
    row, group = top + tl.arange(0, means.shape[0])[:, None], left // _GROUP + tl.arange(0, means.shape[1])[None, :]
    pointers, mask = moments_ptr + group * m + row, (row < m) & (group < n // _GROUP)
    tl.store(pointers, means, mask)
    tl.store(pointers + n // _GROUP * m, tl.sum(deviations * deviations, 2), mask)


@triton.jit
def load_terms(left, n, args, COLS: tl.constexpr):
    _, terms_ptr, _ = args
    col = left + tl.arange(0, COLS)[None, :]
    return tl.load(terms_ptr + col, col < n, 0), tl.load(terms_ptr + n + col, col < n, 0)


@triton.jit
def load_moments(top, m, k, args, ROWS: tl.constexpr, GROUPS: tl.constexpr):
    moments_ptr, _, _ = args
    row, group = top + tl.arange(0, ROWS)[:, None], tl.arange(0, GROUPS)[None, :]
    pointers, mask = moments_ptr + group * m + row, (row < m) & (group < k // _GROUP)
    return tl.load(pointers, mask, 0), tl.load(pointers + k // _GROUP * m, mask, 0)


@triton.jit
def standardized(acc, moments, terms, k, args, KIND: tl.constexpr):
    """The groups are pooled by Chan's formula, which does not cancel where a row is far from centred."""
    _, _, epsilon = args
    means, squares = moments
    sums, shifts = terms
    if KIND == "layer":
        mean = tl.sum(means, 1) * (_GROUP / k)
        acc = tl.fma(-mean[:, None], sums, acc)  # Triton would lay a product of the two out apart, and then move it.
        means = tl.where(tl.arange(0, means.shape[1])[None, :] < k // _GROUP, means - mean[:, None], 0)
        # Of a constant row, only the error of the sums is left, which a tiny epsilon would magnify.
        epsilon = tl.maximum(mean * mean * 2**-32, epsilon)
    variance = tl.sum(squares + means * means * _GROUP, 1) / k
    return acc * tl.rsqrt(variance + epsilon)[:, None] + shifts
