"""When integer arithmetic may move into the size algebra, whose integers are unbounded while ONNX's wrap."""

import math
from collections import Counter

from .bounds import interval
from .dtypes import DType
from .memo import memoized
from .poly import Atom, Size, terms_of
from .sizes import Binary, Position
from .terms import walk

MAX_NARROW_DIM = 2**27
"""With a larger dim, the runtime gives kernels 64-bit indices. It is as in `runtime/execution/recorder.py`."""
ORDINARY_ELEMENTS = 2**31
"""How large a tensor is assumed to be when judging whether a size can overflow."""


def fits(size: Size, dtype: DType) -> bool:
    (low, high), (least, greatest) = interval(size), dtype.limits
    return least <= low and high <= greatest


@memoized
def is_in_kernel(size: Size) -> bool:
    """Whether it has a loop index or a lookup. The host works out any other, with no limit."""
    return any(isinstance(term, Position) for term in walk(size))


def fits_index_type(size: Size) -> bool:
    """Whether a kernel can work out this function of its loop indices in 32 bits, as it does for most calls."""

    def largest(atom: Atom) -> float:
        return min(max(map(abs, atom.interval())), MAX_NARROW_DIM)

    def bound(part: Size) -> float:
        return sum(abs(factor) * math.prod(map(largest, monomial)) for monomial, factor in terms_of(part))

    operations = (term for term in walk(size) if isinstance(term, Binary) and is_in_kernel(term.size))
    parts = size, *(part for term in operations for part in term.parts)
    return all(bound(part) < 2**31 for part in parts if isinstance(part, int) or is_in_kernel(part))


def could_be_extent(size: Size) -> bool:
    """False for what would pass 64 bits at ordinary dims, as a hash of them does."""
    return -(2**63) <= size < 2**63 if isinstance(size, int) else _at_ordinary_dims(size) < 2**63


def _at_ordinary_dims(size: Size) -> int:
    """A bound on its magnitude, if different dims multiply to at most `ORDINARY_ELEMENTS`, and a square to 2**40."""
    total = 0
    for monomial, factor in terms_of(size):
        power = max(Counter(monomial).values(), default=0)
        term = abs(factor) * (max(ORDINARY_ELEMENTS, 2 ** (20 * power)) if power else 1)
        for atom in monomial:
            if isinstance(atom, Binary):
                term *= max(1, _at_ordinary_dims(atom.left) // ORDINARY_ELEMENTS)
        total += term
    return total
