"""onnxruntime's attention over equal numbers of heads. As with ONNX's, a rewrite makes it flash attention."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ....ir import build
from ....ir.dtypes import DType
from ....ir.poly import Shape, Size
from ....ir.scalars import Expr, equal, less, number, where
from ....ir.sizes import floordiv
from ....ir.tensors import Tensor
from ...broadcast import broadcast_to, pointwise
from ...refusals import require_rank
from ...registry import op
from ...scope import require, require_equal, require_shape
from ...type_constraints import MICROSOFT, Bytes, Int32, Real, WeightBytes
from ..attention import merge_heads, scale_for, split_heads
from ..conversion import converted
from ..linear import matmul, times_transposed
from ..normalization import softmax
from ..slicing import concat
from .fused import plus_bias
from .products import matmul_integer_to_float

# onnxruntime hides the future with this and not with -inf, which shows in a row that is all padding.
_LOWEST = float(np.finfo(np.float32).min)


def refuse_if_given(**forms: Tensor | int | None) -> None:
    """The inputs and attributes that have no implementation here, by the names that onnxruntime gives them."""
    for name, given in forms.items():
        require(not given, f"no {name}, which is not supported")


def pieces_of(x: Tensor, widths: Sequence[Size]) -> list[Tensor]:
    """`x` cut along its last axis."""

    def piece(start: Size, width: Size) -> Tensor:
        return build.view(x, (*x.shape[:-1], width), lambda at: (*at[:-1], start + at[-1]))

    *starts, end = accumulate(widths, initial=0)
    require_equal(x.shape[-1], end, "a last axis as long as those of Q, K and V together")
    return list(map(piece, starts, widths))


def scaled_scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    """In float32, which has room for any mask."""
    factor = scale_for(q.shape[3], scale or None, q.dtype)
    return pointwise(lambda score: score * factor, times_transposed(q, k), dtype=q.dtype.compute)


def _is_kept(mask: Tensor, index: Shape, shape: Shape) -> Expr:
    """A mask of rank 1 holds where each sample's keys end, and may go on with where they start.

    Or it goes on with where each sample lies in the whole batch, which its shape already says.
    """
    (sample, _, query, key), (batch, _, queries, keys) = index, shape
    if mask.rank == 1:
        (length,), longest = mask.shape, 3 * batch + 2
        sides = equal(length, batch) | equal(length, 2 * batch) | equal(length, longest)
        require(sides, "a mask of rank 1 to have batch_size, 2 * batch_size or 3 * batch_size + 2 elements")
        has_start, place = less(batch, length) & less(length, longest), number(key, DType.INT32)
        return (place < mask.at([sample])) & (place >= where(has_start, mask.at([batch + sample], has_start), 0))
    require(mask.rank in (2, 3), f"its mask to have rank 1, 2 or 3, not {mask.rank}")
    require_shape(mask, (batch, *[queries] * (mask.rank - 2), keys), "a mask that matches the batch size and the keys")
    return mask.at((sample, *[query] * (mask.rank - 2), key)) > 0


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    unidirectional: int,
    scale: float,
    mask_filter_value: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The result with its heads merged, all the keys, all the values, and the logits. `past` is empty or a pair."""
    batch, heads, queries, depth = q.shape
    require_shape(k, (batch, heads, k.shape[2], depth), "key with the batch size and head size of query")
    require_shape(v, (*k.shape[:3], v.shape[3]), "value with the batch size and length of key")
    has_more_keys = less(queries, k.shape[2])
    earlier: Size = 0
    if past:
        require_shape(
            past[0], (batch, heads, *past[0].shape[2:3], depth), "past keys with the batch size and heads of query"
        )
        require_shape(past[1], (*past[0].shape[:3], v.shape[3]), "past values with the length of the past keys")
        k, v, earlier = concat(past[0], k, axis=2), concat(past[1], v, axis=2), past[0].shape[2]
    scores = scaled_scores(q, k, scale)
    bias = bias and broadcast_to(bias, scores.shape)

    def logit(index: Shape) -> Expr:
        zero = number(0, scores.dtype)
        shift = where(_is_kept(mask, index, scores.shape), zero, mask_filter_value) if mask else None
        if unidirectional:
            # The last query sees every key, even if there are more keys than queries.
            is_seen = less(index[3], earlier + index[2] + 1) | (has_more_keys & equal(index[2], queries - 1))
            shift = where(is_seen, zero if shift is None else shift, _LOWEST)
        if bias:
            shift = bias.at(index) if shift is None else bias.at(index) + shift
        return scores.at(index) if shift is None else scores.at(index) + shift

    logits = build.tabulate(scores.shape, scores.dtype, logit)
    return merge_heads(matmul(converted(softmax(logits), v.dtype), v)), k, v, converted(logits, q.dtype)


def _planes(x: Tensor, axis: int, count: int, purpose: str) -> list[Tensor]:
    """The tensors that are stacked along an axis of a tensor of rank 5."""
    require(x.rank == 5, purpose)
    require_equal(x.shape[axis], count, purpose)

    def plane(which: int) -> Tensor:
        return build.view(x, build.replaced(x.shape, axis), lambda at: (*at[:axis], which, *at[axis:]))

    return list(map(plane, range(count)))


def projections(projected: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """Q, K and V, which lie side by side."""
    require(len(widths) == 0 or (len(widths) == 3 and min(widths) > 0), "three positive qkv_hidden_sizes")
    return pieces_of(projected, widths or [floordiv(projected.shape[2], 3)] * 3)


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    heads: int,
    widths: Sequence[int],
    unidirectional: int,
    scale: float,
    mask_filter_value: float,
    outputs: int,
) -> list[Tensor]:
    q, k, v = (split_heads(x, heads) for x in projections(projected, widths))
    if mask and mask.shape[1:] == (1,):
        # Whatever it holds, it would shift all of a row's logits alike. onnxruntime ignores it too.
        broadcast_to(mask, (q.shape[0], 1))  # Only to check its shape.
        mask = None
    cached = _planes(past, 0, 2, "past of shape [2, batch, heads, length, head size]") if past else ()
    y, k, v, _ = attend(
        q, k, v, cached, mask, bias, unidirectional=unidirectional, scale=scale, mask_filter_value=mask_filter_value
    )
    return [y] if outputs == 1 else [y, concat(*(build.reshape(x, (1, *x.shape)) for x in (k, v)), axis=0)]


@op("Attention", domain=MICROSOFT)
def attention(
    x: Real,
    weights: Real,
    bias: Real | None = None,
    mask_index: Int32 | None = None,
    past: Real | None = None,
    attention_bias: Real | None = None,
    past_sequence_length: Int32 | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
) -> list[Tensor]:
    refuse_if_given(do_rotary=do_rotary, rotary_embedding_dim=rotary_embedding_dim)
    refuse_if_given(past_present_share_buffer=past_present_share_buffer, past_sequence_length=past_sequence_length)
    require_rank("its input", x, 3)
    require_rank("its weights", weights, 2)
    return _self_attention(
        *(plus_bias(matmul(x, weights), bias), mask_index, past, attention_bias, num_heads, qkv_hidden_sizes),
        *(unidirectional, scale, mask_filter_value, outputs),
    )


@op("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Bytes,
    weights: WeightBytes,
    bias: Real,
    x_scale: Real,
    weight_scale: Real,
    mask_index: Int32 | None = None,
    x_zero: Bytes | None = None,
    weight_zero: WeightBytes | None = None,
    past: Real | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
) -> list[Tensor]:
    """Only its projection is quantized."""
    refuse_if_given(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_rank("its input", x, 3)
    require_rank("its weights", weights, 2)
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(
        projected, mask_index, past, None, num_heads, (), unidirectional, scale, mask_filter_value, outputs
    )


def separated(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int) -> list[Tensor]:
    """Q, K and V, from whichever of them are packed as [batch, length, heads, 2 or 3, head size]."""
    if key and value:
        require(query.rank == 3 and key.rank == value.rank, "query of rank 3, and key and value of the same rank")
        return [query, key, value]
    require(not value and (not key or query.rank == 3), "key and value together, or else a packed query or key")
    purpose = "a packed input of shape [batch, length, heads, 2 or 3, head size]"
    planes = _planes(key or query, 3, 2 if key else 3, purpose)
    batch, length, own_heads, depth = planes[0].shape
    require_equal(own_heads, heads, purpose)
    return [query] * bool(key) + [build.reshape(plane, (batch, length, heads * depth)) for plane in planes]


@op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Real,
    key: Real | None = None,
    value: Real | None = None,
    bias: Real | None = None,
    key_padding_mask: Int32 | None = None,
    attention_bias: Real | None = None,
    past_key: Real | None = None,
    past_value: Real | None = None,
    past_sequence_length: Int32 | None = None,
    cache_indirection: Int32 | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    refuse_if_given(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    require(bool(past_key) == bool(past_value), "past_key and past_value together")
    inputs = separated(query, key, value, num_heads)
    if bias:
        require_rank("bias", bias, 1)
        biases = pieces_of(bias, [x.shape[1] * x.shape[3] if x.rank == 4 else x.shape[-1] for x in inputs])
        # Keys and values that come with their heads split are an earlier call's, which added their bias.
        inputs = [x if x.rank == 4 else plus_bias(x, own) for x, own in zip(inputs, biases, strict=True)]
    q, k, v = (split_heads(x, num_heads) for x in inputs)
    return attend(
        *(q, k, v, (past_key, past_value) if past_key and past_value else (), key_padding_mask, attention_bias),
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=mask_filter_value,
    )
