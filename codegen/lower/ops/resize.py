"""Resize and Upsample. Each axis is resampled on its own, and fusion joins them."""

from collections.abc import Sequence

from ...errors import CompileError
from ...ir.build import combine, replaced, tabulate, view
from ...ir.dtypes import DType
from ...ir.poly import Shape, Size
from ...ir.scalars import FALSE, Expr, all_of, apply, const, equal, less, number, where
from ...ir.sizes import ceildiv, floordiv, maximum
from ...ir.tensors import Tensor
from ..broadcast import pointwise
from ..filters import LINEAR, Filter, blending_type, cubic, sum_of
from ..refusals import require_one_of
from ..registry import op
from ..resampling import CROPPING, REAL, Axis, Change, by_scales, by_sizes
from ..scope import require
from ..values import axes_in, elements
from .creation import extents

# How opsets before 11 choose the nearest element: down where the axis grows, and up where it shrinks.
_EARLY_ROUNDING = "by_direction"
# Under these, a whole scale repeats each element.
_REPEATING = {
    ("asymmetric", "floor"),
    ("asymmetric", _EARLY_ROUNDING),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}


@op("Upsample")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    factors = elements(scales) if isinstance(scales, Tensor) else [const(scale, DType.FLOAT32) for scale in scales]
    axes = _changed_axes(x, range(x.rank), by_scales(x.shape, factors), "asymmetric")
    require_one_of("mode", mode, ("nearest", "linear"))
    return _nearest(x, axes, _EARLY_ROUNDING) if mode == "nearest" else _interpolated(x, axes, LINEAR)


@op("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Sequence[int] | None = None,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    opset: int,
) -> Tensor:
    if opset < 11 and roi:
        return upsample(x, scales=roi, mode=mode)
    chosen, transform = axes_in(axes or range(x.rank), x.rank), coordinate_transformation_mode
    before = [x.shape[axis] for axis in chosen]
    if sizes and sizes.numel != 0:
        changes = by_sizes(before, extents(sizes, "sizes"), keep_aspect_ratio_policy)
    else:
        changes = by_scales(before, elements(scales) if scales else [])
    changed = _changed_axes(x, chosen, changes, transform, roi if transform == CROPPING else None)
    if mode == "nearest":
        result = _nearest(x, changed, nearest_mode)
    elif mode in ("linear", "cubic"):
        filter_ = LINEAR if mode == "linear" else cubic(cubic_coeff_a)
        result = _interpolated(x, changed, filter_, antialias=bool(antialias), exclude_outside=bool(exclude_outside))
    else:
        raise CompileError(f"its mode must be 'nearest', 'linear' or 'cubic', not {mode!r}")
    return _extrapolated(result, changed, extrapolation_value) if transform == CROPPING else result


def _changed_axes(
    x: Tensor, chosen: Sequence[int], changes: Sequence[Change], transform: str, roi: Tensor | None = None
) -> list[Axis]:
    axes = [Axis(axis, x.shape[axis], *change, transform) for axis, change in zip(chosen, changes, strict=True)]
    if roi and (bounds := elements(roi)):
        require(len(bounds) == 2 * len(axes), "a start and an end in its roi for each axis")
        axes = [axis.cropped(*bounds[place :: len(axes)]) for place, axis in enumerate(axes)]
    for axis in axes:
        require(less(0, axis.before) | equal(axis.after, 0), "a non-empty X to sample")
    return [axis for axis in axes if not axis.is_unchanged]


def _extrapolated(x: Tensor, axes: Sequence[Axis], value: float) -> Tensor:
    def element(index: Shape) -> Expr:
        inside = all_of(axis.samples_inside(index[axis.number]) for axis in axes)
        return where(inside, x.at(index), const(value, x.dtype))

    return tabulate(x.shape, x.dtype, element)


def _nearest(x: Tensor, axes: Sequence[Axis], rounding: str) -> Tensor:
    def source(axis: Axis, place: Size) -> Size:
        if axis.scale.whole and (axis.transform, rounding) in _REPEATING:
            return floordiv(place, axis.scale.whole)
        return axis.source(_rounded(axis, place, rounding))

    changed = {axis.number: axis for axis in axes}
    shape = [changed[a].after if a in changed else extent for a, extent in enumerate(x.shape)]
    return view(x, shape, lambda index: [source(changed[a], at) if a in changed else at for a, at in enumerate(index)])


def _rounded(axis: Axis, place: Size, rounding: str) -> Expr:
    coordinate, tie_width = axis.to_round(place)
    if rounding == _EARLY_ROUNDING:
        return where(axis.shrinks, apply("ceil", coordinate), apply("floor", coordinate))
    match rounding:
        case "round_prefer_floor":
            return apply("ceil", coordinate - (tie_width + 0.5))
        case "round_prefer_ceil":
            return apply("floor", coordinate + (tie_width + 0.5))
        case "floor" | "ceil":
            return apply(rounding, coordinate)
    raise CompileError(f"its nearest_mode {rounding!r} is not supported")


def _interpolated(
    x: Tensor, axes: Sequence[Axis], filter_: Filter, *, antialias: bool = False, exclude_outside: bool = False
) -> Tensor:
    """Integers are blended as floats, and then rounded and saturated."""
    real = blending_type(x.dtype)
    result = x if x.dtype.is_float else pointwise(lambda value: value.to(real), x)
    for axis in axes:
        resample = _smoothed if antialias and axis.shrinks is not FALSE else _blended
        result = resample(result, axis, filter_, exclude_outside)
    if x.dtype.is_float:
        return result
    return pointwise(lambda value: _saturated(apply("rint", value), x.dtype), result, dtype=x.dtype)


def _saturated(whole: Expr, dtype: DType) -> Expr:
    least, greatest = dtype.limits
    return where(whole >= greatest, const(greatest, dtype), apply("maximum", whole, least).to(dtype))


def _blended(x: Tensor, axis: Axis, filter_: Filter, exclude_outside: bool) -> Tensor:
    def blend(index: Shape) -> Expr:
        coordinate = axis.coordinate(index[axis.number])
        below = apply("floor", coordinate)
        weights = filter_.taps((coordinate - below).to(x.dtype.compute))
        taps = {below + offset if offset else below: weight for offset, weight in weights.items()}
        if exclude_outside:
            taps = {at: where(axis.holds(at), weight, 0) for at, weight in taps.items()}
        total = sum_of(x.at(replaced(index, axis.number, axis.source(at))) * weight for at, weight in taps.items())
        return _normalized(total, sum_of(taps.values())) if exclude_outside else total

    return tabulate(replaced(x.shape, axis.number, axis.after), x.dtype, blend)


def _normalized(total: Expr, weights: Expr) -> Expr:
    return total / where(weights.equal(0), 1, weights)


def _smoothed(x: Tensor, axis: Axis, filter_: Filter, exclude_outside: bool) -> Tensor:
    """The filter widens as the axis shrinks, so its taps are a reduction whose length follows the sizes."""
    width, scale = 2 * filter_.radius, apply("minimum", axis.scale.over / axis.scale.under, 1)
    # The scale is at least (after - 1/2) / before, however `after` was rounded.
    taps = maximum(ceildiv(2 * width * axis.before, maximum(2 * axis.after - 1, 1)), width)

    def tap(place: Size, step: Size) -> Expr:
        return apply("floor", axis.coordinate(place) - filter_.radius / scale) + number(step + 1, REAL)

    def weight(index: Shape) -> Expr:
        at = tap(*index)
        found = filter_(((at - axis.coordinate(index[0])) * scale).to(x.dtype.compute))
        return where(axis.holds(at), found, 0) if exclude_outside else found

    def term(index: Shape, step: Shape) -> Expr:
        place = index[axis.number]
        return x.at(replaced(index, axis.number, axis.source(tap(place, *step)))) * weights.at((place, *step))

    shape, weights = replaced(x.shape, axis.number, axis.after), tabulate((axis.after, taps), None, weight)
    norms = combine("sum", (axis.after,), (taps,), lambda place, step: weights.at((*place, *step)))
    totals = combine("sum", shape, (taps,), term)
    return tabulate(shape, x.dtype, lambda index: _normalized(totals.at(index), norms.at([index[axis.number]])))
