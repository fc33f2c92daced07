"""onnxruntime's rotary positions."""

from collections.abc import Sequence

from ....ir import build
from ....ir.dtypes import DType
from ....ir.indexing import flatten, unflatten
from ....ir.poly import Shape, Size
from ....ir.scalars import Expr, equal, less, where
from ....ir.sizes import mod
from ....ir.tensors import Tensor
from ... import values
from ...broadcast import broadcast_to
from ...refusals import require_one_of, require_rank
from ...registry import op
from ...scope import require, require_equal, require_shape, scope
from ...type_constraints import MICROSOFT, Int64, Real
from .. import attention
from ..attention import merge_heads, split_heads
from ..indexing import checked_from_front, require_indexable
from .attention import refuse_if_given


def _pairs(cos: Tensor) -> int:
    require_rank("cos_cache", cos, 2)
    require(isinstance(cos.shape[1], int) and cos.shape[1] > 0, "cos_cache with a last axis of a fixed size above 0")
    assert isinstance(cos.shape[1], int)
    return cos.shape[1]


def rotated(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: int) -> Tensor:
    """`x` has its heads split. The caches' width says how many of its channels turn."""
    width = 2 * _pairs(cos)
    require_shape(sin, cos.shape, "sin_cache with the shape of cos_cache")
    cos, sin = (scope().once(_rows_at, table, positions, x.shape[0], x.shape[2]) for table in (cos, sin))
    return attention.rotary_embedding(x, cos, sin, interleaved=interleaved, rotary_embedding_dim=width)


def _rows_at(table: Tensor, positions: Tensor, batch: Size, length: Size) -> Tensor:
    """The table's row for each token. All layers share this lookup, so none of them has an index to check."""
    require_indexable(positions, table.shape[0])
    spread = broadcast_to(positions, (batch, length))

    def element(index: Shape) -> Expr:
        return table.at((checked_from_front(spread.at(index[:2]), table.shape[0]), index[2]))

    rows = build.tabulate((batch, length, table.shape[1]), table.dtype, element)
    rows.name = table.name.removesuffix("_cache")
    return rows


def _narrowed(cache: Tensor, width: int) -> Tensor:
    """onnxruntime takes each row to be `width` long, whatever the cache's shape says."""
    shape = cache.shape[0], width
    narrow = build.view(cache, shape, lambda index: unflatten(flatten(index, shape), cache.shape))
    narrow.name = cache.name
    return narrow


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
    if 0 < rotary_embedding_dim < 2 * _pairs(cos):
        require_equal(2 * _pairs(cos), split.shape[3], "cos_cache half as wide as a head, or as rotary_embedding_dim")
        require_shape(sin, cos.shape, "sin_cache with the shape of cos_cache")
        cos, sin = (scope().once(_narrowed, cache, (rotary_embedding_dim + 1) // 2) for cache in (cos, sin))
    require_equal(
        2 * _pairs(cos), rotary_embedding_dim or split.shape[3], "cos_cache half as wide as rotary_embedding_dim"
    )
    if position_ids.rank < 2:
        first = values.element(position_ids)
        position_ids = build.tabulate(split.shape[2:3], DType.INT64, lambda at: first + at[0])
    y = rotated(split, cos, sin, position_ids, interleaved)
    return merge_heads(y) if x.rank == 3 else y


@op("MRotaryEmbedding", domain=MICROSOFT)
def multimodal_rotary_embedding(
    x: Real,
    position_ids: Int64,
    cos: Real,
    sin: Real,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    """A token has a position in time, in height and in width, and each pair of channels turns by one of the three."""
    refuse_if_given(is_packed_batching=is_packed_batching)
    require_one_of("mrope_layout", mrope_layout, (0, 1))
    pairs = _pairs(cos)
    is_partition = len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == pairs
    require(is_partition, f"mrope_section to be three counts that add up to {pairs}, the width of cos_cache")
    batch, _, length, _ = split_heads(x, num_heads).shape
    require_shape(position_ids, (3, batch, length), "position_ids of shape [3, batch_size, sequence_length]")
    require_shape(sin, cos.shape, "sin_cache with the shape of cos_cache")
    require_indexable(position_ids, cos.shape[0])
    times, heights, widths = mrope_section

    def position(sample: Size, step: Size, pair: Size) -> Expr:
        time, height, width = (position_ids.at((axis, sample, step)) for axis in range(3))
        if mrope_layout == 0:
            return where(less(pair, times), time, where(less(pair, times + heights), height, width))
        is_height = equal(mod(pair, 3), 1) & less(pair, 3 * heights)
        return where(is_height, height, where(equal(mod(pair, 3), 2) & less(pair, 3 * widths), width, time))

    def gathered(cache: Tensor) -> Tensor:
        def entry(index: Shape) -> Expr:
            return cache.at((checked_from_front(position(*index), cache.shape[0]), index[2])) * scale

        return build.tabulate((batch, length, pairs), cache.dtype, entry)

    return attention.rotary_embedding(
        *(x, gathered(cos), gathered(sin)),
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )
