"""The online softmax: each tile of keys updates a running maximum and sum, and rescales the accumulator.

Those three are a `state`, which has a row for each query.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..core.table import fetch
from ..specs import MASKED

_MASKED = tl.constexpr(MASKED)


@triton.jit
def times(a, b, acc, PRECISION: tl.constexpr):
    """A single row, as in decoding, is quicker without tensor cores and the trips through shared memory to them."""
    if a.shape[0] > 1:
        return tl.dot(a, b.to(a.dtype), acc, input_precision=PRECISION)
    else:
        return acc + tl.sum(a.T.to(tl.float32) * b.to(a.dtype).to(tl.float32), 0, keep_dims=True)


@triton.jit
def logits_of(q, k, batch, row, key, keys, score_args, SCORE: tl.constexpr, PRECISION: tl.constexpr):
    scores = SCORE(times(q, k, tl.zeros((q.shape[0], k.shape[1]), tl.float32), PRECISION), batch, row, key, score_args)
    # Where whole tiles cover a static number of keys, the first term is a constant, and the selection folds away.
    return tl.where((keys % k.shape[1] == 0) | (key < keys), scores, float("-inf"))


@triton.jit
def quick_exp(x):
    """`tl.exp` takes three more instructions, to give results below 1e-38."""
    return tl.exp2(x * 1.4426950408889634)


@triton.jit
def less_max(logits, row_max):
    """A plain `-` could merge with the product that gave a logit, and a huge logit would then exceed its maximum."""
    return libdevice.sub_rn(logits, row_max)


@triton.jit
def finite_max(row_max):
    """A row that is masked out so far has a maximum of -inf, and subtracting that would make NaNs."""
    return tl.where(row_max == float("-inf"), 0.0, row_max)


@triton.jit
def no_keys(ROWS: tl.constexpr, VALUE_DEPTH: tl.constexpr):
    row_max = tl.full((ROWS, 1), float("-inf"), tl.float32)
    return row_max, tl.zeros((ROWS, 1), tl.float32), tl.zeros((ROWS, VALUE_DEPTH), tl.float32)


@triton.jit
def attend(
    state, q, batch, row, kv_batch, begin, end, keys, k_args, v_args, score_args,
    LOAD_K: tl.constexpr, LOAD_V: tl.constexpr, SCORE: tl.constexpr, PRECISION: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """The state after the key tiles from `begin` to `end`. With no `LOAD_V`, it only finds the maximum and the sum."""
    row_max, total, acc = state
    depth, col = tl.arange(0, q.shape[1]).to(row.dtype), tl.arange(0, acc.shape[1]).to(row.dtype)
    for step in range(begin, end):
        key = step * KEYS + tl.arange(0, KEYS).to(row.dtype)
        k = LOAD_K(kv_batch, key[None, :], depth[:, None], k_args)
        if LOAD_V is not None:
            v = LOAD_V(kv_batch, key[:, None], col[None, :], v_args)
        logits = logits_of(q, k, batch, row, key[None, :], keys, score_args, SCORE, PRECISION)
        new_max = tl.maximum(row_max, tl.max(logits, 1, keep_dims=True))
        weights, decay = quick_exp(less_max(logits, finite_max(new_max))), quick_exp(row_max - finite_max(new_max))
        if LOAD_V is not None:
            # Summed as the product will round them, the weights add up to 1 and their errors mostly cancel.
            weights = weights.to(q.dtype).to(tl.float32)
        row_max, total = new_max, total * decay + tl.sum(weights, 1, keep_dims=True)
        if LOAD_V is not None:
            acc = times(weights.to(q.dtype), v, acc * decay, PRECISION)
    return row_max, total, acc


@triton.jit
def normalized(state, keys, ZEROED: tl.constexpr):
    """With no keys the sum is empty, and a guard turns the NaNs of a fully masked row into zeros."""
    _, total, acc = state
    if ZEROED == "nan":
        is_zero = ~(total > 0)
    elif ZEROED == "masked":
        is_zero = total == 0
    else:
        is_zero = keys == 0
    return tl.where(is_zero, 0.0, acc * (1 / total))


@triton.jit
def _visible_span(batch, keys, visible_args, LOAD_VISIBLE: tl.constexpr):
    """The first key that is not padding, and the end of the last."""
    first, end = tl.zeros((), batch.dtype) + keys, tl.zeros((), batch.dtype)
    STEP: tl.constexpr = 1024 // batch.numel
    for start in range(0, keys, STEP):
        key = tl.arange(0, STEP)[None, :].to(batch.dtype) + start
        is_visible = LOAD_VISIBLE(batch, tl.zeros((1, 1), batch.dtype), key, visible_args) != 0
        first = tl.minimum(first, tl.min(tl.where(is_visible, key, first)))
        end = tl.maximum(end, tl.max(tl.where(is_visible, key + 1, end)))
    return first, end


@triton.jit
def visible_tiles(
    batch, row, end_row, queries, keys, diagonal, first_args, end_args, visible_args,
    LOAD_FIRST: tl.constexpr, LOAD_END: tl.constexpr, LOAD_VISIBLE: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """The range of key tiles outside of which all is masked for these queries, which come before `end_row`."""
    begin, end = tl.zeros_like(end_row), tl.cdiv(keys, KEYS) + tl.zeros_like(end_row)
    if diagonal is not None:
        end = tl.minimum(end, tl.cdiv(tl.maximum(end_row + fetch(diagonal), 0), KEYS))
    if LOAD_FIRST is not None:
        live_row, col = tl.minimum(row, queries - 1), tl.zeros((1, 1), row.dtype)
        end = tl.minimum(end, tl.cdiv(tl.max(LOAD_END(batch, live_row, col, end_args)), KEYS))
        begin = tl.minimum(end, tl.min(LOAD_FIRST(batch, live_row, col, first_args)) // KEYS)
    if LOAD_VISIBLE is not None:
        first_key, end_key = _visible_span(batch, keys, visible_args, LOAD_VISIBLE)
        end = tl.minimum(end, tl.cdiv(end_key, KEYS))
        begin = tl.minimum(end, first_key // KEYS)
    return begin, end


@triton.jit
def sees_nothing(state, is_live):
    """Whether all is masked for one of the queries. The keys that were skipped then count, as much as any."""
    return tl.max(((state[0] < _MASKED / 2) & is_live).to(tl.int32)) != 0
