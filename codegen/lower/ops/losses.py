"""Losses over classes: a checked load for each sample, then a sum."""

import operator

from ...ir.build import reduce, replaced, reshape, tabulate
from ...ir.dtypes import DType
from ...ir.poly import Shape, Size
from ...ir.scalars import TRUE, Expr, const, equal, less, where
from ...ir.tensors import Tensor
from ..broadcast import pointwise
from ..refusals import require_one_of
from ..registry import op
from ..scope import require, require_equal, require_shape
from .indexing import checked
from .normalization import log_softmax


@op("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Tensor:
    require_one_of("reduction", reduction, ("none", "sum", "mean"))
    require(x.rank == target.rank + 1 >= 2, "scores of shape [N, C, ...] and targets of shape [N, ...]")
    classes, samples = x.shape[1], replaced(x.shape, 1)
    shape = [require_equal(*pair, "a target for each sample") for pair in zip(samples, target.shape, strict=True)]
    require(less(0, classes) | equal(target.numel, 0), "at least one class")
    if weight:
        require_shape(weight, (classes,), "a weight for each class")

    def sample(index: Shape) -> tuple[Expr, Size, Expr]:
        """Whether it counts, its class, and its weight."""
        label = target.at(index)
        counts = TRUE if ignore_index is None else ~label.to(DType.INT64).equal(ignore_index)
        place = checked(where(counts, label, 0), classes)
        return counts, place, weight.at([place]) if weight else const(1, x.dtype)

    def loss(index: Shape) -> Expr:
        counts, place, share = sample(index)
        return where(counts, -x.at((index[0], place, *index[1:])) * share, 0)

    def importance(index: Shape) -> Expr:
        counts, _, share = sample(index)
        return where(counts, share, 0)

    if reduction == "none":
        return tabulate(shape, x.dtype, loss)
    total = _total(tabulate(shape, None, loss))
    if reduction == "sum":
        return pointwise(lambda value: value, total, dtype=x.dtype)
    if weight is None and ignore_index is None:
        return pointwise(lambda value: value / target.numel, total, dtype=x.dtype)
    return pointwise(operator.truediv, total, _total(tabulate(shape, None, importance)), dtype=x.dtype)


def _total(terms: Tensor) -> Tensor:
    return reshape(reduce("sum", terms, range(terms.rank)), ())


@op("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> tuple[Tensor, Tensor]:
    scores = log_softmax(x, axis=1)
    return negative_log_likelihood(scores, target, weight, ignore_index=ignore_index, reduction=reduction), scores
