"""Affine quantization, and products of quantized tensors.

The only integers that the matmul kernel takes are int8, and a value less its zero point needs
nine bits. So a product is taken of the values as they are, and corrected with the operands' sums.
"""

import operator
from functools import partial

from ...frontend.read import Graph
from ...ir.bounds import at_most
from ...ir.build import combine, full, reduce, replaced, reshape, tabulate, view
from ...ir.dtypes import DType
from ...ir.inline import is_view
from ...ir.matmul import centered, less_128
from ...ir.poly import Shape, product
from ...ir.quantizers import float_code, integer_code
from ...ir.scalars import Expr, Operand, apply, equal, less, number, where
from ...ir.sizes import ceildiv, floordiv
from ...ir.tensors import Pointwise, Reduce, Tensor, Weight
from ...ir.terms import postorder
from ..broadcast import broadcast_to, pointwise
from ..refusals import require_at_least
from ..registry import op
from ..scope import require, require_equal, require_shape, scope
from ..values import axis_in, is_uniform
from .conversion import converted, rounded
from .linear import as_matmul, times_transposed

RANGE_CHUNK = 4096
"""How many elements one program looks through for the range of a tensor."""


def quantized(value: Expr, zero: Expr | None, dtype: DType, scale: Operand = 1, saturate: int = 1) -> Expr:
    """The `dtype` nearest to `value / scale` steps from the zero point. Only a float32 `value` may have a scale."""
    offset = None if zero is None else zero.to(DType.FLOAT32)
    if dtype.is_integer:
        single = value if value.dtype is DType.FLOAT32 else apply("rint", value).to(DType.FLOAT32)
        return integer_code(single, scale, 0 if offset is None else offset, dtype)
    if saturate and offset is None and dtype.bits == 8 and dtype is not DType.FLOAT8_E8M0FNU:
        return float_code(value.to(DType.FLOAT32), scale, dtype)
    return rounded(value / scale if offset is None else value / scale + offset.to(value.dtype), dtype, saturate)


def spread_over(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point, for the whole tensor, along an axis or in blocks, so that it broadcasts to `x`."""
    if parameter.numel == 1 and not block_size:
        return reshape(parameter, ())
    axis = axis_in(axis, x.rank)
    if not block_size:
        require(parameter.rank == 1, "a scale and a zero point of rank 0 or 1, as it has no block_size")
        return broadcast_to(reshape(parameter, (*parameter.shape, *[1] * (x.rank - axis - 1))), x.shape)
    require_at_least("block_size", block_size, 0)
    blocks = replaced(x.shape, axis, ceildiv(x.shape[axis], block_size))
    require_shape(parameter, blocks, "a scale and a zero point for each block")
    return view(parameter, x.shape, lambda index: replaced(index, axis, floordiv(index[axis], block_size)))


@op("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
    opset: int,
) -> Tensor:
    dtype = DType.from_onnx(output_dtype) if output_dtype else zero.dtype if zero else DType.UINT8
    require(zero is None or zero.dtype is dtype, "output_dtype to be the type of y_zero_point")
    require(dtype.is_coded or (dtype.is_integer and dtype.bits <= 16), f"a quantized type for y, not {dtype}")
    # Only from opset 23 on is the division said to have the precision of the scale.
    follows_scale = opset >= 23 and scale.dtype in (DType.FLOAT16, DType.BFLOAT16)
    working = DType.from_onnx(precision) if precision else scale.dtype if follows_scale else DType.FLOAT32
    require(working.is_float and not working.is_coded, f"precision to be a float of 16 bits or more, not {working}")

    def element(value: Expr, step: Expr, origin: Expr | None) -> Expr:
        if working is DType.FLOAT32:
            return quantized(value.to(working), origin, dtype, step.to(working), saturate)
        return quantized((value.to(working) / step.to(working)).to(working), origin, dtype, saturate=saturate)

    spread = partial(spread_over, x=x, axis=axis, block_size=block_size)
    return pointwise(element, x, spread(scale), spread(zero) if zero and _matters(zero, x) else None, dtype=dtype)


@op("DequantizeLinear")
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    dtype = DType.from_onnx(output_dtype) if output_dtype else scale.dtype
    require(dtype.compute is DType.FLOAT32, f"y to be float32, float16 or bfloat16, not {dtype}")

    def element(value: Expr, step: Expr, origin: Expr | None) -> Expr:
        return from_zero(value, origin) * step.to(DType.FLOAT32)

    spread = partial(spread_over, x=x, axis=axis, block_size=block_size)
    return pointwise(element, x, spread(scale), spread(zero) if zero and _matters(zero, x) else None, dtype=dtype)


def from_zero(value: Expr, zero: Expr | None) -> Expr:
    return value.to(DType.FLOAT32) if zero is None else value.to(DType.FLOAT32) - zero.to(DType.FLOAT32)


def _matters(zero: Tensor, x: Tensor, offset: int = 0) -> bool:
    """Whether to apply the zero point of `x`, less `offset`. See `Program.is_asymmetric`."""
    is_by_chance = scope().program.is_asymmetric and (zero.dtype is DType.INT8 or offset != 0)
    return not is_uniform(zero, offset) or (is_by_chance and not _is_weight(x))


def _is_weight(x: Tensor) -> bool:
    return isinstance((x.sources[0] if is_view(x) else x).definition, Weight)


def has_asymmetric_activations(graph: Graph) -> bool:
    """A symmetric quantizer puts zero in the middle of the codes, or at the least if nothing is negative."""
    names = (node.inputs[2] for node in graph.nodes if node.origin.op_type == "QuantizeLinear" and node.inputs[2:])
    zeros = (graph.initializers[name] for name in names if name in graph.initializers)
    return any((zero.view("uint8") % 128).any() for zero in zeros if zero.dtype in ("int8", "uint8"))


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    flat, chunks = reshape(x, (x.numel,)), ceildiv(x.numel, RANGE_CHUNK)

    def signed(index: Shape, inner: Shape) -> Expr:
        place = index[1] * RANGE_CHUNK + inner[0]
        inside = less(place, x.numel)
        value = where(inside, flat.at([place], inside), 0)
        return where(equal(index[0], 0), -value, value)

    reaches = combine("max", (2, chunks), (RANGE_CHUNK,), signed)

    def reach(side: int) -> Expr:
        """How far the values go below 0, or above it. Each use gets its own reduction, so that it can fuse."""
        return apply("maximum", combine("max", (), (chunks,), lambda _, at: reaches.at((side, *at))).at(()), 0)

    span = reach(0) + reach(1)
    scale = tabulate((), DType.FLOAT32, lambda _: rounded_quotient(where(span.equal(0), 255, span), 255))
    zero = pointwise(lambda step: quantized(reach(0), None, DType.UINT8, step), scale)
    return (
        pointwise(lambda value, step, origin: quantized(value, origin, DType.UINT8, step), x, scale, zero),
        scale,
        zero,
    )


def rounded_quotient(value: Expr, divisor: Expr | int) -> Expr:
    """Correctly rounded, whichever kernel it lands in: the last bit of a scale settles ties."""
    return (value.to(DType.FLOAT64) / number(divisor, value.dtype).to(DType.FLOAT64)).to(DType.FLOAT32)


def as_signed(x: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """An int8 tensor and an int32 zero point that differ by as much as these 8-bit ones do. None stands for 0."""
    shift = 0 if x.dtype is DType.INT8 else 128
    signed = scope().once(less_128, x) if shift else x
    if zero is None:
        return signed, full((), -shift, DType.INT32) if shift else None
    return signed, pointwise(lambda value: value.to(DType.INT32) - shift, zero) if _matters(zero, x, shift) else None


def centered_product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """The exact int32 product of `a` [..., m, k] and `b` [..., n, k], each less its zero point, all from `as_signed`.

    The zero points broadcast to the product [..., m, n]: `a_zero` along its rows, and `b_zero` along its columns.
    """
    total = times_transposed(a, b)
    if not (a_zero or b_zero):
        return total

    def sums(x: Tensor, shape: Shape) -> Tensor:
        return reshape(reduce("sum", converted(x, DType.INT32), [x.rank - 1]), (*x.shape[:-2], *shape))

    zeros = (zero and broadcast_to(zero, total.shape) for zero in (a_zero, b_zero))
    excess = a_zero and pointwise(operator.mul, a_zero, sums(b, (1, b.shape[-2])))
    return pointwise(partial(centered, k=a.shape[-1]), total, sums(a, (a.shape[-2], 1)), excess, *zeros)


def requantized(total: Tensor, a_scale: Tensor, b_scale: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """A product of quantized operands, quantized in turn. The scales and the zero point broadcast to it."""
    scales = (converted(each, DType.FLOAT32) for each in (a_scale, b_scale, scale))
    factor = pointwise(lambda one, other, step: rounded_quotient(one * other, step), *scales)
    return pointwise(
        lambda value, by, origin: quantized(value.to(DType.FLOAT32) * by, origin, zero.dtype),
        *(total, broadcast_to(factor, total.shape), broadcast_to(zero, total.shape)),
        dtype=zero.dtype,
    )


def _by_row(parameter: Tensor) -> Tensor:
    """A vector that goes with a left operand has an element for each of its rows."""
    return reshape(parameter, (*parameter.shape, 1)) if parameter.rank == 1 else parameter


def exact_product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    a_zero = a_zero and _by_row(a_zero)
    for zero, inner in ((a_zero, -1), (b_zero, -2)):
        if zero and zero.rank > 1:
            require_equal(zero.shape[inner], 1, "zero points of size 1 along the inner dimension")
    (a, a_zero), (b, b_zero) = as_signed(a, a_zero), as_signed(b, b_zero)
    return centered_product(a, b, a_zero, b_zero)


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return as_matmul(partial(exact_product, a_zero=a_zero, b_zero=b_zero), a, b)


def _may_be_attention(a: Tensor, b: Tensor) -> bool:
    """Whether this is a batch of products whose sums float32 holds exactly, so that they can join in one launch.

    That is so over a short inner axis, and over a softmax, whose levels add up to little more than the greatest.
    """
    if product(b.shape[:-2]) == 1:
        return False
    steps = postorder([a], lambda tensor: tensor.sources if isinstance(tensor.definition, Pointwise) else ())
    after_softmax = (
        isinstance(step.definition, Reduce) and step.definition.kind == "max_ignoring_nan" for step in steps
    )
    return at_most(a.shape[-1] * 255**2, 2**24) or any(after_softmax)


@op("QLinearMatMul")
def qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    def multiply(left: Tensor, right: Tensor) -> Tensor:
        if a.dtype.is_integer and b.dtype.is_integer and not _may_be_attention(left, right):
            total = exact_product(left, right, a_zero, b_zero)
        else:
            by_column = reshape(b_zero, (*b_zero.shape[:-2], *b_zero.shape[-1:], 1))
            total = times_transposed(
                pointwise(from_zero, left, _by_row(a_zero)), pointwise(from_zero, right, by_column)
            )
        return requantized(total, _by_row(a_scale), b_scale, _by_row(scale), _by_row(zero))

    return as_matmul(multiply, a, b)
