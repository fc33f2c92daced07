"""Pools: each element of the result combines a region of one channel."""

from collections.abc import Callable, Sequence

from ...ir.build import combine, full, identity_of, reduce, replaced, reshape, tabulate
from ...ir.dtypes import DType
from ...ir.indexing import flatten, unflatten
from ...ir.poly import Shape, Size, product
from ...ir.scalars import Expr, apply, number, where
from ...ir.sizes import ceildiv, maximum, minimum
from ...ir.tensors import Tensor, lookup
from ..broadcast import pointwise
from ..refusals import require_at_least, require_rank
from ..registry import op
from ..scope import require, require_equal, require_shape
from .channels import spatial_axes
from .creation import extents
from .indexing import checked, require_indexable
from .reduction import mean, sum_
from .scatter import scatter
from .windows import Sliding, Taps, Window, over_windows


def pooled(kind: str, x: Tensor, windows: Sequence[Window], of: Callable[[Expr], Expr] = lambda value: value) -> Tensor:
    """Combine `of` the elements under windows on the last axes of `x`. The result has the compute type."""
    leading = x.rank - len(windows)
    return over_windows(kind, x.shape[:leading], windows, lambda index, taps: of(taps.read(x, *index[:leading])))


def _stored_like(x: Tensor, result: Tensor) -> Tensor:
    return result if result.dtype is x.dtype else pointwise(lambda value: value, result, dtype=x.dtype)


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
    outputs: int,
) -> tuple[Tensor, Tensor | None]:
    windows = Sliding(strides, dilations, pads, auto_pad).windows(x.shape[2:], kernel_shape, ceil_mode=ceil_mode)
    places = _argmax_indices(x, windows, storage_order) if outputs > 1 else None
    return _stored_like(x, pooled("max", x, windows)), places


def _argmax_indices(x: Tensor, windows: Sequence[Window], column_major: int) -> Tensor:
    """Where each window first holds its maximum, as an index into all of `x`."""
    spatial = x.shape[2:]
    area = product(spatial)
    # Not the operator's own result, which may be stored in 16 bits and then equal nothing in its window.
    maxima = pooled("max", x, windows)

    def place_if_max(index: Shape, taps: Taps) -> Expr:
        value = taps.read(x, *index[:2])
        found = value.equal(maxima.at(index))
        return where(found | value.is_nan() if x.dtype.is_float else found, flatten(taps.source, spatial), area)

    first = over_windows("min", x.shape[:2], windows, place_if_max)

    def in_input(index: Shape) -> Expr:
        place = first.at(index).clip(0, area - 1)
        if column_major:
            place = number(flatten(unflatten(lookup(place, area), spatial)[::-1], spatial[::-1]))
        return place + flatten(index[:2], x.shape[:2]) * area

    return tabulate(maxima.shape, DType.INT64, in_input)


@op("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Tensor:
    """The indices count through the output, which has the shape that MaxPool took them from."""
    require_shape(indices, x.shape, "I with the shape of X")
    if output_shape:
        shape = tuple(extents(output_shape, "output_shape"))
        require(len(shape) == x.rank, f"output_shape with {x.rank} elements, not {len(shape)}")
    else:
        windows = Sliding(strides, pads=pads).transposed(x.shape[2:], kernel_shape)
        shape = (*x.shape[:2], *(window.count for window in windows))
    zeros = full([product(shape)], 0, x.dtype)
    require_indexable(indices, zeros.numel)
    return reshape(scatter(zeros, x, lambda index: [checked(indices.at(index), zeros.numel)]), shape)


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    windows = Sliding(strides, dilations, pads, auto_pad).windows(x.shape[2:], kernel_shape, ceil_mode=ceil_mode)
    total = pooled("sum", x, windows)

    def counted(window: Window, place: Size) -> Size:
        """What overhangs the padding in ceil mode never counts."""
        low, high = (-window.before, window.length + window.after) if count_include_pad else (0, window.length)
        first, last = (ceildiv(edge - window.tap(place, 0).source, window.dilation) for edge in (low, high))
        return maximum(minimum(last, window.kernel) - maximum(first, 0), 1)

    return tabulate(total.shape, x.dtype, lambda index: total.at(index) / product([*map(counted, windows, index[2:])]))


def _power(value: Expr, p: int) -> Expr:
    require_at_least("p", p, 1)
    return abs(value) if p == 1 else value * value if p == 2 else apply("pow", abs(value), p)


def _root(total: Expr, p: int) -> Expr:
    return total if p == 1 else apply("sqrt", total) if p == 2 else apply("pow", total, 1 / p)


def lp_norm(x: Tensor, axes: Sequence[int], p: int) -> Tensor:
    powers = pointwise(lambda value: _power(value, p), x, dtype=x.dtype.compute)
    return pointwise(lambda total: _root(total, p), sum_(powers, axes))


@op("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    p: int = 2,
) -> Tensor:
    windows = Sliding(strides, dilations, pads, auto_pad).windows(x.shape[2:], kernel_shape, ceil_mode=ceil_mode)
    return pointwise(lambda total: _root(total, p), pooled("sum", x, windows, lambda v: _power(v, p)), dtype=x.dtype)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return _stored_like(x, reduce("max", x, spatial_axes(x)))


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return _stored_like(x, mean(x, spatial_axes(x)))


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _stored_like(x, lp_norm(x, spatial_axes(x), p))


@op("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    """The data decides how long a bin is, so each reduces a whole axis under a mask: rows first, then columns."""
    require_rank("X", x, 4)
    require_rank("rois", rois, 2)
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, "pooled_shape to be two positive sizes")
    require_equal(rois.shape[1], 5, "rois of shape [num_rois, 5]")
    require_indexable(rois, x.shape[0])
    lowest = identity_of("max", x.dtype)

    def edges(index: Shape, axis: int) -> tuple[Expr, Expr]:
        """The range of the input's `axis` that the bin at `index` covers. A region lists x before y."""
        first, last = (_rounded(rois.at((index[0], column - axis)) * spatial_scale) for column in (4, 6))
        size, place = apply("maximum", last - first + 1, 1) / pooled_shape[axis - 2], number(index[axis], first.dtype)
        low, high = first + apply("floor", place * size), first + apply("ceil", (place + 1) * size)
        return low.clip(0, x.shape[axis]), high.clip(0, x.shape[axis])

    def along(axis: int, source: Tensor, image: Callable[[Size], Size]) -> Tensor:
        def term(index: Shape, step: Shape) -> Expr:
            low, high = edges(index, axis)
            inside = (low <= step[0]) & (high > step[0])
            return where(inside, source.at((image(index[0]), *replaced(index, axis, *step)[1:]), inside), lowest)

        shape = (rois.shape[0], *replaced(source.shape, axis, pooled_shape[axis - 2])[1:])
        return combine("max", shape, [x.shape[axis]], term)

    rows = along(2, x, lambda roi: checked(rois.at((roi, 0)).to(DType.INT64), x.shape[0]))
    maxima = along(3, rows, lambda roi: roi)

    def zero_if_empty(index: Shape) -> Expr:
        (top, bottom), (left, right) = edges(index, 2), edges(index, 3)
        return where((top < bottom) & (left < right), maxima.at(index), 0)

    return tabulate(maxima.shape, x.dtype, zero_if_empty)


def _rounded(value: Expr) -> Expr:
    """To the nearest whole number, with halves away from zero."""
    return where(value < 0, apply("ceil", value - 0.5), apply("floor", value + 0.5))
