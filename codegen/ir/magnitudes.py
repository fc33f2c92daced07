"""How large each tensor's values are, as far as the graph's constants and its arithmetic tell.

Inputs and the results of products are taken to be of about the size of 1, as a trained network keeps them.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import ml_dtypes
import numpy as np

from .dtypes import Array, DType
from .exactness import float_operands
from .paging import pieces
from .scalars import Apply, Cast, Const, Expr
from .tensors import KernelCall, Load, Pointwise, Reduce, Result, Tensor, Weight, WindowReduction, is_sum
from .terms import Term, postorder

DYNAMIC_LENGTH_BITS = 24
"""A sum along a dynamic axis is taken to have at most two to this power of terms."""

_BOUNDED = frozenset({"sigmoid", "cos", "acos", "acosh", "log"})
_ODD_AND_BOUNDED = frozenset({"tanh", "erf", "sin", "tan", "asin", "atan", "asinh", "atanh", "log1p", "expm1"})
"""Near 0 these are about their argument, and elsewhere about 1."""
_EXPONENTIAL = frozenset({"exp", "sinh", "cosh", "pow"})


@dataclass(frozen=True)
class Magnitude:
    least: float
    """The largest finite element is at least two to this power."""
    most: float
    """And at most two to this one."""
    degree: float = 0
    """If the activations grow, it grows as this power of them. A square's is 2, and a norm's is 0."""

    @property
    def is_zero(self) -> bool:
        return self.most == -math.inf

    def __mul__(self, other: "Magnitude") -> "Magnitude":
        return Magnitude(self.least + other.least, self.most + other.most, self.degree + other.degree)

    def __pow__(self, exponent: float) -> "Magnitude":
        if self.is_zero:
            return self
        least, most = sorted([self.least * exponent, self.most * exponent])
        return Magnitude(least, most, self.degree * exponent)


ZERO, UNIT, ACTIVATION = Magnitude(-math.inf, -math.inf), Magnitude(0, 0), Magnitude(0, 0, 1)


class Magnitudes:
    """Those of a program's float tensors, held against the range of the 16-bit type `narrow`."""

    def __init__(self, tensors: Sequence[Tensor], narrow: DType) -> None:
        limits = ml_dtypes.finfo(narrow.numpy)
        self._lowest, self._highest = math.log2(limits.smallest_normal), math.log2(limits.max)
        self._of: dict[Tensor, Magnitude] = {}
        for tensor in tensors:
            if tensor.dtype.is_float:
                self._of[tensor] = self._of_tensor(tensor)

    def is_out_of_range(self, tensor: Tensor) -> bool:
        """Whether it would overflow, or lose its digits to underflow, with ordinary activations."""
        return self._is_out_of_range(self._of[tensor])

    def is_amplified(self, tensor: Tensor) -> bool:
        """Whether it could overflow while the activations are far from doing so, as a square or a long sum can."""
        magnitude = self._of[tensor]
        return is_sum(tensor) or not 0 <= magnitude.degree <= 1 or magnitude.least > self._highest / 2

    def operands_out_of_range(self, call: KernelCall) -> list[Magnitude]:
        return [*filter(self._is_out_of_range, self._of_operands(call))]

    def _is_out_of_range(self, magnitude: Magnitude) -> bool:
        return magnitude.least > self._highest or (magnitude.most < self._lowest and not magnitude.is_zero)

    def _of_operands(self, call: KernelCall) -> list[Magnitude]:
        return [self._of_expression(hook.body) for hook in call.hooks.values() if hook.is_operand]

    def _of_tensor(self, tensor: Tensor) -> Magnitude:
        match definition := tensor.definition:
            case _ if tensor.dtype.is_coded:
                return Magnitude(0, math.log2(ml_dtypes.finfo(tensor.dtype.numpy).max))
            case Result(call) if call.takes_codes:
                return Magnitude(0, DType.INT32.bits)
            case Weight(array):
                largest = _constant(_largest_finite(array)) if tensor.dtype is DType.FLOAT32 else UNIT
                # A large scale that is in range mostly makes up for small activations.
                return largest if self._is_out_of_range(largest) else replace(largest, least=min(largest.least, 0))
            case Reduce(kind="sum", length=length):
                bits = math.log2(max(length, 1)) if isinstance(length, int) else DYNAMIC_LENGTH_BITS
                return self._of_expression(definition.body) * Magnitude(0, bits)
            case Pointwise() | Reduce():
                return self._of_expression(definition.body)
            case Result(call) if call.multiplies:
                return replace(reduce(operator.mul, self.operands_out_of_range(call), UNIT), degree=1)
            case Result(call):
                return _largest(self._of_operands(call))
        return ACTIVATION

    def _of_expression(self, root: Expr) -> Magnitude:
        found: dict[Term, Magnitude] = {}
        for term in postorder([root], float_operands):
            match term:
                case Const(value):
                    found[term] = _constant(value)
                case Load(tensor) if tensor in self._of:
                    found[term] = self._of[tensor]
                case Cast(value):
                    found[term] = found.get(value) or Magnitude(0, 0 if value.dtype is DType.BOOL else value.dtype.bits)
                case WindowReduction(value=value):
                    found[term] = found[value]
                case Apply() if term.dtype.is_float:
                    found[term] = self._of_operation(term, found)
                case _:
                    found[term] = UNIT
        return found[root]

    def _of_operation(self, term: Apply, found: dict[Term, Magnitude]) -> Magnitude:
        operands = [found[arg] for arg in term.args if arg.dtype.is_float]
        first, last = operands[0], operands[-1]
        match term:
            case Apply("mul"):
                return first * last
            case Apply("div"):
                return first * last**-1
            case Apply("sqrt"):
                return first**0.5
            case Apply("pow", (_, Const(exponent))) if math.isfinite(exponent):
                return first**exponent
            case Apply("minimum", (Apply("maximum", (_, Const(low))), Const(high))):
                limit = _constant(max(abs(low), abs(high)))
                return first if limit.is_zero or limit.most > self._highest else _capped(first, limit)
            case Apply(op) if op in _EXPONENTIAL:
                return Magnitude(0, 0, 2)
            case Apply(op) if op in _BOUNDED:
                return UNIT
            case Apply(op) if op in _ODD_AND_BOUNDED:
                return _capped(first, UNIT)
        return _largest(operands)


def _largest(magnitudes: Sequence[Magnitude]) -> Magnitude:
    least, most = max(each.least for each in magnitudes), max(each.most for each in magnitudes)
    return Magnitude(least, most, max(each.degree for each in magnitudes))


def _capped(magnitude: Magnitude, limit: Magnitude) -> Magnitude:
    return Magnitude(min(magnitude.least, limit.least), min(magnitude.most, limit.most))


def _constant(value: float) -> Magnitude:
    """Infinities and NaN survive any rounding, as 0 does."""
    return Magnitude(math.log2(abs(value)), math.log2(abs(value))) if 0 < abs(value) < math.inf else ZERO


def _largest_finite(array: Array) -> float:
    magnitudes = map(np.abs, pieces(array))
    return max((float(each.max(initial=0, where=each < math.inf)) for each in magnitudes), default=0)
