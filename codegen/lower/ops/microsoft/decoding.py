"""onnxruntime's operators for decoders: rotary positions, and grouped attention over a cache of ragged lengths."""

import math
from dataclasses import dataclass
from functools import partial

from ....ir import build
from ....ir.dtypes import DType
from ....ir.poly import Shape, Size
from ....ir.scalars import Expr, apply, equal, less, number, where
from ....ir.sizes import floordiv, maximum, refreshed
from ....ir.tensors import Tensor
from ... import values
from ...broadcast import broadcast_to, pointwise
from ...refusals import require_at_least, require_one_of, require_rank
from ...registry import op
from ...scope import require, require_at_most, require_equal, require_shape
from ...type_constraints import MICROSOFT, Int32, Int64, Real
from .. import attention
from ..attention import merge_heads, repeat_heads, softmax_or_zeros, split_heads, stored_as
from ..conversion import converted
from ..indexing import checked_from_front
from ..linear import matmul
from ..normalization import rms_norm
from ..slicing import concat
from .attention import pieces_of, refuse_if_given, scaled_scores


def _pairs(cos: Tensor) -> int:
    require_rank("cos_cache", cos, 2)
    require(isinstance(cos.shape[1], int) and cos.shape[1] > 0, "cos_cache with a last axis of a fixed size above 0")
    assert isinstance(cos.shape[1], int)
    return cos.shape[1]


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: int) -> Tensor:
    """`x` has its heads split. The caches' width says how many of its channels turn."""
    width = 2 * _pairs(cos)
    # A negative position must be out of range, and not count from the end.
    positions = pointwise(lambda place: where(place < 0, cos.shape[0], place), positions)
    return attention.rotary_embedding(x, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=width)


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Real,
    position_ids: Int64,
    cos: Real,
    sin: Real,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    """`position_ids` has a position for each token, or else just the first token's."""
    refuse_if_given(is_packed_batching=is_packed_batching)
    require(scale == 1, f"scale to be 1, as {scale} is not supported")
    if x.rank == 3 and not (num_heads or rotary_embedding_dim) and isinstance(x.shape[2], int):
        num_heads = x.shape[2] // (2 * _pairs(cos))
    split = split_heads(x, num_heads)
    require_equal(
        2 * _pairs(cos), rotary_embedding_dim or split.shape[3], "cos_cache half as wide as rotary_embedding_dim"
    )
    if position_ids.rank < 2:
        first = values.element(position_ids)
        position_ids = build.tabulate(split.shape[2:3], DType.INT64, lambda at: first + at[0])
    y = _rotated(split, cos, sin, position_ids, interleaved)
    return merge_heads(y) if x.rank == 3 else y


@dataclass(frozen=True)
class _Cache:
    """Where each sample's new tokens go in the KV cache. A first prompt starts at 0; later ones end at seqlens_k."""

    last_keys: Tensor
    total: Size
    new: Size
    held: Size

    def last(self, sample: Size) -> Expr:
        return number(checked_from_front(self.last_keys.at([sample]), self.total))

    def start(self, sample: Size) -> Size:
        start = where(equal(self.new, self.total), 0, self.last(sample) + 1 - self.new)
        return checked_from_front(start, self.held + 1)

    def extended(self, past: Tensor | None, new: Tensor) -> Tensor:
        def entry(index: Shape) -> Expr:
            step = index[2] - self.start(index[0])
            is_old, is_new = less(step, 0), (number(step) >= 0) & less(step, self.new)
            old = where(is_old, past.at(index, is_old), 0) if past else 0
            return where(is_new, new.at(build.replaced(index, 2, step), is_new), old)

        return build.tabulate(build.replaced(new.shape, 2, maximum(self.total, self.held)), new.dtype, entry)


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
    refuse_if_given(query_seqlens=query_seqlens, sliding_window_cache=sliding_window_cache)
    require(bool(past_key) == bool(past_value), "past_key and past_value together")
    require(
        local_window_size == -1 or (causal == 1 and local_window_size > 0),
        "local_window_size to be -1, or positive with causal=1",
    )
    require_one_of("qk_output", qk_output, range(3))
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    q = rms_norm(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon) if q_norm_weight else q
    k = rms_norm(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon) if k_norm_weight else k
    cache = _cache_for(k, past_key, past_value, seqlens_k, total_sequence_length)
    if do_rotary:
        require(bool(cos and sin), "cos_cache and sin_cache, as do_rotary is set")
        assert cos and sin
        positions = _positions(cache, position_ids)
        q, k = (_rotated(x, cos, sin, positions, rotary_interleaved) for x in (q, k))
    present = cache.extended(past_key, k), cache.extended(past_value, v)

    # An attention sink is one more key, whose value is 0.
    has_sink = bool(head_sink) or smooth_softmax == 1
    k, v = (repeat_heads(_first_keys(x, cache.total, has_sink), num_heads) for x in present)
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
    for x, count in zip(inputs, counts, strict=True):
        require_shape(x, (*query.shape[:2], count * depth), "query, key and value of the same length and head size")
    return list(map(split_heads, inputs, counts))


def _cache_for(k: Tensor, past_key: Tensor | None, past_value: Tensor | None, last: Tensor, total: Tensor) -> _Cache:
    batch, heads, new, depth = k.shape
    require(not past_key or past_key.rank == 4, "past_key of rank 4")
    held = past_key.shape[2] if past_key else 0
    for past in filter(None, (past_key, past_value)):
        require_shape(past, (batch, heads, held, depth), "past_key and past_value with the batch and heads of key")
    require_equal(last.numel, batch, "seqlens_k with batch_size elements")
    length = values.size(total, "total_length")
    require_at_least("total_sequence_length", length, 0)
    require_at_most(new, length, "total_sequence_length to cover its new tokens")
    require_at_most(length, held + new, "total_sequence_length to fit in past_key and key")
    return _Cache(build.reshape(last, (batch,)), *map(refreshed, (length, new, held)))


def _positions(cache: _Cache, given: Tensor | None) -> Tensor:
    """Of the positions that are given for a first prompt, only the very first counts."""
    shape = cache.last_keys.shape[0], cache.new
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
