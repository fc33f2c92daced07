"""Quantizers, as expressions and as tensors."""

import ml_dtypes

from .dtypes import DType
from .scalars import Apply, Const, Expr, Operand, apply
from .tensors import Pointwise, Tensor
from .terms import Term, walk

QUANTIZERS = frozenset({"quantize", "quantize_float"})


def integer_code(value: Expr, scale: Operand, zero: Operand, dtype: DType) -> Expr:
    """The `dtype` nearest to `value / scale + zero`. Chips disagree on what a NaN converts to. Here it is the least."""
    return apply("quantize", value, scale, zero, *dtype.limits).to(dtype)


def float_code(value: Expr, scale: Operand, dtype: DType) -> Expr:
    """The finite `dtype` nearest to `value / scale`."""
    return apply("quantize_float", value, scale, float(ml_dtypes.finfo(dtype.numpy).max)).to(dtype)


def is_coarse(term: Term) -> bool:
    """Whether it is a quantizer of 8 bits or fewer, whose steps are larger than the error of a 16-bit float."""
    match term:
        case Apply("quantize", (*_, Const(greatest))):
            return greatest < 2**8
    return isinstance(term, Apply) and term.op == "quantize_float"


def is_quantizer(tensor: Tensor) -> bool:
    """Whether it holds the codes of such a quantizer."""
    own = tensor.definition
    return tensor.dtype.bits <= 8 and isinstance(own, Pointwise) and any(map(is_coarse, walk(own.body)))
