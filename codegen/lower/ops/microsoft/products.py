"""onnxruntime's products of 8-bit operands. Tensor cores multiply them as they are, and an epilogue scales them."""

import operator
from collections.abc import Sequence

from ....ir.build import reshape, tabulate, transpose
from ....ir.dtypes import DType
from ....ir.poly import Shape
from ....ir.scalars import Expr
from ....ir.tensors import Tensor
from ...broadcast import broadcast_to, pointwise
from ...registry import op
from ...scope import require, require_shape
from ...type_constraints import MICROSOFT, Bytes, Float32, Int32, Real, ResultBytes, WeightBytes
from ...values import is_uniform
from ..integer_convolution import scalar
from ..linear import as_matmul, swapped
from ..quantization import dynamic_quantize_linear, exact_product, from_zero, requantized
from ..recurrent import lstm
from .fused import plus_bias


def _rescaled(total: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    factor = broadcast_to(pointwise(operator.mul, a_scale, b_scale, dtype=a_scale.dtype.compute), total.shape)
    return pointwise(lambda value, by: value.to(by.dtype) * by, total, factor, dtype=b_scale.dtype)


@op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Bytes,
    b: WeightBytes,
    a_scale: Real,
    b_scale: Real,
    a_zero: Bytes | None = None,
    b_zero: WeightBytes | None = None,
    bias: Real | None = None,
) -> Tensor:
    def product(left: Tensor, right: Tensor) -> Tensor:
        return _rescaled(exact_product(left, right, a_zero, b_zero), a_scale, b_scale)

    return plus_bias(as_matmul(product, a, b), bias)


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Float32, b: WeightBytes, b_scale: Float32, b_zero: WeightBytes | None = None, bias: Float32 | None = None
) -> Tensor:
    levels, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(levels, b, scale, b_scale, zero, b_zero, bias)


@op("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Bytes,
    a_scale: Float32,
    a_zero: Bytes,
    b: WeightBytes,
    b_scale: Float32,
    b_zero: WeightBytes,
    c: Int32 | None = None,
    scale: Float32 | None = None,
    zero: ResultBytes | None = None,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    """`c` is in the steps of the product. With no scale of its own, the result is real."""
    require(a.rank == b.rank == 2, "A and B of rank 2")
    require(bool(scale) == bool(zero), "y_scale and y_zero_point together")
    total = exact_product(swapped(a) if trans_a else a, b if trans_b else swapped(b), scalar(a_zero), b_zero)
    total = pointwise(operator.add, total, broadcast_to(c, total.shape)) if c else total
    a_scale = pointwise(lambda step: alpha * step, scalar(a_scale))
    if scale and zero:
        return requantized(total, a_scale, b_scale, scalar(scale), scalar(zero))
    return _rescaled(total, a_scale, b_scale)


def _per_unit(parameter: Tensor, matrices: Tensor) -> Tensor:
    """A scale or a zero point for each direction, or for each of its units, as [directions, units]."""
    ways, units, _ = matrices.shape
    require_shape(
        parameter, (ways, units)[: max(parameter.rank, 1)], "a scale and a zero point per direction or per column"
    )
    return broadcast_to(reshape(parameter, (ways, 1)), (ways, units)) if parameter.rank == 1 else parameter


@op("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    x: Float32,
    w: WeightBytes,
    r: WeightBytes,
    bias: Float32 | None,
    lengths: Int32 | None,
    initial_h: Float32 | None,
    initial_c: Float32 | None,
    peepholes: Float32 | None,
    w_scale: Float32,
    w_zero: WeightBytes,
    r_scale: Float32,
    r_zero: WeightBytes,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Tensor]:
    """The input is quantized as a whole, and the state anew at each step."""
    require(w.rank == r.rank == 3, "W and R of rank 3")
    w, r = transpose(w, (0, 2, 1)), transpose(r, (0, 2, 1))

    def project(inputs: Tensor, rows: Tensor) -> Tensor:
        levels, step, origin = dynamic_quantize_linear(inputs)
        scale, zero = (reshape(_per_unit(each, w), rows.shape[:1]) for each in (w_scale, w_zero))
        is_centered = w.dtype is DType.INT8 and is_uniform(w_zero, 0)
        return _rescaled(exact_product(levels, rows, origin, None if is_centered else zero), step, scale)

    steps, origins = _per_unit(r_scale, r), _per_unit(r_zero, r)

    def recurrence(index: Shape) -> Expr:
        return from_zero(r.at(index), None if is_uniform(r_zero, 0) else origins.at(index[:2])) * steps.at(index[:2])

    return lstm(
        *(x, w, tabulate(r.shape, DType.FLOAT32, recurrence), bias, lengths, initial_h, initial_c, peepholes),
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
        multiply=project,
        quantizes_state=True,
    )
