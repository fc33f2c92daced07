"""Operators that keep some of their input, and so have a size that only the device can work out."""

import math

from ...ir import build
from ...ir.dtypes import DType
from ...ir.indexing import unflatten
from ...ir.poly import Shape, Size, product
from ...ir.scalars import Expr, apply, const, equal, less, number, where
from ...ir.sizes import clamp, maximum, mod
from ...ir.tensors import KernelCall, Tensor, lookup
from ..broadcast import pointwise
from ..refusals import require_rank
from ..registry import op
from ..scope import require_shape, scope
from ..values import axis_in, element, size
from .indexing import gather
from .scatter import scatter
from .selection import running, true_places


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """With no axis, these operators run along the flattened tensor."""
    return (build.reshape(x, (x.numel,)), 0) if axis is None else (x, axis_in(axis, x.rank))


def _taken(x: Tensor, places: Tensor, axis: int = 0) -> Tensor:
    """The slices of `x` at a vector of places that are known to be in range."""

    def source(index: Shape) -> Shape:
        return build.replaced(index, axis, lookup(places.at([index[axis]]), x.shape[axis]))

    return build.view(x, build.replaced(x.shape, axis, *places.shape), source)


def _placed(values: Tensor, places: Tensor, length: Size, reduction: str = "none") -> Tensor:
    """A vector of zeros with each value at its place, which is known to be in range."""
    zeros = build.full((length,), 0, values.dtype)
    return scatter(zeros, values, lambda index: [lookup(places.at(index), length)], reduction)


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require_rank("condition", condition, 1)
    x, axis = _along(x, axis)
    return gather(x, true_places(condition), axis=axis)


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    """A stable sort brings equal slices together, each group led by its first occurrence."""
    x, axis = _along(x, axis)
    count, others = x.shape[axis], [other for other in range(x.rank) if other != axis]
    width = product(x.shape[other] for other in others)
    slices = build.reshape(build.transpose(x, [axis, *others]), (count, width))
    hooks = {"x": build.operand(slices, 1, count, width, rereads=True)}
    call = KernelCall("sort_rows", hooks, {"rows": count, "cols": width, "dtype": x.dtype.compute})
    order = call.result("order", (count,), DType.INT64)
    leads = _differs_from_previous(_taken(slices, order))
    numbers = running("sum", pointwise(lambda flag: flag.to(DType.INT64), leads), 0)
    groups = _placed(pointwise(lambda seen: seen - 1, numbers), order, count)
    if sorted:
        firsts = _taken(order, true_places(leads))
    else:
        firsts = true_places(_placed(leads, order, count))
        ranks = build.tabulate(firsts.shape, DType.INT64, lambda index: number(index[0]))
        groups = _taken(_placed(ranks, _taken(groups, firsts), firsts.numel), groups)
    counts = _placed(build.full((count,), 1, DType.INT64), groups, firsts.numel, "add")
    return [_taken(x, firsts, axis), firsts, groups, counts]


def _differs_from_previous(rows: Tensor) -> Tensor:
    """True for the first row too. NaNs are all one value here."""

    def differs(index: Shape, col: Shape) -> Expr:
        own, previous = rows.at((*index, *col)), rows.at((maximum(index[0] - 1, 0), *col))
        same = own.equal(previous)
        return ~(same | (own.is_nan() & previous.is_nan()) if own.dtype.is_float else same)

    changed = build.combine("max", rows.shape[:1], rows.shape[1:], differs)
    return build.tabulate(changed.shape, DType.BOOL, lambda index: changed.at(index) | equal(index[0], 0))


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_boxes: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    require_rank("scores", scores, 3)
    images, classes, length = scores.shape
    require_shape(boxes, (images, length, 4), "boxes with the batch size and box count of scores")
    rows, limit = images * classes, clamp(size(max_boxes or 0, "max_boxes"), 0, length)
    if score_threshold:
        floor = element(score_threshold)
        scores = pointwise(lambda score: where(score > floor, score, math.nan), scores)
    overlap = element(iou_threshold) if iou_threshold else const(0, DType.FLOAT32)
    hooks = {
        "boxes": build.operand(_ordered_corners(boxes, center_point_box), images, length, 4, rereads=True),
        "scores": build.operand(scores, 1, rows, length),
        "threshold": build.operand(build.full((), overlap, DType.FLOAT32), 1, 1, 1),
    }
    call = KernelCall("nms", hooks, {"rows": rows, "classes": classes, "length": length, "limit": limit})
    kept, counts = call.result("kept", (rows, limit), DType.INT32), call.result("counts", (rows,), DType.INT32)
    scope().claim([kept, counts])
    places = true_places(build.tabulate(kept.shape, None, lambda at: counts.at(at[:1]) > at[1]))

    def selected(index: Shape) -> Expr:
        row, slot = unflatten(lookup(places.at(index[:1]), kept.numel), kept.shape)
        parts = [*unflatten(row, (images, classes)), kept.at((row, slot)).to(DType.INT64)]
        return build.choose(index[1], parts, DType.INT64)

    return build.tabulate((*places.shape, 3), DType.INT64, selected)


def _ordered_corners(boxes: Tensor, centred: int) -> Tensor:
    """Each box as its two low coordinates and then its two high ones."""

    def corner(index: Shape) -> Expr:
        *box, part = index
        first, second = boxes.at((*box, mod(part, 2))), boxes.at((*box, mod(part, 2) + 2))
        if centred:
            return where(less(part, 2), first - second * 0.5, first + second * 0.5)
        return where(less(part, 2), apply("minimum", first, second), apply("maximum", first, second))

    return build.tabulate(boxes.shape, boxes.dtype, corner)
