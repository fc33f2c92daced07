"""The geometry of sliding windows, which convolutions and pools share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....kernels.costs import LOAD_LATENCY, Work, busy_time
from ...ir.build import combine, identity_of, tabulate
from ...ir.geometry import Geometry, image_axes
from ...ir.indexing import positions
from ...ir.poly import Shape, Size, product
from ...ir.scalars import TRUE, Expr, all_of, less, number, where
from ...ir.sizes import ceildiv, floordiv, maximum, minimum, mod, refreshed
from ...ir.tensors import MAX_UNROLLED_TAPS, Tap, Tensor, window_reduction
from ...ir.typical import typical
from ..refusals import require_one_of
from ..scope import require, require_at_most

MAX_TAPS = 1024
"""A larger window is always a reduction, whose steps are the lanes of a tile."""
ADDITIONS = {"loop": 3, "lanes": 20}
"""For each tap. A lane has to work out which tap it is, and its share of the sum across lanes."""


class AxisTap(NamedTuple):
    """What one step of a window meets, along one axis."""

    source: Size
    """The place in the input."""
    weight: Size
    """The place in the kernel."""
    exists: Expr
    """Whether the kernel has that place. It rests on the output's place only through its phase."""


@dataclass(frozen=True)
class Window:
    """One axis of an input of `length`, of which each of `count` outputs sees a window."""

    length: Size
    count: Size
    kernel: Size = 1
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0

    @property
    def steps(self) -> Size:
        return self.kernel

    @property
    def phases(self) -> int:
        """Outputs this far apart meet the same weights."""
        return 1

    def tap(self, place: Size, step: Size) -> AxisTap:
        return AxisTap(place * self.stride + step * self.dilation - self.before, step, TRUE)


class TransposedWindow(Window):
    """Each input spreads over a window of the output. An output steps through only the taps that land on it."""

    @property
    def _tap_period(self) -> int:
        """Taps this far apart land on the same outputs."""
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def steps(self) -> Size:
        return ceildiv(self.kernel, self._tap_period)

    @property
    def phases(self) -> int:
        return self.stride

    def tap(self, place: Size, step: Size) -> AxisTap:
        """Solves `source * stride + weight * dilation == place + before`."""
        target, period = place + self.before, self._tap_period
        shared = self.stride // period
        weight = mod(floordiv(target, shared) * pow(self.dilation // shared, -1, period), period) + step * period
        exists = less(weight, self.kernel) & less(mod(target, shared), 1)
        return AxisTap(floordiv(target - weight * self.dilation, self.stride), weight, exists)


class Taps(NamedTuple):
    """What one step of a window meets, along every axis."""

    source: Shape
    weight: Shape
    exists: Expr
    inside: Expr
    """Whether the tap exists and falls on the input, not on its padding."""

    def read(self, x: Tensor, *leading: Size) -> Expr:
        return x.at((*leading, *self.source), self.inside)


def taps_at(windows: Sequence[Window], places: Shape, steps: Shape) -> Taps:
    taps = [window.tap(place, step) for window, place, step in zip(windows, places, steps, strict=True)]
    inside = exists = all_of(tap.exists for tap in taps)
    for window, tap in zip(windows, taps, strict=True):
        inside = inside & (number(tap.source) >= 0) & less(tap.source, window.length)
    return Taps(tuple(tap.source for tap in taps), tuple(tap.weight for tap in taps), exists, inside)


def over_windows(kind: str, leading: Shape, windows: Sequence[Window], term: Callable[[Shape, Taps], Expr]) -> Tensor:
    """The tensor of `leading` axes and one for each window, which combines `term` of the taps that are inside."""
    shape, steps = (*leading, *(window.count for window in windows)), [window.steps for window in windows]

    def padded(index: Shape, step: Shape) -> Expr:
        taps = taps_at(windows, index[len(leading) :], step)
        value = term(index, taps)
        return where(taps.inside, value, identity_of(kind, value.dtype))

    if not _suits_loop(product(shape), steps):
        return described(combine(kind, shape, steps, padded), windows)
    names, identity = (image_axes(len(shape)) or [str(axis) for axis in range(len(shape))])[len(leading) :], object()
    axes = [Tap(f"k{name}", count, identity) for name, count in zip(names, steps, strict=True)]
    taps, step = tuple(tap for tap in axes if tap.extent != 1), positions(axes)
    return described(tabulate(shape, None, lambda index: window_reduction(kind, padded(index, step), taps)), windows)


def _suits_loop(count: Size, steps: Sequence[Size]) -> bool:
    """Whether each of `count` elements should loop over its own window. If they are few, the GPU would wait."""
    if not (isinstance(taps := product(steps), int) and 0 < taps <= MAX_TAPS):
        return False
    terms, waits = typical(count) * taps, (taps - 1) // MAX_UNROLLED_TAPS
    looping = busy_time(Work(additions=terms * ADDITIONS["loop"])) + waits * LOAD_LATENCY
    return looping <= busy_time(Work(additions=terms * ADDITIONS["lanes"]))


def described(result: Tensor, windows: Sequence[Window]) -> Tensor:
    """Note on the result of sliding `windows` what the generated code should say of it."""
    result.axis_names = image_axes(result.rank)
    result.geometry = Geometry(
        tuple(window.kernel for window in windows),
        tuple(window.stride for window in windows),
        tuple(window.dilation for window in windows),
        (*(window.before for window in windows), *(window.after for window in windows)),
        any(isinstance(window, TransposedWindow) for window in windows),
    )
    return result


@dataclass(frozen=True)
class Sliding:
    """The attributes that place a node's windows."""

    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    auto_pad: str = "NOTSET"

    def windows(self, lengths: Shape, kernel: Sequence[Size], *, ceil_mode: int = 0) -> list[Window]:
        found = []
        for length, taps, stride, dilation, before, after in self._axes(lengths, kernel):
            span, overhang = (taps - 1) * dilation + 1, 0
            if self._is_same:
                before, after = self._split(span - 1 - mod(length - 1, stride))
            elif ceil_mode and self.auto_pad == "NOTSET":
                overhang = stride - 1
            # In ceil mode the last window may overhang the padding, but it may not start in it.
            reach = minimum(after - span + overhang, -1) if ceil_mode else after - span
            count = _at_least_one(
                floordiv(length + before + reach, stride) + 1, "a padded input no smaller than its kernel"
            )
            found.append(Window(refreshed(length), count, taps, stride, dilation, before, after))
        return found

    def transposed(
        self, lengths: Shape, kernel: Sequence[Size], extra: Sequence[int] = (), counts: Sequence[Size] = ()
    ) -> list[Window]:
        """The output has the extents `counts`; or else what the windows cover, with `extra` and less the pads."""
        extra = _per_axis(extra, len(lengths), 0, "output_padding")
        require(len(counts) in (0, len(lengths)), "output_shape with a size for each spatial axis")
        found: list[Window] = []
        for axis, (length, taps, stride, dilation, before, after) in enumerate(self._axes(lengths, kernel)):
            covered = (length - 1) * stride + (taps - 1) * dilation + 1 + extra[axis]
            count = counts[axis] if counts else length * stride if self._is_same else covered - before - after
            if counts or self._is_same:
                before, after = self._split(covered - count)
            count = _at_least_one(count, "pads smaller than its unpadded output")
            found.append(TransposedWindow(refreshed(length), count, taps, stride, dilation, before, after))
        return found

    def _axes(self, lengths: Shape, kernel: Sequence[Size]) -> list[tuple[Size, Size, int, int, Size, Size]]:
        rank = len(lengths)
        require(rank > 0, "an input of rank 3 or more")
        require(len(kernel) == rank, f"a kernel with {rank} spatial axes, like its input, not {len(kernel)}")
        require_one_of("auto_pad", self.auto_pad, ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"))
        for taps in kernel:
            require_at_most(1, taps, "a kernel that is not empty")
        strides, dilations = (
            _per_axis(self.strides, rank, 1, "strides"),
            _per_axis(self.dilations, rank, 1, "dilations"),
        )
        pads = _per_axis(self.pads if self.auto_pad == "NOTSET" else (), 2 * rank, 0, "pads")
        return list(zip(lengths, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True))

    @property
    def _is_same(self) -> bool:
        return self.auto_pad in ("SAME_UPPER", "SAME_LOWER")

    def _split(self, padding: Size) -> tuple[Size, Size]:
        padding = maximum(padding, 0)
        half = floordiv(padding, 2)
        return (half, padding - half) if self.auto_pad == "SAME_UPPER" else (padding - half, half)


def _per_axis(values: Sequence[int], count: int, least: int, name: str) -> Sequence[int]:
    """An attribute whose default is its least value."""
    values = values or [least] * count
    require(
        len(values) == count and min(values, default=least) >= least,
        f"{count} {name}, each at least {least}, not {list(values)}",
    )
    return values


def _at_least_one(count: Size, purpose: str) -> Size:
    require(less(0, count), purpose)
    return refreshed(count)
