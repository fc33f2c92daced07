"""onnxruntime's norms, which take in the sum that comes before them."""

import operator

from ....ir.build import combine, full, tabulate
from ....ir.dtypes import DType
from ....ir.poly import Shape
from ....ir.scalars import Expr
from ....ir.tensors import Tensor
from ...broadcast import broadcast_to, pointwise
from ...refusals import require_one_of, require_rank
from ...registry import op
from ...scope import require, require_at_most, require_shape
from ...type_constraints import MICROSOFT, Bytes, Float32, Int32, OtherReal, Real
from ...values import axis_in
from ..conversion import converted
from ..indexing import checked_from_front, require_indexable
from ..normalization import inverse_rms, layer_norm, rescaled
from .fused import plus_bias
from .qlinear import dequantized


@op("SimplifiedLayerNormalization")
def simplified_layer_norm(
    x: Real, scale: OtherReal, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    factor = inverse_rms(x, range(axis_in(axis, x.rank), x.rank), epsilon)
    return rescaled(x, factor, scale), converted(factor, DType.from_onnx(stash_type))


def _require_hidden_size(x: Tensor, *vectors: Tensor | None) -> None:
    for vector in filter(None, vectors):
        require_shape(vector, x.shape[-1:], "gamma and beta of shape [hidden_size]")


def _skip_sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    require_rank("its input", x, 2, 3)
    return plus_bias(pointwise(operator.add, x, broadcast_to(skip, x.shape)), bias)


@op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Real, skip: Real, gamma: Real, beta: Real | None = None, bias: Real | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _skip_sum(x, skip, bias)
    _require_hidden_size(total, gamma, beta)
    return *layer_norm(total, gamma, beta, epsilon=epsilon), total


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_norm(
    x: Real, skip: Real, gamma: Real, bias: Real | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    """Nothing is subtracted, so the mean that it reports is 0."""
    total = _skip_sum(x, skip, bias)
    _require_hidden_size(total, gamma)
    y, factor = simplified_layer_norm(total, gamma, epsilon=epsilon)
    return y, full(factor.shape, 0, DType.FLOAT32), factor, total


@op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    ids: Int32,
    segment_ids: Int32 | None,
    words: Real,
    positions: Real,
    segments: Real | None,
    gamma: Real,
    beta: Real,
    mask: Int32 | None = None,
    position_ids: Int32 | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """`mask_index_type` only tells shape inference whether the node lists its second output."""
    require(ids.rank == words.rank == positions.rank == 2, "input_ids and embeddings of rank 2")
    require(bool(segment_ids) == bool(segments), "segment_ids and segment_embedding together")
    require_one_of("mask_index_type", mask_index_type, (0, 1))
    for given in filter(None, (segment_ids, mask)):
        require_shape(given, ids.shape, "segment_ids and mask with the shape of input_ids")
    (batch, length), width = ids.shape, words.shape[1]
    if not position_ids:
        require_at_most(length, positions.shape[0], "input_ids no longer than position_embedding")
    tables = [(words, ids), (positions, position_ids and broadcast_to(position_ids, ids.shape))]
    tables += [(segments, segment_ids)] if segments else []
    for table, rows in tables:
        require_shape(table, (*table.shape[:1], width), "embeddings of the same hidden size")
        require_indexable(rows or ids, table.shape[0])

    def embedded(index: Shape) -> Expr:
        first, *others = (
            table.at((checked_from_front(rows.at(index[:2]), table.shape[0]) if rows else index[1], index[2]))
            for table, rows in tables
        )
        return sum(others, first)

    total = tabulate((batch, length, width), words.dtype, embedded)
    _require_hidden_size(total, gamma, beta)
    lengths = _count_ones(mask) if mask else full((batch,), 0, DType.INT32)
    return layer_norm(total, gamma, beta, epsilon=epsilon)[0], lengths, total


@op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_norm(
    ids: Int32,
    segment_ids: Int32 | None,
    words: Bytes,
    positions: Bytes,
    segments: Bytes | None,
    gamma: Bytes,
    beta: Bytes,
    mask: Int32 | None,
    word_scale: Float32,
    position_scale: Float32,
    segment_scale: Float32 | None,
    gamma_scale: Float32,
    beta_scale: Float32,
    word_zero: Bytes,
    position_zero: Bytes,
    segment_zero: Bytes | None,
    gamma_zero: Bytes,
    beta_zero: Bytes,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    require(bool(segments) == bool(segment_scale), "segment_embedding and segment_embedding_scale together")
    return embed_layer_norm(
        *(ids, segment_ids, dequantized(words, word_scale, word_zero)),
        dequantized(positions, position_scale, position_zero),
        dequantized(segments, segment_scale, segment_zero) if segments and segment_scale else None,
        *(dequantized(gamma, gamma_scale, gamma_zero), dequantized(beta, beta_scale, beta_zero), mask),
        epsilon=epsilon,
    )[:2]


def _count_ones(mask: Tensor) -> Tensor:
    return combine("sum", mask.shape[:1], mask.shape[1:], lambda row, at: mask.at((*row, *at)).equal(1).to(DType.INT32))
