"""Recognizing a layer norm or an RMS norm in a fused expression, in whichever order its exporter multiplied."""

import math
import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

from .dtypes import DType
from .factors import all_factors
from .scalars import Apply, Cast, Const, Expr, const
from .sizes import Index
from .tensors import Load, Reduction, Weight, has_lookup, tensors_in
from .terms import expand


class Norm(NamedTuple):
    """`d / sqrt(mean(d * d) + epsilon) * gain + shift` along each row, where `d` is `x` or its deviation."""

    x: Load
    centers: bool
    """Whether the mean is taken off."""
    epsilon: float
    gain: Expr
    """This and the shift are computed from weights, and are the same for each row."""
    shift: Expr


def norm_in(value: Expr, col: Index) -> Norm | None:
    value = expand(value, _unrounded)
    shift: Expr = const(0, DType.FLOAT32)
    match value:
        case Apply("add", (rest, last)) if _is_fixed(last, col):
            value, shift = rest, last
        case Apply("add", (first, rest)) if _is_fixed(first, col):
            value, shift = rest, first
    if value.dtype is not DType.FLOAT32:
        return None
    factors = [*_factors(value, 1, col)]
    gains = [base for base, power in factors if power == 1 and _is_fixed(base, col)]
    match sorted((each for each in factors if each[1] != 1 or each[0] not in gains), key=lambda each: each[1]):
        case [(Apply("add", (variance, Const(epsilon)) | (Const(epsilon), variance)), -0.5), (deviation, 1)]:
            x = _deviating(deviation, col)
            if isinstance(x, Load) and _averaged(variance, col) is deviation * deviation:
                return Norm(x, x is not deviation, epsilon, reduce(operator.mul, gains, const(1, value.dtype)), shift)
    return None


def _unrounded(term: Any) -> Expr | None:
    """Exporters round to the model's type before the gain."""
    is_rounding = isinstance(term, Cast) and term.value.dtype is term.dtype is DType.FLOAT32 and term.target.bits >= 16
    return term.value if is_rounding else None


def _is_fixed(value: Expr, col: Index) -> bool:
    on_weights = all(isinstance(tensor.definition, Weight) for tensor in tensors_in(value))
    return on_weights and value.free <= {col} and not has_lookup(value)


def _factors(value: Expr, power: float, col: Index) -> Iterator[tuple[Expr, float]]:
    """The bases and their powers, whose product is `value` to this one. What is under a root stays whole."""
    match value:
        case Apply("mul" | "div" as op, (first, second)) if not _is_fixed(value, col):
            yield from _factors(first, power, col)
            yield from _factors(second, power if op == "mul" else -power, col)
        case Apply("sqrt", (base,)) if not _is_fixed(value, col):
            yield base, power / 2
        case Apply("pow", (base, Const(exponent))) if not _is_fixed(value, col):
            yield base, power * exponent
        case _:
            yield value, power


def _deviating(deviation: Expr, col: Index) -> Expr:
    """What it is the deviation of, or else itself."""
    match deviation:
        case Apply("sub", (x, mean)) if _averaged(mean, col) is x:
            return x
    return deviation


def _averaged(mean: Expr, col: Index) -> Expr | None:
    match all_factors(mean), col.extent:
        case (Reduction("sum", terms), factor), int(count) if math.isclose(factor * count, 1, rel_tol=1e-6):
            return terms
    return None
