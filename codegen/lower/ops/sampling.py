"""Sampling images at coordinates that come from data."""

from collections.abc import Sequence
from typing import NamedTuple

from ...errors import CompileError
from ...ir import build
from ...ir.dtypes import DType
from ...ir.poly import Shape, Size
from ...ir.scalars import TRUE, Expr, apply, number, where
from ...ir.sizes import maximum
from ...ir.tensors import KernelCall, Tensor, lookup
from ..filters import LINEAR, blending_type, cubic, sum_of
from ..refusals import require_at_least, require_one_of, require_rank
from ..registry import op
from ..scope import require, require_shape
from .creation import extents
from .indexing import checked, require_indexable

# Coordinates are held to this, so that they and their neighbours fit 32 bits.
MAX_COORDINATE = 2**30
_CUBIC = cubic(-0.75)
_FILTERS = {"nearest": None, "linear": LINEAR, "bilinear": LINEAR, "cubic": _CUBIC, "bicubic": _CUBIC}


class Neighbour(NamedTuple):
    """One of the elements of an axis that a sample blends."""

    place: Size
    inside: Expr
    weight: Expr


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    require_rank("X", x, least=3)
    require_rank("grid", grid, x.rank)
    require_shape(grid, (x.shape[0], *grid.shape[1 : x.rank - 1], x.rank - 2), f"grid of shape [N, ..., {x.rank - 2}]")
    require_one_of("mode", mode, _FILTERS)
    require_indexable(grid, *x.shape[2:])
    filter_, real = _FILTERS[mode], blending_type(x.dtype)

    def taps(normalized: Expr, extent: Size) -> list[Neighbour]:
        length = number(extent, normalized.dtype)
        coordinate = (normalized + 1) * (length - 1) if align_corners else (normalized + 1) * length - 1
        coordinate = (coordinate * 0.5).clip(-MAX_COORDINATE, MAX_COORDINATE)
        whole = apply("floor" if filter_ else "rint", coordinate)
        weights = filter_.taps((coordinate - whole).to(real)) if filter_ else {0: number(1, x.dtype)}
        return [
            Neighbour(*_padded(whole.to(DType.INT32) + offset, extent, padding_mode, align_corners), weight)
            for offset, weight in weights.items()
        ]

    def blend(index: Shape, axes: Sequence[list[Neighbour]], inside: Expr) -> Expr:
        if not axes:
            value = where(inside, x.at(index, inside), 0)
            return value.to(real) if filter_ else value
        return sum_of(blend((*index, tap.place), axes[1:], inside & tap.inside) * tap.weight for tap in axes[0])

    def sample(index: Shape) -> Expr:
        # A point lists the innermost axis first.
        point = [grid.at((index[0], *index[2:], part)) for part in reversed(range(x.rank - 2))]
        return blend(index[:2], list(map(taps, point, x.shape[2:])), TRUE).to(x.dtype.compute)

    return build.tabulate((*x.shape[:2], *grid.shape[1:-1]), x.dtype, sample)


def _padded(place: Expr, extent: Size, padding: str, align_corners: int) -> tuple[Size, Expr]:
    """The element that stands at any whole `place`, and whether there is one."""
    match padding:
        case "zeros":
            return lookup(place, extent), (place >= 0) & (place < extent)
        case "border":
            return lookup(place.clip(0, extent - 1), extent), TRUE
        case "reflection":
            # The mirrors stand on the outermost elements, or half an element beyond them.
            period = maximum(2 * extent - 2, 1) if align_corners else 2 * extent
            rest = apply("rem", place, period)
            rest = where(rest < 0, rest + period, rest)
            mirrored = number(period if align_corners else period - 1, rest.dtype) - rest
            return lookup(apply("minimum", rest, mirrored), extent), TRUE
    raise CompileError(f"its padding_mode must be 'zeros', 'border' or 'reflection', not {padding!r}")


@op("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    shape = extents(size, "size")
    require(len(shape) in (4, 5), f"size with 4 or 5 elements, not {len(shape)}")
    space, real = shape[2:], theta.dtype.compute
    require_shape(theta, (shape[0], len(space), len(space) + 1), f"theta of shape [N, {len(space)}, {len(space) + 1}]")

    def normalized(place: Size, extent: Size) -> Expr:
        if align_corners:
            return number(2 * place, real) / number(maximum(extent - 1, 1), real) - 1
        return number(2 * place + 1, real) / number(extent, real) - 1

    def moved(index: Shape) -> Expr:
        point = [*reversed(list(map(normalized, index[1:-1], space))), number(1, real)]
        return sum_of(theta.at((index[0], index[-1], part)) * value for part, value in enumerate(point))

    return build.tabulate((shape[0], *space, len(space)), theta.dtype, moved)


@op("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    require_rank("X", x, 4)
    require_rank("batch_indices", batch_indices, 1)
    require_one_of("mode", mode, ("avg", "max"))
    require_one_of(
        "coordinate_transformation_mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel")
    )
    require_at_least("output_height", output_height, 1)
    require_at_least("output_width", output_width, 1)
    require_shape(rois, (*batch_indices.shape, 4), "rois of shape [num_rois, 4], one for each of batch_indices")
    (images, channels, height, width), count = x.shape, rois.shape[0]
    require_indexable(batch_indices, images, height, width)
    real, centred = x.dtype.compute, opset >= 16 and coordinate_transformation_mode == "half_pixel"

    # These are functions of a region and of 0 for x or 1 for y.
    def origin(index: Shape) -> Expr:
        corner = rois.at(index) * spatial_scale
        return corner - 0.5 if centred else corner

    def cell(index: Shape) -> Expr:
        span = origin((index[0], index[1] + 2)) - origin(index)
        cells = build.choose(index[1], (output_width, output_height), real)
        return (span if centred else apply("maximum", span, 1)) / cells

    def samples(index: Shape) -> Expr:
        return number(sampling_ratio, real) if sampling_ratio > 0 else apply("ceil", cell(index))

    def geometry(index: Shape) -> Expr:
        return build.choose(index[1], [part((index[0], index[2])) for part in (origin, cell, samples)], real)

    image = build.tabulate((count,), DType.INT64, lambda index: number(checked(batch_indices.at(index), images)))
    hooks = {
        "x": build.operand(x, 1, images * channels, height * width, rereads=True),
        "images": build.operand(image, 1, count, 1),
        "geometry": build.operand(build.tabulate((count, 3, 2), real, geometry), 1, count, 6),
    }
    settings: dict[str, Size | str | DType] = {"regions": count, "planes": images * channels, "pixels": height * width}
    settings |= {"channels": channels, "height": height, "width": width, "mode": mode, "dtype": real}
    settings |= {"pooled_height": output_height, "pooled_width": output_width}
    call = KernelCall("roi_align", hooks, settings, build.tile(count, channels, output_height * output_width))
    return call.result("out", (count, channels, output_height, output_width), x.dtype)
