"""Convolutions of quantized tensors. Their padding stands for a real 0, so it holds the zero point."""

from collections.abc import Sequence
from typing import Any

from ...ir.build import reshape
from ...ir.dtypes import DType
from ...ir.poly import Shape
from ...ir.scalars import Expr, where
from ...ir.tensors import Tensor
from ..broadcast import pointwise
from ..registry import op
from ..scope import require_shape
from ..values import element
from .channels import share_of
from .convolution import biased, convolve, is_depthwise, kernel_of
from .quantization import as_signed, centered_product, requantized
from .windows import Sliding, Taps


def scalar(parameter: Tensor) -> Tensor:
    element(parameter)  # Only to check that it has one element.
    return reshape(parameter, ())


def _per_filter(parameter: Tensor, w: Tensor, shape: Shape) -> Tensor:
    """A scale or a zero point of the weights, as a scalar or else in `shape`."""
    if parameter.numel == 1:
        return scalar(parameter)
    require_shape(parameter, w.shape[:1], "w_scale and w_zero_point with one element, or one per output channel")
    return reshape(parameter, shape)


def _less_zero(x: Tensor, zero: Tensor | None) -> Tensor:
    def difference(value: Expr, origin: Expr | None) -> Expr:
        return value.to(DType.INT32) - (0 if origin is None else origin.to(DType.INT32))

    return pointwise(difference, x, zero)


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Tensor:
    windows = Sliding(strides, dilations, pads, auto_pad).windows(x.shape[2:], kernel_of(w, kernel_shape))
    if is_depthwise(w, group):
        w_zero = w_zero and _per_filter(w_zero, w, (w.shape[0], *[1] * (w.rank - 1)))
        return convolve(_less_zero(x, x_zero and scalar(x_zero)), _less_zero(w, w_zero), windows, group)
    (x, x_zero), (w, w_zero) = as_signed(x, x_zero), as_signed(w, w_zero)
    x_zero = x_zero and scalar(x_zero)
    w_zero = w_zero and _per_filter(w_zero, w, (group, 1, share_of(w.shape[0], group, "filters")))
    padding = x_zero and pointwise(lambda zero: zero.to(DType.INT8), x_zero)

    def sample(index: Shape, taps: Taps) -> Expr:
        return where(taps.inside, taps.read(x, *index[:2]), padding.at(()) if padding else 0)

    return convolve(x, w, windows, group, sample, lambda a, b: centered_product(a, b, x_zero, w_zero))


@op("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    total = biased(conv_integer(x, w, x_zero, w_zero, **geometry), bias)
    w_scale = _per_filter(w_scale, w, (w.shape[0], *[1] * (w.rank - 2)))
    return requantized(total, scalar(x_scale), w_scale, scalar(scale), scalar(zero))
