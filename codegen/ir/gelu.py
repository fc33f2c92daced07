"""Recognizing GELU, in whichever order its exporter multiplied."""

import math
from itertools import product
from typing import NamedTuple

from .dtypes import DType
from .factors import last_factor
from .scalars import Apply, Const, Expr
from .terms import Term


class Gelu(NamedTuple):
    """`0.5 * x * (1 + erf(x * scale))`. A file in 16 bits has rounded the scale."""

    x: Expr
    scale: float


def exact_gelu(term: Term) -> Gelu | None:
    """The half may multiply `x`, the gate or their product."""
    if not (isinstance(term, Apply) and term.dtype is DType.FLOAT32):
        return None
    match last_factor(term):
        case Apply("mul", (left, right)), outer:
            ways = [(left, 1.0), last_factor(left)], [(right, 1.0), last_factor(right)]
            for (first, factor), (second, other) in product(*ways):
                if outer * factor * other == 0.5 and (found := _gated(first, second) or _gated(second, first)):
                    return found
    return None


def _gated(x: Expr, gate: Expr) -> Gelu | None:
    match gate:
        case Apply("add", (Const(1), Apply("erf", (inner,))) | (Apply("erf", (inner,)), Const(1))):
            same, scale = last_factor(inner)
            return Gelu(x, scale) if same is x and math.isclose(scale, math.sqrt(0.5), rel_tol=0.01) else None
    return None
