"""Softmax and the norms. Each is spelled as pointwise steps and reductions, which fusion makes one kernel."""

import operator
from collections.abc import Sequence

from ...ir.build import reduce, reshape, tabulate, view
from ...ir.dtypes import DType
from ...ir.indexing import flatten, permuted
from ...ir.poly import product
from ...ir.scalars import Expr, apply, number, where
from ...ir.sizes import floordiv
from ...ir.tensors import Tensor
from ..broadcast import broadcast_to, pointwise
from ..refusals import require_at_least
from ..registry import op
from ..scope import require_shape
from ..values import axes_in, axis_in, is_uniform
from .channels import per_channel, share_of, spatial_axes
from .conversion import converted
from .pooling import lp_norm, pooled
from .reduction import mean, square
from .windows import Window


def _softmax_axes(x: Tensor, axis: int | None, opset: int) -> Sequence[int]:
    """Before opset 13, the input was seen as a matrix that is split at `axis`."""
    if opset >= 13:
        return [axis_in(-1 if axis is None else axis, x.rank)]
    return range(axis_in(1 if axis is None else axis, x.rank), x.rank)


def _exponentials(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """`x` less its maximum, the exponential of that, and the sum of those."""
    shifted = pointwise(operator.sub, x, reduce("max_ignoring_nan", x, axes), dtype=x.dtype.compute)
    exponentials = pointwise(lambda value: apply("exp", value), shifted)
    return shifted, exponentials, reduce("sum", exponentials, axes)


@op("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, opset: int = 13) -> Tensor:
    _, exponentials, total = _exponentials(x, _softmax_axes(x, axis, opset))
    return pointwise(operator.truediv, exponentials, total, dtype=x.dtype)


@op("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int = 13) -> Tensor:
    shifted, _, total = _exponentials(x, _softmax_axes(x, axis, opset))
    return pointwise(operator.sub, shifted, pointwise(lambda value: apply("log", value), total), dtype=x.dtype)


@op("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, opset: int = 13) -> Tensor:
    axes = _softmax_axes(x, axis, opset)
    extents = permuted(x.shape, axes)
    places = tabulate(x.shape, DType.INT64, lambda index: number(flatten(permuted(index, axes), extents)))

    def place_if_max(place: Expr, value: Expr, maximum: Expr) -> Expr:
        return where(value.equal(maximum) | value.is_nan(), place, product(extents))

    first = reduce("min", pointwise(place_if_max, places, x, reduce("max", x, axes)), axes)
    return pointwise(lambda place, hot: place.equal(hot).to(x.dtype.compute), places, first, dtype=x.dtype)


def centered(x: Tensor, average: Tensor) -> Tensor:
    return pointwise(operator.sub, x, average, dtype=x.dtype.compute)


def inverse_rms(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return pointwise(lambda power: 1 / apply("sqrt", power + epsilon), mean(square(x), axes))


def rescaled(x: Tensor, factor: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    compute = scale.dtype.compute
    scaled = pointwise(
        lambda value, by, gain: (value * by).to(compute) * gain,
        *(x, factor, broadcast_to(scale, x.shape)),
        dtype=scale.dtype,
    )
    return pointwise(operator.add, scaled, broadcast_to(bias, x.shape)) if bias else scaled


@op("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    axes, stash = range(axis_in(axis, x.rank), x.rank), DType.from_onnx(stash_type)
    average = mean(x, axes)
    deviation = centered(x, average)
    factor = inverse_rms(deviation, axes, epsilon)
    return rescaled(deviation, factor, scale, bias), converted(average, stash), converted(factor, stash)


@op("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return rescaled(x, inverse_rms(x, range(axis_in(axis, x.rank), x.rank), epsilon), scale)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    deviation = centered(x, mean(x, axes))
    return pointwise(operator.mul, deviation, inverse_rms(deviation, axes, epsilon))


def _affine(x: Tensor, scale: Tensor, bias: Tensor, dtype: DType) -> Tensor:
    return pointwise(lambda value, gain, shift: value * gain + shift, x, scale, bias, dtype=dtype)


@op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    standard, gain, shift = _standardized(x, spatial_axes(x), epsilon), per_channel(scale, x), per_channel(bias, x)
    # Torch exports a group norm as this operator with neither, and then scales each channel.
    is_plain = is_uniform(scale, 1) and is_uniform(bias, 0)
    return (
        pointwise(lambda value: value, standard, dtype=x.dtype) if is_plain else _affine(standard, gain, shift, x.dtype)
    )


@op("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Tensor:
    area = product(permuted(x.shape, spatial_axes(x)))
    depth = share_of(x.shape[1], num_groups, "channels")

    def spread(values: Tensor) -> Tensor:
        """Before opset 21, the channels of a group shared one value."""
        if opset >= 21:
            return per_channel(values, x)
        require_shape(values, (num_groups,), "scale and bias of shape [num_groups] before opset 21")
        return per_channel(view(values, x.shape[1:2], lambda index: [floordiv(index[0], depth)]), x)

    groups = _standardized(reshape(x, (x.shape[0], num_groups, depth * area)), [2], epsilon)
    return _affine(reshape(groups, x.shape), spread(scale), spread(bias), x.dtype)


@op("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    opset: int,
    outputs: int,
) -> list[Tensor]:
    images = reshape(x, (*x.shape, 1)) if x.rank == 1 else x
    axes = [0, *spatial_axes(images)] if spatial else [0]
    gain, shift, average, variance = (
        converted(per_channel(values, images, images.rank - len(axes)), x.dtype.compute)
        for values in (scale, bias, running_mean, running_var)
    )
    statistics = []
    # Before opset 14, asking for the statistics is what meant training.
    if training_mode or (opset < 14 and outputs > 1):
        before, average = (average, variance), mean(images, axes)
        variance = mean(square(centered(images, average)), axes)
        statistics = [
            pointwise(lambda old, new: old * momentum + new * (1 - momentum), *pair)
            for pair in zip(before, (average, variance), strict=True)
        ] + [average, variance]
    # With fixed statistics, these two fold into weights.
    factor = pointwise(lambda by, spread: by / apply("sqrt", spread + epsilon), gain, variance)
    offset = pointwise(lambda to, middle, by: to - middle * by, shift, average, factor)
    y = reshape(_affine(images, factor, offset, x.dtype), x.shape)
    return [y, *(converted(reshape(each, running_mean.shape), running_mean.dtype) for each in statistics)]


@op("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    chosen = axes_in(axes, x.rank) or range(x.rank)
    deviation = centered(x, mean(x, chosen))
    # The operator's function body adds epsilon to the standard deviation, not to the variance.
    spread = pointwise(lambda variance: apply("sqrt", variance) + epsilon, mean(square(deviation), chosen))
    return pointwise(operator.truediv, deviation, spread, dtype=x.dtype)


@op("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = lp_norm(x, [axis_in(axis, x.rank)], p)
    return pointwise(lambda value, length: where(length.equal(0), 0, value / length), x, norm)


@op("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    require_at_least("size", size, 1)
    alone = [Window(x.shape[axis], x.shape[axis]) for axis in spatial_axes(x)]
    neighbours = Window(x.shape[1], x.shape[1], size, before=(size - 1) // 2)
    energy = pooled("sum", x, [neighbours, *alone], lambda value: value * value)
    return pointwise(lambda value, total: value / apply("pow", bias + alpha / size * total, beta), x, energy)
