"""Scaling by statistics of the same tensor. Each is plain maps and reductions, which fusion makes one kernel."""

import operator
from collections.abc import Sequence

from ...ir.build import reduce
from ...ir.dtypes import DType
from ...ir.scalars import apply
from ...ir.tensors import Tensor
from ..broadcast import broadcast_to, pointwise
from ..registry import op
from ..values import axis_in
from .conversion import converted
from .reduction import mean, square


def _softmax_axes(x: Tensor, axis: int | None, opset: int) -> Sequence[int]:
    """Before opset 13, the input was seen as a matrix that is split at `axis`."""
    if opset >= 13:
        return [axis_in(-1 if axis is None else axis, x.rank)]
    return range(axis_in(1 if axis is None else axis, x.rank), x.rank)


def _exponentials(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """`x` less its peak, the exponential of that, and the sum of those."""
    shifted = pointwise(operator.sub, x, reduce("peak", x, axes), dtype=x.dtype.compute)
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


def centered(x: Tensor, average: Tensor) -> Tensor:
    return pointwise(operator.sub, x, average, dtype=x.dtype.compute)


def inverse_rms(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return pointwise(lambda power: 1 / apply("sqrt", power + epsilon), mean(square(x), axes))


def _rescaled(x: Tensor, factor: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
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
    return _rescaled(deviation, factor, scale, bias), converted(average, stash), converted(factor, stash)


@op("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return _rescaled(x, inverse_rms(x, range(axis_in(axis, x.rank), x.rank), epsilon), scale)
