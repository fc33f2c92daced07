"""Where each element of a resized axis falls in the original.

Coordinates are worked out in float64 with one division, so an exact tie stays exact. But a scale such as 0.2 reaches us
rounded to float32, and exact arithmetic on that lands just beside the whole numbers that its author meant. So wherever
a result is made whole, each step on such a number is rounded to float32 too, as onnxruntime's are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import CompileError
from ..ir.dtypes import DType
from ..ir.poly import Size
from ..ir.scalars import TRUE, Const, Expr, apply, const, less, number, where
from ..ir.sizes import floordiv
from ..ir.tensors import lookup
from .scope import require, require_at_most, scope
from .values import as_sizes

REAL = DType.FLOAT64
CROPPING = "tf_crop_and_resize"
_ZERO, _ONE = const(0, REAL), const(1, REAL)
_EXACT_STEP = 2**-10
"""A multiple of this is taken to be the number that was meant, and any other float32 to have been rounded."""
_MAX_FLOAT32_PLACE = 2**23 - 1
"""Past this place float32 holds no halves, and soon skips elements, so there all arithmetic is exact."""
_TIE_WIDTH = 1e-6
"""onnxruntime takes a float32 coordinate that is this close to a half to be a tie."""


def _in_float32(value: Expr) -> Expr:
    return value.to(DType.FLOAT32).to(REAL)


def _on_grid(value: Expr) -> Expr:
    return apply("rint", value / _EXACT_STEP) * _EXACT_STEP


def _is_exact(value: Expr) -> Expr:
    return TRUE if value.dtype is REAL else _on_grid(value.to(REAL)).equal(value.to(REAL))


@dataclass(frozen=True)
class Scale:
    """The ratio `over / under`, and the float32 that it was given as unless it `is_exact`."""

    over: Expr
    under: Expr
    is_exact: Expr = TRUE
    given: Expr = _ONE

    @staticmethod
    def of(value: Expr) -> "Scale":
        """A rounded scale whose reciprocal is exact, such as 0.2 or 0.8, stands for the ratio of 1 to that."""
        given, is_exact = value.to(REAL), _is_exact(value)
        step = _on_grid(1 / given)
        is_reciprocal = ~is_exact & _in_float32(1 / step).equal(given)
        return Scale(where(is_reciprocal, _ONE, given), where(is_reciprocal, step, _ONE), is_exact, given)

    @property
    def whole(self) -> int | None:
        ratio = self.over / self.under
        return int(ratio.value) if isinstance(ratio, Const) and ratio.value % 1 == 0 and ratio.value > 0 else None

    def of_length(self, length: Size) -> Expr:
        if self.whole:
            return number(length * self.whole)
        before = number(length, REAL)
        exact, rounded = before * self.over / self.under, _in_float32(before * self.given)
        keeps = self.is_exact | less(_MAX_FLOAT32_PLACE, length) | (exact > _MAX_FLOAT32_PLACE)
        return apply("floor", where(keeps, exact, rounded)).to(DType.INT64)


@dataclass(frozen=True)
class Axis:
    """One axis of `before` elements becoming `after`."""

    number: int
    before: Size
    after: Size
    scale: Scale
    transform: str
    window: tuple[Expr, Expr] = (_ZERO, _ONE)
    """The part of the axis that a crop keeps, as fractions of it."""
    window_is_exact: Expr = TRUE

    def coordinate(self, place: Size) -> Expr:
        """Where the output's `place` falls in the input."""
        x, before, after = (number(size, REAL) for size in (place, self.before, self.after))
        over, under = self.scale.over, self.scale.under
        half_pixel = ((2 * x + 1) * under - over) / (2 * over)
        match self.transform:
            case "half_pixel":
                return half_pixel
            case "pytorch_half_pixel":
                return where(less(1, self.after), half_pixel, 0)
            case "half_pixel_symmetric":
                return ((2 * x + 1 - after) * under + (before - 1) * over) / (2 * over)
            case "align_corners":
                return where(less(1, self.after), x * (before - 1) / (after - 1), 0)
            case "asymmetric":
                return x * under / over
            case "tf_half_pixel_for_nn":
                # An axis that keeps its scale is left alone, also where only the call shows that it does.
                return where(over.equal(under), x, (2 * x + 1) * under / (2 * over))
            case "tf_crop_and_resize":
                start, end = (fraction * (before - 1) for fraction in self.window)
                return where(less(1, self.after), start + x * (end - start) / (after - 1), (start + end) / 2)
        raise CompileError(f"its coordinate_transformation_mode {self.transform!r} is not supported")

    def _coordinate_in_float32(self, place: Size) -> Expr:
        """The specification's formulas, step by step."""
        x, before, after = (number(size, REAL) for size in (place, self.before, self.after))
        scale, step = self.scale.given, _in_float32
        match self.transform:
            case "half_pixel":
                return step((x + 0.5) / scale) - 0.5
            case "pytorch_half_pixel":
                return where(less(1, self.after), step((x + 0.5) / scale) - 0.5, 0)
            case "half_pixel_symmetric":
                offset = step(before / 2 * (1 - step(after / step(scale * before))))
                return step(offset + (x + 0.5) / scale - 0.5)
            case "asymmetric":
                return step(x / scale)
            case "tf_half_pixel_for_nn":
                return step((x + 0.5) / scale)
            case "tf_crop_and_resize":
                (start, end), last = self.window, before - 1
                travelled = step(step(step(x * step(end - start)) * last) / (after - 1))
                return step(where(less(1, self.after), step(start * last) + travelled, step(start + end) * last / 2))
        return self.coordinate(place)

    def to_round(self, place: Size) -> tuple[Expr, Expr]:
        """The coordinate for choosing the nearest element, and how far from a half it still counts as a tie."""
        exact = self.coordinate(place)
        is_exact = {CROPPING: self.window_is_exact, "align_corners": TRUE}.get(self.transform, self.scale.is_exact)
        keeps = (
            is_exact
            | less(_MAX_FLOAT32_PLACE, place)
            | (less(_MAX_FLOAT32_PLACE, self.before) & (exact > _MAX_FLOAT32_PLACE))
        )
        return where(keeps, exact, self._coordinate_in_float32(place)), where(keeps, _ZERO, _TIE_WIDTH)

    def source(self, coordinate: Expr) -> Size:
        """A whole coordinate as an index into the input."""
        return lookup(coordinate.to(DType.INT64).clip(0, self.before - 1), self.before)

    def holds(self, coordinate: Expr) -> Expr:
        return (coordinate >= 0) & (coordinate <= number(self.before - 1, REAL))

    def samples_inside(self, place: Size) -> Expr:
        """A rounded roi does not push a sample off the edge that it was meant to lie on."""
        return self.holds(self.coordinate(place)) | self.holds(self.to_round(place)[0])

    def cropped(self, start: Expr, end: Expr) -> "Axis":
        return replace(self, window=(start.to(REAL), end.to(REAL)), window_is_exact=_is_exact(start) & _is_exact(end))

    @property
    def shrinks(self) -> Expr:
        return self.scale.over < self.scale.under

    @property
    def is_unchanged(self) -> bool:
        return self.scale.over is self.scale.under and self.window == (_ZERO, _ONE)


Change = tuple[Size, Scale]
"""An axis's new extent, and its scale."""


def by_scales(before: Sequence[Size], values: Sequence[Expr]) -> list[Change]:
    require(len(values) == len(before), f"scales with {len(before)} elements, one for each axis, not {len(values)}")
    scales = [*map(Scale.of, values)]
    after = as_sizes([*map(Scale.of_length, scales, before)], "extent")
    for extent in after:
        require_at_most(0, extent, "positive scales")
    return list(zip(after, scales, strict=True))


def by_sizes(before: Sequence[Size], wanted: Sequence[Size], policy: str) -> list[Change]:
    require(len(wanted) == len(before), f"sizes with {len(before)} elements, one for each axis, not {len(wanted)}")
    ratios = list(zip(wanted, before, strict=True))
    if policy == "stretch":
        return [(new, Scale(number(new, REAL), number(old, REAL))) for new, old in ratios]
    if policy not in ("not_larger", "not_smaller"):
        raise CompileError(f"its keep_aspect_ratio_policy {policy!r} is not supported")
    over, under = ratios[0]
    for new, old in ratios[1:]:
        wins = less(new * under, over * old) if policy == "not_larger" else less(over * old, new * under)
        over, under = scope().derive(where(wins, new, over), "over"), scope().derive(where(wins, old, under), "under")
    require(less(0, under), "a non-empty X with its keep_aspect_ratio_policy")
    scale = Scale(number(over, REAL), number(under, REAL))
    return [(floordiv(2 * over * old + under, 2 * under), scale) for old in before]
