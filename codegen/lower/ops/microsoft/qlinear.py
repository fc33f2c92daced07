"""onnxruntime's QLinear operators. Each is an ordinary operator between a dequantization and a quantization."""

from collections.abc import Callable, Sequence
from functools import partial

from ....ir.build import reshape
from ....ir.dtypes import DType
from ....ir.scalars import Expr, apply, number, where
from ....ir.tensors import Tensor
from ...broadcast import pointwise
from ...refusals import require_rank
from ...registry import op
from ...scope import require
from ...type_constraints import MICROSOFT, Bool, Bytes, Float32, Int32, Levels, Real, ResultBytes, WeightBytes
from ...values import axes_in
from .. import integer_convolution, quantization, unary
from ..integer_convolution import scalar
from ..normalization import softmax
from ..pooling import average_pool, global_average_pool
from ..quantization import from_zero, quantized, rounded_quotient
from ..reduction import mean
from ..slicing import concat
from .layouts import to_channels_first, to_channels_last


@op("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(x: Real, scale: Real, zero: Levels | None = None, *, axis: int = 1) -> Tensor:
    return quantization.quantize_linear(x, scale, zero, axis=axis, opset=21)


@op("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(x: Levels, scale: Real, zero: Levels | None = None, *, axis: int = 1) -> Tensor:
    return quantization.dequantize_linear(x, scale, zero, axis=axis)


def dequantized(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return dequantize_linear(x, scalar(scale), zero and scalar(zero))


def _levels(y: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return pointwise(
        lambda value, step, origin: quantized(value, origin, dtype, step), y, scalar(scale), zero and scalar(zero)
    )


def _sum(a: Expr, a_step: Expr, a_zero: Expr, b: Expr, b_step: Expr, b_zero: Expr, step: Expr, zero: Expr) -> Expr:
    a_ratio, b_ratio = rounded_quotient(a_step, step), rounded_quotient(b_step, step)
    return a * a_ratio + (b * b_ratio + (zero - (a_ratio * a_zero + b_ratio * b_zero)))


def _product(a: Expr, a_step: Expr, a_zero: Expr, b: Expr, b_step: Expr, b_zero: Expr, step: Expr, zero: Expr) -> Expr:
    return (a - a_zero) * (b - b_zero) * rounded_quotient(a_step * b_step, step) + zero


def _arithmetic(
    formula: Callable[..., Expr],
    a: Bytes,
    a_scale: Float32,
    a_zero: Bytes | None,
    b: Bytes,
    b_scale: Float32,
    b_zero: Bytes | None,
    scale: Float32,
    zero: Bytes | None = None,
) -> Tensor:
    """The formulas work in ratios of scales. Those are often exactly 1 or 1/2, and then a tie must stay a tie."""

    def level(*values: Expr | None) -> Expr:
        reals = (number(0, DType.FLOAT32) if value is None else value.to(DType.FLOAT32) for value in values)
        return quantized(formula(*reals), None, a.dtype)

    def scalars(*parameters: Tensor | None) -> list[Tensor | None]:
        return [each and scalar(each) for each in parameters]

    return pointwise(level, a, *scalars(a_scale, a_zero), b, *scalars(b_scale, b_zero, scale, zero))


op("QLinearAdd", domain=MICROSOFT)(partial(_arithmetic, _sum))
op("QLinearMul", domain=MICROSOFT)(partial(_arithmetic, _product))


@op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Bool,
    a: Bytes,
    a_scale: Float32,
    a_zero: Bytes,
    b: Bytes,
    b_scale: Float32,
    b_zero: Bytes,
    scale: Float32,
    zero: Bytes,
) -> Tensor:
    chosen = pointwise(where, condition, dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero))
    return _levels(chosen, scale, zero, a.dtype)


@op("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    x: Bytes, x_scale: Float32, x_zero: Bytes | None, scale: Float32, zero: Bytes | None = None
) -> Tensor:
    return _levels(pointwise(unary.sigmoid, dequantized(x, x_scale, x_zero)), scale, zero, x.dtype)


@op("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    x: Bytes, x_scale: Float32, x_zero: Bytes | None, scale: Float32, zero: Bytes | None = None, *, alpha: float = 0.01
) -> Tensor:
    return _levels(
        pointwise(partial(unary.leaky_relu, alpha=alpha), dequantized(x, x_scale, x_zero)), scale, zero, x.dtype
    )


@op("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Bytes, x_scale: Float32, x_zero: Bytes | None, scale: Float32, zero: Bytes, *, opset: int, axis: int = -1
) -> Tensor:
    """Here `opset` is an attribute: that of the Softmax which was quantized."""

    def level(share: Expr, step: Expr, origin: Expr) -> Expr:
        # onnxruntime gives a share of 1 a whole number of steps, rounded down: 254 for the usual scale of 1/255.
        return quantized(share * apply("floor", rounded_quotient(number(1, step.dtype), step)), origin, x.dtype)

    shares = softmax(dequantized(x, x_scale, x_zero), axis=axis, opset=opset)
    return pointwise(level, shares, scalar(scale), scalar(zero))


@op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Float32, zero: Bytes, *inputs: Tensor, axis: int) -> Tensor:
    dtypes = [each.dtype for each in inputs]
    in_threes = bool(inputs) and dtypes == [zero.dtype, DType.FLOAT32, zero.dtype] * (len(inputs) // 3)
    require(in_threes, f"each input as a tensor of {zero.dtype}, a float32 scale and a zero point of {zero.dtype}")
    pieces = map(dequantized, inputs[::3], inputs[1::3], inputs[2::3])
    return _levels(concat(*pieces, axis=axis), scale, zero, zero.dtype)


def _averaged(
    average: Callable[[Tensor], Tensor],
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
) -> Tensor:
    """Average the quantized values themselves. Their sums are exact, which keeps the ties that equal scales give."""
    means = average(pointwise(from_zero, x, x_zero and scalar(x_zero)))
    ratio = pointwise(rounded_quotient, scalar(x_scale), scalar(scale))
    return pointwise(
        lambda value, by, origin: quantized(value * by, origin, x.dtype), means, ratio, zero and scalar(zero)
    )


@op("QLinearReduceMean", domain=MICROSOFT)
def qlinear_reduce_mean(
    x: Bytes,
    x_scale: Float32,
    x_zero: Bytes | None,
    scale: Float32,
    zero: Bytes | None = None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Tensor:
    chosen = axes_in(axes, x.rank) or range(x.rank)
    y = _averaged(lambda levels: mean(levels, chosen), x, x_scale, x_zero, scale, zero)
    return y if keepdims else reshape(y, [extent for axis, extent in enumerate(y.shape) if axis not in chosen])


def _on_images(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    """`function` takes and gives its channels first."""
    require_rank("its input", x, least=3)
    if not channels_last:
        return function(x)
    return to_channels_last(function(to_channels_first(x)))


@op("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    x: Bytes, x_scale: Float32, x_zero: Bytes, scale: Float32, zero: Bytes, *, channels_last: int = 0
) -> Tensor:
    return _averaged(
        partial(_on_images, global_average_pool, channels_last=channels_last), x, x_scale, x_zero, scale, zero
    )


@op("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    x: Bytes,
    x_scale: Float32,
    x_zero: Bytes | None,
    scale: Float32,
    zero: Bytes | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Tensor:
    pool = partial(average_pool, kernel_shape=kernel_shape, strides=strides, pads=pads, auto_pad=auto_pad)
    pool = partial(pool, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    return _averaged(partial(_on_images, pool, channels_last=channels_last), x, x_scale, x_zero, scale, zero)


@op("QLinearConv", domain=MICROSOFT)
def qlinear_conv(
    x: Bytes,
    x_scale: Float32,
    x_zero: Bytes,
    w: WeightBytes,
    w_scale: Float32,
    w_zero: WeightBytes,
    scale: Float32,
    zero: ResultBytes,
    bias: Int32 | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
) -> Tensor:
    def convolved(images: Tensor) -> Tensor:
        return integer_convolution.qlinear_conv(
            *(images, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias),
            group=group,
            kernel_shape=kernel_shape,
            strides=strides,
            dilations=dilations,
            pads=pads,
            auto_pad=auto_pad,
        )

    return _on_images(convolved, x, channels_last)
