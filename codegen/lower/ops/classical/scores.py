"""From a model's raw scores, of shape [rows, classes], to its outputs: the post_transform, and the winner's label."""

import math
from collections.abc import Sequence

from ....ir import build
from ....ir.dtypes import DType
from ....ir.scalars import Expr, apply, where
from ....ir.tensors import Tensor, lookup
from ...broadcast import pointwise
from ...refusals import require_one_of
from ...scope import require
from ..normalization import softmax
from ..reduction import arg_extreme
from .tables import table

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order that TreeEnsemble numbers them."""
ZERO = 1e-7
"""SOFTMAX_ZERO leaves out a score that is no larger than this."""
WINITZKI = 0.147
"""The constant of the approximation in `_probit`."""


def transformed(scores: Tensor, post_transform: str, *, spares_lone_column: bool = True) -> Tensor:
    """onnxruntime leaves a lone column as it is, except for PROBIT, and exporters have been tested against that."""
    require_one_of("post_transform", post_transform, TRANSFORMS)
    if post_transform == "PROBIT":
        return pointwise(_probit, scores)
    if post_transform == "NONE" or (spares_lone_column and scores.shape[1] == 1):
        return scores
    if post_transform == "LOGISTIC":
        return pointwise(lambda score: apply("sigmoid", score), scores)
    return softmax(scores, axis=1) if post_transform == "SOFTMAX" else _softmax_zero(scores)


def both_classes(score: Tensor, post_transform: str, *, is_probability: bool) -> Tensor:
    """Two columns from the one score of a binary classifier, which is the second class's. No softmax applies to it."""
    is_margin = post_transform == "LOGISTIC" or not is_probability
    pair = side_by_side(pointwise(lambda own: -own if is_margin else 1 - own, score), score)
    return pair if post_transform in ("SOFTMAX", "SOFTMAX_ZERO") else transformed(pair, post_transform)


def side_by_side(*columns: Tensor) -> Tensor:
    dtype, shape = columns[0].dtype, (columns[0].shape[0], len(columns))
    return build.tabulate(shape, dtype, lambda at: build.choose(at[1], [c.at((at[0], 0)) for c in columns], dtype))


def column(scores: Tensor, place: int) -> Tensor:
    return build.view(scores, (scores.shape[0], 1), lambda index: (index[0], place))


def _softmax_zero(scores: Tensor) -> Tensor:
    top = build.reduce("max_ignoring_nan", scores, [1])
    shares = pointwise(lambda score, by: where(abs(score) <= ZERO, 0, apply("exp", score - by)), scores, top)
    return pointwise(lambda share, total: share / total, shares, build.reduce("sum", shares, [1]))


def _probit(probability: Expr) -> Expr:
    """By Winitzki's approximation of the inverse error function, which is onnxruntime's too."""
    centred = 2 * probability - 1
    log = apply("log", (1 - centred) * (1 + centred))
    half, rest = 2 / (math.pi * WINITZKI) + 0.5 * log, -log / WINITZKI
    root = apply("sqrt", half * half + rest)
    # Near a probability of 1/2, `root - half` would cancel.
    magnitude = apply("sqrt", 2 * where(half > 0, rest / (root + half), root - half))
    return where(centred < 0, -magnitude, magnitude)


def class_labels(integers: Sequence[int], strings: Sequence[int], name: str) -> Sequence[int]:
    """The strings come as their codes; see `lower/strings.py`."""
    require(bool(integers) != bool(strings), f"either {name} or classlabels_strings")
    return integers or strings


def winners(scores: Tensor) -> Tensor:
    """The place of each row's first largest score, as a column."""
    return arg_extreme("max", scores, axis=1)


def labelled(places: Tensor, labels: Sequence[int]) -> Tensor:
    """The label at each place in a column. A bool stands for the first class or the second."""
    known = table(labels, DType.INT64)
    return build.view(known, places.shape[:1], lambda at: [lookup(places.at((*at, 0)).to(DType.INT64), len(labels))])
