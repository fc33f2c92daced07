"""The filters that interpolate between the elements of an axis."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

from ..ir.dtypes import DType
from ..ir.scalars import Expr, number, where


@dataclass(frozen=True)
class Filter:
    """An even function of distance, with one polynomial for each unit up to its radius."""

    pieces: tuple[Callable[[Expr], Expr], ...]

    @property
    def radius(self) -> int:
        return len(self.pieces)

    def __call__(self, distance: Expr) -> Expr:
        distance, weight = abs(distance), number(0, distance.dtype)
        for unit in reversed(range(self.radius)):
            weight = where(distance < unit + 1, self.pieces[unit](distance), weight)
        return weight

    def taps(self, share: Expr) -> dict[int, Expr]:
        """The weights for a point that is `share` of the way to the next element, by offset from the one before it."""
        if self.radius == 1:
            return {0: 1 - share, 1: share}
        before = {-unit: piece(share + unit if unit else share) for unit, piece in enumerate(self.pieces)}
        return before | {unit: piece(unit - share) for unit, piece in enumerate(self.pieces, 1)}


LINEAR = Filter((lambda distance: 1 - distance,))


def cubic(a: float) -> Filter:
    """Keys's cubic convolution, whose slope at distance 1 is `a`."""
    return Filter((lambda d: ((a + 2) * d - (a + 3)) * d * d + 1, lambda d: a * (((d - 5) * d + 8) * d - 4)))


def blending_type(dtype: DType) -> DType:
    """The float type in which elements of `dtype` are interpolated."""
    if dtype.is_float:
        return dtype.compute
    return DType.FLOAT32 if dtype.numpy.itemsize < 4 else DType.FLOAT64


def sum_of(terms: Iterable[Expr]) -> Expr:
    return reduce(operator.add, terms)
