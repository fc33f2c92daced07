"""Resize. Each axis is resampled on its own, and fusion joins them."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ...errors import CompileError
from ...ir.build import replaced, tabulate, view
from ...ir.dtypes import DType
from ...ir.poly import Shape, Size
from ...ir.scalars import Const, Expr, apply, equal, less, number, where
from ...ir.sizes import floordiv
from ...ir.tensors import Tensor, lookup
from ..registry import op
from ..scope import require, require_at_most
from ..values import as_sizes, axes_in, elements
from .creation import extents

REAL = DType.FLOAT64


@dataclass(frozen=True)
class Axis:
    """One axis of `before` elements becoming `after`, at a scale of `over / under`.

    The scale stays a ratio so that a coordinate takes one division, and an exact tie stays exact.
    """

    number: int
    before: Size
    after: Size
    over: Expr
    under: Expr

    def coordinate(self, place: Size, transform: str) -> Expr:
        """Where the output's `place` falls in the input."""
        x, before, after = (number(size, REAL) for size in (place, self.before, self.after))
        half_pixel = ((2 * x + 1) * self.under - self.over) / (2 * self.over)
        match transform:
            case "half_pixel":
                return half_pixel
            case "pytorch_half_pixel":
                return where(less(1, self.after), half_pixel, 0)
            case "half_pixel_symmetric":
                return half_pixel + (before - after * self.under / self.over) / 2
            case "align_corners":
                return where(less(1, self.after), x * (before - 1) / (after - 1), 0)
            case "asymmetric":
                return x * self.under / self.over
            case "tf_half_pixel_for_nn":
                return (2 * x + 1) * self.under / (2 * self.over)
        raise CompileError(f"coordinate_transformation_mode {transform!r} is not supported")

    def source(self, coordinate: Expr) -> Size:
        """A whole coordinate as an index into the input."""
        return lookup(coordinate.to(DType.INT64).clip(0, self.before - 1), self.before)

    @property
    def whole_scale(self) -> int | None:
        scale = self.over / self.under
        return int(scale.value) if isinstance(scale, Const) and scale.value % 1 == 0 and scale.value > 0 else None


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
    transform = coordinate_transformation_mode
    if opset < 11:
        scales, transform, nearest_mode = roi, "asymmetric", "floor"
    if mode not in ("nearest", "linear") or antialias or keep_aspect_ratio_policy != "stretch":
        raise CompileError("only the modes nearest and linear are supported, with no antialias or aspect ratio policy")
    chosen = list(range(x.rank)) if axes is None else axes_in(axes, x.rank)
    result = x
    for axis in _resized_axes(x, chosen, scales, sizes):
        require(less(0, axis.before) | equal(axis.after, 0), "a non-empty axis to sample")
        result = (
            _nearest(result, axis, transform, nearest_mode) if mode == "nearest" else _linear(result, axis, transform)
        )
    return result


def _resized_axes(x: Tensor, chosen: Sequence[int], scales: Tensor | None, sizes: Tensor | None) -> list[Axis]:
    before = [x.shape[axis] for axis in chosen]
    if sizes and sizes.numel != 0:
        after = extents(sizes)
        require(len(after) == len(chosen), "one size for each axis")
        ratios = [(number(new, REAL), number(old, REAL)) for new, old in zip(after, before, strict=True)]
    elif scales and scales.numel == len(chosen):
        factors = elements(scales)
        after = as_sizes([_scaled(*pair) for pair in zip(before, factors, strict=True)], "extent")
        ratios = [(factor.to(REAL), number(1, REAL)) for factor in factors]
    else:
        raise CompileError("it needs either scales or sizes, one for each axis")
    for extent in after:
        require_at_most(0, extent, "scales above 0")
    found = [Axis(axis, old, new, *ratio) for axis, old, new, ratio in zip(chosen, before, after, ratios, strict=True)]
    return [axis for axis in found if axis.over is not axis.under]


def _scaled(extent: Size, scale: Expr) -> Expr:
    if isinstance(scale, Const) and scale.value % 1 == 0:
        return number(extent * int(scale.value))
    return apply("floor", number(extent, scale.dtype) * scale).to(DType.INT64)


def _nearest(x: Tensor, axis: Axis, transform: str, rounding: str) -> Tensor:
    def source(index: Shape) -> Shape:
        place = index[axis.number]
        if axis.whole_scale and (transform, rounding) in _REPEATING:
            return replaced(index, axis.number, floordiv(place, axis.whole_scale))
        return replaced(index, axis.number, axis.source(_rounded(axis.coordinate(place, transform), rounding)))

    return view(x, replaced(x.shape, axis.number, axis.after), source)


# Under these, a whole scale repeats each element.
_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")}


def _rounded(coordinate: Expr, rounding: str) -> Expr:
    match rounding:
        case "round_prefer_floor":
            return apply("ceil", coordinate - 0.5)
        case "round_prefer_ceil":
            return apply("floor", coordinate + 0.5)
        case "floor" | "ceil":
            return apply(rounding, coordinate)
    raise CompileError(f"nearest_mode {rounding!r} is not supported")


def _linear(x: Tensor, axis: Axis, transform: str) -> Tensor:
    require(x.dtype.is_float, "floats to interpolate")

    def blend(index: Shape) -> Expr:
        coordinate = axis.coordinate(index[axis.number], transform)
        below = apply("floor", coordinate)
        share = (coordinate - below).to(x.dtype.compute)
        taps = [(below, 1 - share), (below + 1, share)]
        return reduce(operator.add, (x.at(replaced(index, axis.number, axis.source(at))) * part for at, part in taps))

    return tabulate(replaced(x.shape, axis.number, axis.after), x.dtype, blend)
