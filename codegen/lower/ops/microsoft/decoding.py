"""onnxruntime's grouped attention for decoders, over a cache of ragged lengths."""

import math
from dataclasses import dataclass, replace
from functools import partial

from ....ir import build
from ....ir.dtypes import DType
from ....ir.indexing import unflatten
from ....ir.poly import Shape, Size
from ....ir.scalars import Expr, apply, equal, less, number, where
from ....ir.sizes import floordiv, maximum, minimum, refreshed
from ....ir.tensors import Tensor, lookup
from ... import values
from ...broadcast import broadcast_to, pointwise
from ...refusals import require_at_least, require_one_of
from ...registry import op
from ...scope import Append, require, require_at_most, require_equal, require_shape, scope
from ...type_constraints import MICROSOFT, Int32, Int64, Real
from ..attention import merge_heads, repeat_heads, softmax_or_zeros, split_heads, stored_as
from ..conversion import converted
from ..indexing import checked_from_front, write_places
from ..linear import matmul
from ..normalization import rms_norm
from ..slicing import concat
from .attention import pieces_of, refuse_if_given, scaled_scores
from .rotary import rotated
from .sliding_cache import SlidingCache, capacity_of


def _last(last_keys: Tensor, total: Size, sample: Size) -> Size:
    return checked_from_front(last_keys.at(unflatten(sample, last_keys.shape)), total)


def _start(last_keys: Tensor, total: Size, new: Size, sample: Size) -> Size:
    """A first prompt starts at 0, and later tokens end at seqlens_k."""
    start = where(equal(new, total), 0, number(_last(last_keys, total, sample)) + 1 - new)
    return checked_from_front(start, total - new + 1)


def _lasts(last_keys: Tensor, total: Size) -> Tensor:
    lasts = build.tabulate(
        (last_keys.numel,), DType.INT32, lambda at: number(_last(last_keys, total, *at), DType.INT32)
    )
    return replace(lasts, name="last_key")


@dataclass(frozen=True)
class _Cache:
    """Where each sample's new tokens go in the KV cache. That is worked out and checked once for all layers."""

    last_keys: Tensor
    total: Size
    new: Size
    held: Size

    def last(self, sample: Size) -> Expr:
        lasts = scope().once(_lasts, self.last_keys, self.total)
        return number(lookup(lasts.at([sample]), self.total))

    def start(self, sample: Size) -> Size:
        return lookup(apply("maximum", self._starts.at([sample]), 0), self.total - self.new + 1)

    @property
    def _starts(self) -> Tensor:
        return scope().once(write_places, self.last_keys.numel, _start, self.last_keys, self.total, self.new)

    def extended(self, past: Tensor | None, new: Tensor) -> Tensor:
        def entry(index: Shape) -> Expr:
            step = index[2] - self.start(index[0])
            is_old, is_new = less(step, 0), (number(step) >= 0) & less(step, self.new)
            old = where(is_old, past.at(index, is_old), 0) if past else 0
            return where(is_new, new.at(build.replaced(index, 2, step), is_new), old)

        present = build.tabulate(build.replaced(new.shape, 2, maximum(self.total, self.held)), new.dtype, entry)
        if past:
            scope().appends[present] = Append(past, new, 2, "buffer", self._starts, clears=True)
        return present

    def kept(self, past: Tensor) -> Tensor:
        """`past` with zeros after each sample's last key."""

        def entry(index: Shape) -> Expr:
            is_used = number(index[2]) <= self.last(index[0])
            return where(is_used, past.at(index, is_used), 0)

        return build.tabulate(past.shape, past.dtype, entry)


@op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Real,
    key: Real | None,
    value: Real | None,
    past_key: Real | None,
    past_value: Real | None,
    seqlens_k: Int32,
    total_sequence_length: Int32,
    cos: Real | None = None,
    sin: Real | None = None,
    position_ids: Int64 | None = None,
    attention_bias: Real | None = None,
    head_sink: Real | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Real | None = None,
    k_norm_weight: Real | None = None,
    query_seqlens: Int32 | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    local_window_size: int = -1,
    scale: float = 0.0,
    softcap: float = 0.0,
    smooth_softmax: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    refuse_if_given(k_scale=k_scale, v_scale=v_scale, kv_cache_bit_width=kv_cache_bit_width)
    refuse_if_given(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse_if_given(query_seqlens=query_seqlens)
    require(bool(past_key) == bool(past_value), "past_key and past_value together")
    require(
        local_window_size == -1 or (causal == 1 and local_window_size > 0),
        "local_window_size to be -1, or positive with causal=1",
    )
    require_one_of("qk_output", qk_output, range(3))
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    q = rms_norm(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon) if q_norm_weight else q
    k = rms_norm(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon) if k_norm_weight else k
    is_shared = k.shape[2] == 0 and q.shape[2] != 0
    if sliding_window_cache:
        require(bool(past_key) and local_window_size > 0, "past_key and a local_window_size for sliding_window_cache")
        require(not (is_shared or qk_output), "a key that is not empty, and no qk_output, with sliding_window_cache")
    cache = _cache_for(q, k, past_key, past_value, seqlens_k, total_sequence_length, bool(sliding_window_cache))
    if do_rotary:
        require(bool(cos and sin), "cos_cache and sin_cache, as do_rotary is set")
        assert cos and sin
        places = scope().once(_positions, replace(cache, held=0), position_ids)
        q = rotated(q, cos, sin, places, rotary_interleaved)
        k = k if is_shared else rotated(k, cos, sin, places, rotary_interleaved)
    if past_key and past_value and sliding_window_cache:
        sliding = SlidingCache(cache.start, cache.last, capacity_of(past_key, local_window_size), local_window_size)
        present = sliding.present(past_key, k), sliding.present(past_value, v)
        length = minimum(cache.total, sliding.capacity + cache.new)
        attended = sliding.staged(past_key, k, length), sliding.staged(past_value, v, length)
        if attention_bias:
            attention_bias = sliding.staged_columns(broadcast_to(attention_bias, (*q.shape[:3], cache.total)), length)
        cache = _Cache(sliding.last_rows(q.shape[0]), length, cache.new, sliding.capacity)
    elif past_key and past_value and is_shared:
        attended, present = (past_key, cache.kept(past_value)), (cache.kept(past_key), cache.kept(past_value))
    else:
        present = cache.extended(past_key, k), cache.extended(past_value, v)
        # A hidden key's value has a weight of 0, which would not hide a NaN in a buffer's unused part.
        attended = present[0], cache.kept(present[1])

    # An attention sink is one more key, whose value is 0.
    has_sink = bool(head_sink) or smooth_softmax == 1
    k, v = (repeat_heads(_first_keys(x, cache.total, has_sink), num_heads) for x in attended)
    scores = scaled_scores(q, k, scale)
    scores = pointwise(lambda score: softcap * apply("tanh", score / softcap), scores) if softcap > 0 else scores
    biased = _biased(scores, attention_bias, cache.total) if attention_bias else scores
    hidden = partial(_hidden, biased, cache, bool(causal), local_window_size)
    logits = hidden(-math.inf)
    weights = stored_as(softmax_or_zeros(_sunk(logits, head_sink, cache.total) if has_sink else logits), v.dtype)
    shown = (None, hidden(0), weights)[qk_output]
    shown = shown and converted(build.view(shown, (*shown.shape[:3], cache.total), lambda at: at), v.dtype)
    return merge_heads(matmul(weights, v)), *present, shown


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int) -> list[Tensor]:
    require(bool(key) == bool(value), "key and value together, or else a packed query")
    require(all(x.rank == 3 for x in (query, key, value) if x), "query, key and value of rank 3")
    require_at_least("num_heads", heads, 1)
    require_at_least("kv_num_heads", kv_heads, 1)
    counts = heads, kv_heads, kv_heads
    depth = floordiv(query.shape[2], heads if key else sum(counts))
    inputs = [query, key, value] if key and value else pieces_of(query, [count * depth for count in counts])
    # A layer that shares another's cache has no keys of its own.
    keys = 0 if inputs[1].shape[1] == 0 else query.shape[1]
    for x, length, count in zip(inputs, (query.shape[1], keys, keys), counts, strict=True):
        shape = query.shape[0], length, count * depth
        require_shape(x, shape, "query, key and value of the same length and head size")
    return list(map(split_heads, inputs, counts))


def _cache_for(
    q: Tensor, k: Tensor, past_key: Tensor | None, past_value: Tensor | None, last: Tensor, total: Tensor, slides: bool
) -> _Cache:
    """A cache that slides is described as if it had kept every position."""
    (batch, heads, added, depth), new = k.shape, q.shape[2]
    require(not past_key or past_key.rank == 4, "past_key of rank 4")
    held = past_key.shape[2] if past_key else 0
    for past in filter(None, (past_key, past_value)):
        require_shape(past, (batch, heads, held, depth), "past_key and past_value with the batch and heads of key")
    require_equal(last.numel, batch, "seqlens_k with batch_size elements")
    length = values.size(total, "total_length")
    require_at_least("total_sequence_length", length, 0)
    require_at_most(new, length, "total_sequence_length to cover its new tokens")
    if slides:
        held = length - new
    require_at_most(length, held + added, "total_sequence_length to fit in past_key and key")
    return _Cache(last, *map(refreshed, (length, new, held)))


def _positions(cache: _Cache, given: Tensor | None) -> Tensor:
    """Of the positions that are given for a first prompt, only the very first counts."""
    shape = cache.last_keys.numel, cache.new
    if not given:
        return build.tabulate(shape, DType.INT64, lambda at: number(cache.start(at[0]) + at[1]))
    spread, is_first = broadcast_to(given, shape), equal(cache.new, cache.total)
    return build.tabulate(shape, DType.INT64, lambda at: where(is_first, spread.at((0, 0)) + at[1], spread.at(at)))


def _first_keys(x: Tensor, count: Size, and_zeros: bool) -> Tensor:
    x = build.view(x, build.replaced(x.shape, 2, count), lambda at: at)
    return concat(x, build.full(build.replaced(x.shape, 2, 1), 0, x.dtype), axis=2) if and_zeros else x


def _biased(scores: Tensor, bias: Tensor, keys: Size) -> Tensor:
    spread = broadcast_to(bias, (*scores.shape[:3], keys))
    return build.tabulate(scores.shape, scores.dtype, lambda at: scores.at(at) + spread.at(at, less(at[3], keys)))


def _hidden(scores: Tensor, cache: _Cache, causal: bool, window: int, fill: float) -> Tensor:
    def logit(index: Shape) -> Expr:
        key, place = number(index[3]), number(cache.start(index[0]) + index[2])
        visible = key <= cache.last(index[0])
        visible = visible & (key <= place) if causal else visible
        return where(visible & (key > place - window) if window > 0 else visible, scores.at(index), fill)

    return build.tabulate(scores.shape, scores.dtype, logit)


def _sunk(logits: Tensor, sinks: Tensor | None, keys: Size) -> Tensor:
    if sinks:
        require_shape(sinks, logits.shape[1:2], "a head_sink for each head")

    def logit(index: Shape) -> Expr:
        return where(less(index[3], keys), logits.at(index), sinks.at(index[1:2]) if sinks else 0)

    return build.tabulate(logits.shape, logits.dtype, logit)
