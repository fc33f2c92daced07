"""Convolutions as implicit GEMMs: matrix products whose left operand is the input's im2col matrix.

That matrix is a view, which fusion inlines into the matmul's prologue, so it is never stored. Channels are
innermost in both the sum and the product: one convolution writes what the next reads in wide loads.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product as every

from ...ir.bounds import at_most
from ...ir.build import full, replaced, reshape, tabulate, transpose, view
from ...ir.dtypes import DType
from ...ir.geometry import image_axes
from ...ir.indexing import flatten, unflatten
from ...ir.poly import Shape, Size, product
from ...ir.scalars import Expr, all_of, apply, less, number, where
from ...ir.sizes import ceildiv, floordiv, mod
from ...ir.tensors import Tensor, lookup
from ..broadcast import pointwise
from ..refusals import require_at_least, require_one_of, require_rank
from ..registry import op
from ..scope import require_at_most, require_equal, require_shape
from ..values import sizes
from .channels import per_channel, share_of
from .conversion import converted
from .linear import times_transposed
from .slicing import concat
from .windows import Sliding, Taps, TransposedWindow, Window, described, over_windows, taps_at

FEW_FILTERS = 4
"""A channel with no more filters than this would leave most of a tensor core idle."""
FEW_CHANNELS = 3
"""An input with no more channels in a group, such as a picture, has its taps innermost in the sum instead."""
VECTOR = 8
"""Rows of weights that are padded to a multiple of this stay aligned for wide loads."""

Sampler = Callable[[Shape, Taps], Expr]
"""The input's value under some taps, given its image and channel and then the output's place."""


def is_depthwise(w: Tensor, group: int) -> bool:
    return w.shape[1] == 1 and at_most(w.shape[0], FEW_FILTERS * group)


def convolve(
    x: Tensor,
    w: Tensor,
    windows: Sequence[Window],
    group: int,
    sample: Sampler | None = None,
    multiply: Callable[[Tensor, Tensor], Tensor] = times_transposed,
) -> Tensor:
    """`x` of [images, channels, *spatial] by `w` of [filters, channels of a group, *kernel].

    With a `sample` of its own, it is always `multiply` of [groups, places, k] and [groups, filters of a group, k].
    """
    depth = require_equal(share_of(x.shape[1], group, "channels"), w.shape[1], "W.shape[1] to be X's channels / group")
    width = share_of(w.shape[0], group, "output channels")
    if sample is None and is_depthwise(w, group):
        return _depthwise(x, w, windows, width)

    def padded(index: Shape, taps: Taps) -> Expr:
        return where(taps.inside, taps.read(x, *index[:2]), 0)

    # Each group, and each phase of a transposed convolution, is a product of its own.
    batch = (group, *(window.phases for window in windows))
    rows = (x.shape[0], *(ceildiv(window.count, window.phases) for window in windows))
    counts = tuple(window.steps for window in windows)
    # A picture's few channels come first, as they do in memory, so that the sum runs along its rows.
    is_shallow = sample is None and at_most(depth, FEW_CHANNELS)
    terms = depth * product(counts)
    length = ceildiv(terms, VECTOR) * VECTOR if is_shallow and isinstance(terms, int) and terms > VECTOR else terms
    packed = w if is_shallow else transpose(w, [0, *range(2, w.rank), 1])

    def term(inner: Size, places: Shape) -> tuple[Size, Taps]:
        if is_shallow:
            channel, *steps = unflatten(inner, (depth, *counts))
        else:
            *steps, channel = unflatten(inner, (*counts, depth))
        taps, is_real = taps_at(windows, places, tuple(steps)), less(inner, terms)
        return channel, taps._replace(exists=taps.exists & is_real, inside=taps.inside & is_real)

    def patch(index: Shape) -> Expr:
        (part, *phases), (image, *cycles) = map(unflatten, index, (batch, rows))
        places = tuple(cycle * period + phase for cycle, period, phase in zip(cycles, batch[1:], phases, strict=True))
        channel, taps = term(index[2], places)
        return (sample or padded)((image, part * depth + channel, *places), taps)

    def filters(index: Shape) -> Expr:
        part, *phases = unflatten(index[0], batch)
        channel, taps = term(index[2], tuple(phases))
        inner = (channel, *taps.weight) if is_shallow else (*taps.weight, channel)
        return where(taps.exists, packed.at((part * width + index[1], *inner), taps.exists), 0)

    def place_in_product(index: Shape) -> Shape:
        image, channel, *places = index
        part, col = unflatten(channel, (group, width))
        phases, cycles = map(mod, places, batch[1:]), map(floordiv, places, batch[1:])
        return flatten((part, *phases), batch), flatten((image, *cycles), rows), col

    left = tabulate((product(batch), product(rows), length), x.dtype, patch)
    right = tabulate((product(batch), width, length), w.dtype, filters)
    shape = (x.shape[0], w.shape[0], *(window.count for window in windows))
    x.axis_names = image_axes(x.rank)
    return described(view(multiply(left, right), shape, place_in_product), windows)


def _depthwise(x: Tensor, w: Tensor, windows: Sequence[Window], width: Size) -> Tensor:
    packed = transpose(w, [*range(1, w.rank), 0])

    def term(index: Shape, taps: Taps) -> Expr:
        return taps.read(x, index[0], floordiv(index[1], width)) * packed.at((0, *taps.weight, index[1]), taps.exists)

    return pointwise(lambda total: total, over_windows("sum", (x.shape[0], w.shape[0]), windows, term), dtype=x.dtype)


def kernel_of(w: Tensor, declared: Sequence[int]) -> Shape:
    if declared:
        require_shape(w, (*w.shape[:2], *declared), "W to match its kernel_shape")
    return tuple(declared) or w.shape[2:]


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return pointwise(operator.add, y, per_channel(bias, y)) if bias else y


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Tensor:
    windows = Sliding(strides, dilations, pads, auto_pad).windows(x.shape[2:], kernel_of(w, kernel_shape))
    return biased(convolve(x, w, windows, group), bias)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Tensor:
    # Some exporters list the batch and the channels too.
    counts = output_shape[2:] if len(output_shape) == x.rank else output_shape
    sliding = Sliding(strides, dilations, pads, auto_pad)
    windows = sliding.transposed(x.shape[2:], kernel_of(w, kernel_shape), output_padding, counts)
    depth, width, kernel = share_of(w.shape[0], group, "channels"), w.shape[1], w.shape[2:]
    by_filter = transpose(reshape(w, (group, depth, width, *kernel)), [0, 2, 1, *range(3, w.rank + 1)])
    return biased(convolve(x, reshape(by_filter, (group * width, depth, *kernel)), windows, group), bias)


@op("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Tensor:
    kernel = kernel_of(w, kernel_shape)
    windows = Sliding(strides, dilations, pads).windows(x.shape[2:], kernel)
    sharing, rank = share_of(x.shape[1], offset_group, "channels"), len(windows)
    taps_in_all, counts = offset_group * product(kernel), [window.count for window in windows]
    require_shape(
        offset, (x.shape[0], taps_in_all * rank, *counts), "offset to match kernel_shape and the output's size"
    )
    if mask:
        require_shape(mask, (x.shape[0], taps_in_all, *counts), "mask to match kernel_shape and the output's size")

    def sample(index: Shape, taps: Taps) -> Expr:
        tap = flatten((floordiv(index[1], sharing), *taps.weight), (offset_group, *kernel))
        shifts = [offset.at(replaced(index, 1, tap * rank + axis)) for axis in range(rank)]
        value = _interpolated(x, index[:2], taps.source, shifts)
        return value * mask.at(replaced(index, 1, tap)) if mask else value

    return biased(convolve(x, w, windows, group, sample), bias)


def _interpolated(x: Tensor, leading: Shape, origin: Shape, shifts: Sequence[Expr]) -> Expr:
    """`x` between its elements, at `origin` plus `shifts`, with zeros all round it."""

    def neighbours(start: Size, shift: Expr, length: Size) -> list[tuple[Size, Expr, Expr]]:
        whole = apply("floor", shift)
        below, found = whole + number(start, whole.dtype), []
        for at, share in ((below, 1 - (shift - whole)), (below + 1, shift - whole)):
            found.append((lookup(at.to(DType.INT64).clip(0, length - 1), length), (at >= 0) & (at < length), share))
        return found

    def corner(*sides: tuple[Size, Expr, Expr]) -> Expr:
        places, insides, shares = zip(*sides, strict=True)
        inside = all_of(insides)
        return where(inside, reduce(operator.mul, shares, x.at((*leading, *places), inside)), 0)

    return reduce(operator.add, (corner(*sides) for sides in every(*map(neighbours, origin, shifts, x.shape[2:]))))


@op("CausalConvWithState")
def causal_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    require_rank("its input", x, 3)
    require_rank("weight", w, 3)
    require_one_of("activation", activation, ("none", "silu", "swish"))
    require_shape(w, (x.shape[1], 1, w.shape[2]), "weight of shape [channels, 1, k]")
    require_at_most(1, w.shape[2], "a kernel that is not empty")
    require_at_least("dilation", dilation, 1)
    length, state = x.shape[2], (*x.shape[:2], (w.shape[2] - 1) * dilation)
    history = concat(past or full(state, 0, x.dtype), x, axis=2)
    require_equal(history.shape[2], state[2] + length, "past_state of length (k - 1) * dilation")
    y = biased(_depthwise(history, w, [Window(history.shape[2], length, w.shape[2], dilation=dilation)], 1), bias)
    if activation != "none":
        y = pointwise(lambda value: value * apply("sigmoid", value), y)
    return y, view(history, state, lambda index: replaced(index, 2, length + index[2]))


@op("Col2Im")
def col2im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Tensor:
    require_rank("its input", x, 3)
    image, block = tuple(sizes(image_shape, "extent")), sizes(block_shape, "block")
    for extent in image:
        require_at_least("each element of image_shape", extent, 0)
    cut = Sliding(strides, dilations, pads).windows(image, block)
    grid = [window.count for window in cut]
    require_equal(x.shape[2], product(grid), "input.shape[2] to be the number of blocks")
    channels = share_of(x.shape[1], product(block), "elements on axis 1")
    windows = [TransposedWindow(w.count, w.length, w.kernel, w.stride, w.dilation, w.before, w.after) for w in cut]

    def term(index: Shape, taps: Taps) -> Expr:
        row = flatten((index[1], *taps.weight), (channels, *block))
        value = x.at((index[0], row, flatten(taps.source, grid)), taps.inside)
        return value.to(DType.INT32) if x.dtype is DType.BOOL else value

    return converted(over_windows("sum", (x.shape[0], channels), windows, term), x.dtype)
