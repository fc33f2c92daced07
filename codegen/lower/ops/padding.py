"""Growing and cropping a tensor at its borders, and filling it beyond a diagonal."""

from collections.abc import Callable, Mapping, Sequence

from ...errors import CompileError
from ...ir.bounds import at_most
from ...ir.build import tabulate, view
from ...ir.dtypes import DType
from ...ir.poly import Shape, Size
from ...ir.scalars import Expr, all_of, const, equal, less, number, where
from ...ir.sizes import clamp, floordiv, maximum, minimum, mod
from ...ir.tensors import Tensor
from ..refusals import alternatives, require_rank
from ..registry import op
from ..scope import require, require_at_most
from ..values import Integers, axes_in, element, sizes
from .creation import extents

Margins = Mapping[int, tuple[Size, Size]]
"""What each padded axis gains before and after its elements. A negative margin crops."""


@op("Pad")
def pad(
    x: Tensor,
    pads: Integers,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    value: float = 0.0,
) -> Tensor:
    chosen, amounts = axes_in(axes or range(x.rank), x.rank), sizes(pads, "pad")
    require(len(amounts) == 2 * len(chosen), f"two pads for each of {len(chosen)} axes, not {len(amounts)} in all")
    pairs = zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True)
    margins = {axis: pair for axis, pair in zip(chosen, pairs, strict=True) if pair != (0, 0)}
    if mode == "constant":
        fill = element(constant_value) if constant_value and constant_value.numel != 0 else const(value, x.dtype)
        return _filled(x, margins, fill)
    if mode not in _FOLDS:
        raise CompileError(f"its mode must be {alternatives(['constant', *_FOLDS])}, not {mode!r}")
    return _continued(x, margins, _FOLDS[mode])


@op("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    chosen, wanted = axes_in(axes or range(x.rank), x.rank), extents(shape)
    require(len(wanted) == len(chosen), f"shape with {len(chosen)} elements, one for each axis, not {len(wanted)}")
    margins = {}
    for axis, extent in zip(chosen, wanted, strict=True):
        growth = extent - x.shape[axis]
        before = floordiv(maximum(growth, 0), 2) - floordiv(maximum(-growth, 0), 2)
        margins[axis] = before, growth - before
    return _filled(x, margins, const(0, x.dtype))


def _padded_shape(x: Tensor, margins: Margins) -> Shape:
    shape = tuple(extent + sum(margins.get(axis, ())) for axis, extent in enumerate(x.shape))
    for extent in shape:
        require_at_most(0, extent, "negative pads that remove no more than the whole axis")
    return shape


def _filled(x: Tensor, margins: Margins, fill: Expr) -> Tensor:
    def padded(index: Shape) -> Expr:
        source = [place - margins.get(axis, (0, 0))[0] for axis, place in enumerate(index)]
        inside = all_of(
            (number(index[axis]) >= before) & less(index[axis], before + x.shape[axis])
            for axis, (before, _) in margins.items()
        )
        return where(inside, x.at(source, inside), fill)

    return tabulate(_padded_shape(x, margins), x.dtype, padded)


def _reflected(place: Size, extent: Size) -> Size:
    last = extent - 1
    if at_most(-last, place) and at_most(place, 2 * last):
        place = maximum(place, -place)
    else:
        place = mod(place, maximum(2 * last, 1))
    return minimum(place, 2 * last - place)


Fold = Callable[[Size, Size], Size]
"""From a place that may lie beyond an axis, and its extent, to the place whose element stands there."""

_FOLDS: dict[str, Fold] = {
    "edge": lambda place, extent: clamp(place, 0, extent - 1),
    "reflect": _reflected,
    "wrap": mod,
}


def _continued(x: Tensor, margins: Margins, fold: Fold) -> Tensor:
    """The crop comes first, and the margins repeat only what it kept."""
    shape = _padded_shape(x, margins)
    kept = {axis: x.shape[axis] + minimum(before, 0) + minimum(after, 0) for axis, (before, after) in margins.items()}
    for axis, extent in kept.items():
        require(less(0, extent) | equal(shape[axis], 0), "a non-empty axis to pad, unless its mode is 'constant'")

    def source(index: Shape) -> Sequence[Size]:
        places = list(index)
        for axis, (before, _) in margins.items():
            places[axis] = maximum(-before, 0) + fold(index[axis] - maximum(before, 0), kept[axis])
        return places

    return view(x, shape, source)


@op("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require_rank("its input", x, least=2)
    first = element(k) if k else number(0)

    def masked(index: Shape) -> Expr:
        diagonal = number(index[-1] - index[-2])
        return where(diagonal >= first if upper else diagonal <= first, x.at(index), 0)

    return tabulate(x.shape, x.dtype, masked)


@op("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require_rank("its input", x, 2)
    target = x.dtype if dtype is None else DType.from_onnx(dtype)
    return tabulate(x.shape, target, lambda index: equal(index[0] + k, index[1]).to(target.compute))
