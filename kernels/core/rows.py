"""Reductions along rows that a kernel walks through in passes, and that may be split among several programs.

A split kernel is launched twice for each pass: to reduce each program's share, and to combine the shares. So no program
waits for another, and sums stay in a fixed order. Each reduction then has `partials`: its scratch memory, its stage,
how many shares a row has, and how many rows there is room for.
"""

import triton
import triton.language as tl

from .numerics import max_of, min_of, prod_of

SLABS = 5
"""The most values that one reduction keeps in scratch memory, for each share of each row."""
SHARE, COMBINE, SETTLED = range(3)
"""The stages of a reduction. Before the first, nothing reads it."""
_SHARE, _COMBINE, _SETTLED = map(tl.constexpr, (SHARE, COMBINE, SETTLED))


@triton.jit
def _slab(like, partials, SLAB: tl.constexpr, SPLITS: tl.constexpr):
    """Where the first share of each of this program's rows keeps a value."""
    start = (partials[0] + SLAB * partials[2] * partials[3]).to(tl.pointer_type(like.dtype))
    return start + tl.program_id(0) // SPLITS * like.shape[0] + tl.arange(0, like.shape[0])[:, None]


@triton.jit
def _of_each_share(value, tile, partials, SLAB: tl.constexpr, SPLITS: tl.constexpr):
    """Each program stores its own value. In the launch that combines them, the `tile` has a column for each."""
    if partials[1] == _SHARE:
        tl.store(_slab(value, partials, SLAB, SPLITS) + tl.program_id(0) % SPLITS * partials[3], value)
    if partials[1] == _COMBINE:
        return tl.load(_slab(value, partials, SLAB, SPLITS) + tl.arange(0, tile.shape[1])[None, :] * partials[3])
    else:
        return value


@triton.jit
def _settled(value, partials, SLAB: tl.constexpr, SPLITS: tl.constexpr):
    if partials[1] == _COMBINE:
        tl.store(_slab(value, partials, SLAB, SPLITS), value)
    if partials[1] == _SETTLED:
        value = tl.load(_slab(value, partials, SLAB, SPLITS))
    return value


@triton.jit
def _reduced(tile, KIND: tl.constexpr):
    if KIND == "sum":
        return tl.sum(tile, 1, keep_dims=True)
    elif KIND == "prod":
        return prod_of(tile)
    elif KIND == "min":
        return min_of(tile) if tile.dtype.is_floating() else tl.min(tile, 1, keep_dims=True)
    elif KIND == "max" and tile.dtype.is_floating():
        return max_of(tile)
    else:
        return tl.max(tile, 1, keep_dims=True)


@triton.jit
def reduce_row(tile, KIND: tl.constexpr, partials, SPLITS: tl.constexpr):
    """Combine the columns of a pass's accumulator, in every program of the row."""
    value = _reduced(tile, KIND)
    if isinstance(partials, tl.tuple):
        value = _settled(_reduced(_of_each_share(value, tile, partials, 0, SPLITS), KIND), partials, 1, SPLITS)
    return value


@triton.jit
def no_moments(ROWS: tl.constexpr, COLS: tl.constexpr, DTYPE: tl.constexpr):
    """The steps so far, and for each lane its count, its sum, and the sum of its squared deviations from its mean."""
    zeros = tl.zeros((ROWS, COLS), DTYPE)
    return tl.zeros((), DTYPE), tl.zeros((1, COLS), DTYPE), zeros, zeros


@triton.jit
def add_moments(moments, x, live):
    """Youngs and Cramer's update, which is as stable as Welford's. `x` is 0 in the lanes that are not `live`."""
    steps, count, total, squares = moments
    deviation = tl.where(live & (steps > 0), x - total * (1 / tl.maximum(steps, 1)), 0)
    return steps + 1, count + live, total + x, squares + deviation * (steps / (steps + 1)) * deviation


@triton.jit
def _pooled(count, total, squares):
    """The moments of the columns together, by Chan's formula."""
    whole_count, whole = tl.sum(count, 1, keep_dims=True), tl.sum(total, 1, keep_dims=True)
    deviation = tl.where(count > 0, total / tl.maximum(count, 1) - whole / tl.maximum(whole_count, 1), 0)
    return whole_count, whole, tl.sum(squares + count * deviation * deviation, 1, keep_dims=True)


@triton.jit
def reduce_moments(moments, partials, SPLITS: tl.constexpr):
    """A row's sum, and the sum of its squared deviations from its mean."""
    count, total, squares = _pooled(moments[1], moments[2], moments[3])
    if isinstance(partials, tl.tuple):
        counts = _of_each_share(tl.broadcast_to(count, total.shape), moments[2], partials, 0, SPLITS)
        totals = _of_each_share(total, moments[2], partials, 1, SPLITS)
        _, total, squares = _pooled(counts, totals, _of_each_share(squares, moments[2], partials, 2, SPLITS))
        total, squares = _settled(total, partials, 3, SPLITS), _settled(squares, partials, 4, SPLITS)
    return total, squares
