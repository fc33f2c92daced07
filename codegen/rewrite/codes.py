"""A product of dequantized 8-bit values by dequantized 8-bit weights is taken of their codes, and scaled afterwards.

QDQ files spell every quantized layer in this way, and tensor cores take int8 and float8 at their best rate.
A product of two activations stays real, so that it can still become part of an attention.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from functools import cache, partial

from ..ir.bounds import at_most
from ..ir.build import reduce, reshaped_index, tabulate
from ..ir.dtypes import DType
from ..ir.evaluate import is_static
from ..ir.inline import inline, is_view
from ..ir.matmul import centered, less_128, matmul_call
from ..ir.poly import Shape, Size
from ..ir.program import Program
from ..ir.scalars import TRUE, Apply, Cast, Const, Expr, is_const, number, where
from ..ir.tensors import Function, KernelCall, Load, Pointwise, Tensor, TileFunction, call_of
from ..ir.terms import postorder, walk

CODES = (DType.INT8, DType.UINT8, DType.FLOAT8_E4M3FN)
MAX_INT8_DEPTH = 2**31 // 255**2
"""A sum of more products than this could overflow int32."""


@dataclass(frozen=True)
class Quantized:
    """An operand that is `(codes - zero) * scale`, where only the int8 or float8 codes vary along the sum."""

    codes: Tensor
    zero: Function
    scale: Function


def multiply_codes(program: Program) -> None:
    constant: set[Tensor] = set()
    dequantized: set[Tensor] = set()
    # Layers that read one tensor share its signed copy, if they run in one segment.
    signed = cache(lambda codes, _segment: _signed(codes))
    for tensor in program.tensors():
        if constant.issuperset(tensor.sources) and is_static(tensor):
            constant.add(tensor)
        if isinstance(tensor.definition, Pointwise) and tensor.dtype.compute is DType.FLOAT32:
            if any(source.dtype in CODES or source in dequantized for source in tensor.sources):
                dequantized.add(tensor)
        elif (call := call_of(tensor, "matmul")) and _may_be_layer(call, constant, dequantized):
            in_segment = partial(signed, _segment=tensor.segment)
            a, b = (_quantized(call.hooks[name], dequantized, in_segment) for name in "ab")
            if a and b and a.codes.dtype is b.codes.dtype:
                _redefine(tensor, a, b, program.is_asymmetric)


def _may_be_layer(call: KernelCall, constant: Set[Tensor], dequantized: Set[Tensor]) -> bool:
    has_weights = any(constant >= set(hook.sources) for hook in call.hooks.values())
    return has_weights and dequantized >= set(call.sources) and at_most(call.hooks["a"].extents[2], MAX_INT8_DEPTH)


def _signed(codes: Tensor) -> Tensor:
    return replace(less_128(codes), origins=codes.origins) if codes.dtype is DType.UINT8 else codes


def _quantized(operand: TileFunction, dequantized: Set[Tensor], signed: Callable[[Tensor], Tensor]) -> Quantized | None:
    def is_bypassed(tensor: Tensor) -> bool:
        return tensor in dequantized or is_view(tensor)

    value, inside = _without_padding(inline(operand.body, is_bypassed))
    value, scale = _operands_of(value, "mul", identity=1)
    value, real_zero = _operands_of(value, "sub", identity=0)
    if not (isinstance(value, Cast) and isinstance(load := value.value, Load) and load.tensor.dtype in CODES):
        return None
    if (zero := _signed_zero(real_zero, load.dtype)) is None or operand.axes[2] in zero.free | scale.free:
        return None
    if any(isinstance(term, Load) and term.guard is not TRUE for term in walk(zero, scale)):
        return None
    code = signed(load.tensor).at(load.indices, load.guard)
    codes = Tensor(operand.extents, code.dtype, Pointwise(operand.axes, where(inside, code, zero.to(code.dtype))))
    steps = postorder(operand.sources, lambda tensor: tensor.sources if is_bypassed(tensor) else ())
    codes.origins = tuple(origin for step in steps if is_bypassed(step) for origin in step.origins)
    return Quantized(codes, Function(operand.axes[:2], zero), Function(operand.axes[:2], scale))


def _without_padding(value: Expr) -> tuple[Expr, Expr]:
    """The value that has zeros round it, and where it holds."""
    inside: Expr = TRUE
    while isinstance(value, Apply) and value.op == "where" and is_const(value.args[2], 0):
        inside &= value.args[0]
        value = value.args[1]
    return value, inside


def _operands_of(value: Expr, op: str, identity: int) -> tuple[Expr, ...]:
    return value.args if isinstance(value, Apply) and value.op == op else (value, number(identity, value.dtype))


def _signed_zero(real: Expr, dtype: DType) -> Expr | None:
    """The int32 zero point that goes with the signed codes, if `real` is a value of `dtype`. A float's must be 0."""
    if dtype.is_float:
        return number(0, DType.INT32) if is_const(real, 0) else None
    least, greatest = map(int, dtype.limits)
    is_code = isinstance(real, Cast) and real.value.dtype is dtype
    if is_code or (isinstance(real, Const) and real.value in range(least, greatest + 1)):
        return (real.value if isinstance(real, Cast) else real).to(DType.INT32) - (least + 128)
    return None


def _redefine(product: Tensor, a: Quantized, b: Quantized, is_asymmetric: bool) -> None:
    (batch, m, k), n = a.codes.shape, b.codes.shape[1]
    total = matmul_call(a.codes, b.codes, (batch, m, n, k), product.shape)
    a_sums, b_sums = _sums(a.codes), _sums(b.codes)
    has_a_zero = (is_asymmetric and a.codes.dtype.is_integer) or not is_const(a.zero.body, 0)
    has_b_zero = not is_const(b.zero.body, 0)

    def joint(left: Function, right: Callable[[Size, Size], Expr]) -> Callable[[Size, Size, Size], Expr]:
        """A product of a value for each row and one for each column. It usually folds into a weight."""
        by_row, dtype = left.axes[1] in left.body.free, left.body.dtype
        table = tabulate((batch, m if by_row else 1, n), dtype, lambda at: left(at[:2]) * right(*at[::2]))
        return lambda group, row, col: table.at((group, row * by_row, col))

    excess = joint(a.zero, lambda group, col: b_sums.at((group, col, 0)))
    scale = joint(a.scale, lambda group, col: b.scale((group, col)))

    def element(index: Shape) -> Expr:
        place = group, row, col = reshaped_index(index, product.shape, (batch, m, n))
        a_zero, shift = (a.zero((group, row)), excess(*place)) if has_a_zero else (None, None)
        b_zero = b.zero((group, col)) if has_b_zero else None
        exact = centered(total.at(index), a_sums.at((group, row, 0)), shift, a_zero, b_zero, k)
        return exact.to(DType.FLOAT32) * scale(*place)

    product.definition = tabulate(product.shape, product.dtype, element).definition
    for tensor in list(postorder([product], lambda each: [new for new in each.sources if new.segment is None])):
        tensor.segment, tensor.origins = product.segment, tensor.origins or product.origins


def _sums(codes: Tensor) -> Tensor:
    return reduce("sum", tabulate(codes.shape, DType.INT32, lambda index: codes.at(index).to(DType.INT32)), [2])
