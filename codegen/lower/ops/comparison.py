"""Tests on elements, and choosing by them."""

import math
import operator

from ...ir.scalars import FALSE, Expr, where
from ..registry import elementwise

elementwise("Equal")(Expr.equal)
elementwise("Greater")(operator.gt)
elementwise("GreaterOrEqual")(operator.ge)
elementwise("Less")(operator.lt)
elementwise("LessOrEqual")(operator.le)
elementwise("IsNaN")(Expr.is_nan)
elementwise("Where")(where)


@elementwise("IsInf")
def is_inf(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    return (x.equal(math.inf) if detect_positive else FALSE) | (x.equal(-math.inf) if detect_negative else FALSE)
