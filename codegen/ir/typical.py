"""Sizes as numbers, with each dim at a typical value. They are for judging speed, never for correctness."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .memo import memoized_deduction
from .poly import Poly, Size
from .sizes import Binary, Dim, Grouped, Index, Max, Min, Position, Quotient, Remainder
from .terms import Term, walk

BATCH, LENGTH = 4, 512
"""What an input's first dynamic axis, and any other, is taken to be."""

_BINARY: dict[type, Any] = {Quotient: np.floor_divide, Remainder: np.mod, Min: np.minimum, Max: np.maximum}
_SCATTER = 7919


@memoized_deduction
def typical(size: Size) -> int:
    """At least 1, as a model may want larger inputs than the typical ones."""
    return max(1, size if isinstance(size, int) else int(min(sampled(size, {}), 2**62)))


def sampled(size: Size, places: Mapping[Index, Any]) -> Any:
    """The size with these loop variables at these arrays of places, and any others at 0."""
    values: dict[Any, Any] = {}
    with np.errstate(all="ignore"):
        for term in walk(size):
            values[term] = _value(term, values, places)
    # A size need not vary with each variable that it names, as when only an index's guard reads that.
    return np.broadcast_arrays(values.get(size, size), *places.values())[0]


def _value(term: Term, values: Mapping[Any, Any], places: Mapping[Index, Any]) -> Any:
    """Floats cannot overflow, and are exact for any offset in a real tensor."""
    match term:
        case Dim(known=known):
            return float(min(max(known.typical, known.least), known.greatest))
        case Index():
            return places.get(term, 0.0)
        case Poly():
            return sum(float(factor) * math.prod(values[atom] for atom in atoms) for atoms, factor in term.terms)
        case Binary(left, right):
            least = 1.0 if isinstance(term, Quotient | Remainder) else -math.inf
            operands = (values[each] if isinstance(each, Term) else float(each) for each in (left, right))
            return _BINARY[type(term)](next(operands), np.maximum(next(operands), least))
        case Grouped():
            return values[term.value]
        case Position():
            # An index from data is taken to be scattered, though the same wherever it is read from the same place.
            return values[term.parts[0]] * _SCATTER % np.maximum(values.get(term.extent, term.extent), 1)
    return sum(values[part] for part in term.subterms)
