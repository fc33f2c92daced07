"""Where each element of a resized axis falls in the original."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import CompileError
from ..ir.dtypes import DType
from ..ir.poly import Size
from ..ir.scalars import Const, Expr, apply, const, less, number, where
from ..ir.sizes import floordiv
from ..ir.tensors import lookup
from .scope import require, require_at_most, scope
from .values import as_sizes

REAL = DType.FLOAT64
CROPPING = "tf_crop_and_resize"
_ZERO, _ONE = const(0, REAL), const(1, REAL)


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
    transform: str
    window: tuple[Expr, Expr] = (_ZERO, _ONE)
    """The part of the axis that a crop keeps, as fractions of it."""

    def coordinate(self, place: Size) -> Expr:
        """Where the output's `place` falls in the input."""
        x, before, after = (number(size, REAL) for size in (place, self.before, self.after))
        half_pixel = ((2 * x + 1) * self.under - self.over) / (2 * self.over)
        match self.transform:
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
            case "tf_crop_and_resize":
                start, end = (fraction * (before - 1) for fraction in self.window)
                return where(less(1, self.after), start + x * (end - start) / (after - 1), (start + end) / 2)
        raise CompileError(f"coordinate_transformation_mode {self.transform!r} is not supported")

    def source(self, coordinate: Expr) -> Size:
        """A whole coordinate as an index into the input."""
        return lookup(coordinate.to(DType.INT64).clip(0, self.before - 1), self.before)

    def holds(self, coordinate: Expr) -> Expr:
        return (coordinate >= 0) & (coordinate <= number(self.before - 1, REAL))

    def cropped(self, start: Expr, end: Expr) -> "Axis":
        return replace(self, window=(start.to(REAL), end.to(REAL)))

    @property
    def shrinks(self) -> Expr:
        return self.over < self.under

    @property
    def is_unchanged(self) -> bool:
        return self.over is self.under and self.window == (_ZERO, _ONE)

    @property
    def whole_scale(self) -> int | None:
        scale = self.over / self.under
        return int(scale.value) if isinstance(scale, Const) and scale.value % 1 == 0 and scale.value > 0 else None


Change = tuple[Size, Expr, Expr]
"""An axis's `after`, `over` and `under`."""


def by_scales(before: Sequence[Size], scales: Sequence[Expr]) -> list[Change]:
    require(len(scales) == len(before), "one scale for each axis")
    after = as_sizes([_scaled(*pair) for pair in zip(before, scales, strict=True)], "extent")
    for extent in after:
        require_at_most(0, extent, "scales above 0")
    return [(extent, scale.to(REAL), _ONE) for extent, scale in zip(after, scales, strict=True)]


def _scaled(extent: Size, scale: Expr) -> Expr:
    if isinstance(scale, Const) and scale.value % 1 == 0:
        return number(extent * int(scale.value))
    return apply("floor", number(extent, scale.dtype) * scale).to(DType.INT64)


def by_sizes(before: Sequence[Size], wanted: Sequence[Size], policy: str) -> list[Change]:
    require(len(wanted) == len(before), "one size for each axis")
    ratios = list(zip(wanted, before, strict=True))
    if policy == "stretch":
        return [(new, number(new, REAL), number(old, REAL)) for new, old in ratios]
    if policy not in ("not_larger", "not_smaller"):
        raise CompileError(f"keep_aspect_ratio_policy {policy!r} is not supported")
    over, under = ratios[0]
    for new, old in ratios[1:]:
        wins = less(new * under, over * old) if policy == "not_larger" else less(over * old, new * under)
        over, under = scope().derive(where(wins, new, over), "over"), scope().derive(where(wins, old, under), "under")
    require(less(0, under), "non-empty axes to keep the ratio of")
    return [(floordiv(2 * over * old + under, 2 * under), number(over, REAL), number(under, REAL)) for old in before]
