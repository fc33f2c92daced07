"""Taking constant factors off an expression."""

from .scalars import Apply, Const, Expr


def last_factor(value: Expr) -> tuple[Expr, float]:
    """What it multiplies or divides by a constant, and that as a factor. Anything else has a factor of 1."""
    match value:
        case Apply("mul", (rest, Const(factor)) | (Const(factor), rest)):
            return rest, factor
        case Apply("div", (rest, Const(divisor))) if divisor:
            return rest, 1 / divisor
    return value, 1


def all_factors(value: Expr) -> tuple[Expr, float]:
    """What is left without any, and their product."""
    total = 1.0
    while (found := last_factor(value))[0] is not value:
        value, total = found[0], total * found[1]
    return value, total
