"""Recognizing a layer norm or an RMS norm in a fused expression, in whichever order its exporter multiplied."""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from .dtypes import DType
from .factors import all_factors
from .scalars import Apply, Cast, Const, Expr, const
from .sizes import Index, dims_in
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
    if value.dtype is not DType.FLOAT32:
        return None
    scaled, shift = _without_shift(expand(value, _unrounded), col)
    gain: Expr = const(1, value.dtype)
    varying = []
    for base, power in _factors(scaled, 1, col):
        if power == 1 and _is_fixed(base, col):
            gain *= base
        else:
            varying.append((power, base))
    match sorted(varying, key=itemgetter(0)):
        case [(-0.5, Apply("add", (variance, Const(epsilon)) | (Const(epsilon), variance))), (1, deviation)]:
            x = _deviating(deviation, col)
            if isinstance(x, Load) and _averaged(variance, col) is deviation * deviation:
                return Norm(x, x is not deviation, epsilon, gain, shift)
    return None


def _unrounded(term: Any) -> Expr | None:
    """The value, if the term rounds it to 16 bits, as exporters do before the gain."""
    is_rounding = isinstance(term, Cast) and term.value.dtype is term.dtype is DType.FLOAT32 and term.target.bits >= 16
    return term.value if is_rounding else None


def _without_shift(value: Expr, col: Index) -> tuple[Expr, Expr]:
    """What a fixed shift is added to, and that shift."""
    match value:
        case Apply("add", (rest, shift)) if _is_fixed(shift, col):
            return rest, shift
        case Apply("add", (shift, rest)) if _is_fixed(shift, col):
            return rest, shift
    return value, const(0, value.dtype)


def _is_fixed(value: Expr, col: Index) -> bool:
    """Whether the compiler can work it out for each column."""
    on_weights = all(isinstance(tensor.definition, Weight) for tensor in tensors_in(value))
    return on_weights and value.free <= {col} and not (dims_in(value) or has_lookup(value))


def _factors(value: Expr, power: float, col: Index) -> Iterator[tuple[Expr, float]]:
    """Bases and powers whose product is `value ** power`. What is fixed, or under a root, stays whole."""
    match value:
        case _ if _is_fixed(value, col):
            yield value, power
        case Apply("mul" | "div" as op, (first, second)):
            yield from _factors(first, power, col)
            yield from _factors(second, power if op == "mul" else -power, col)
        case Apply("sqrt", (base,)):
            yield base, power / 2
        case Apply("pow", (base, Const(exponent))):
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
