"""Integer polynomials: the one algebra that sizes and indices share.

A size is a plain `int` or a `Poly`. The factors are atoms; `sizes.py` defines them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from .memo import memoized
from .terms import Term

Interval = tuple[float, float]


class Bound(NamedTuple):
    """`scale * atom` is at least, or at most, `size`."""

    size: Size
    scale: Size = 1


class Point(NamedTuple):
    """Values to try a size at: each dim as near to `dim` as it can be, and each index at its first or last place."""

    dim: int
    at_end: bool


_atoms_sorted = count()


class Atom(Term):
    """A factor of a polynomial, with what the prover may assume of it."""

    @cached_property
    def order(self) -> str:
        """Sorts atoms by how they are written. No two may tie, or one product would have two forms that never cancel.

        Names alone would: a dim and a loop variable can both be `batch`.
        """
        return f"{self}\0{type(self).__name__}\0{next(_atoms_sorted):012}"

    @property
    @memoized
    def size(self) -> Poly:
        return Poly((((self,), 1),))

    @property
    def depth(self) -> int:
        """It is greater than that of each other dim that its bounds speak of."""
        return 0

    def interval(self) -> Interval:
        raise NotImplementedError

    def example(self, point: Point) -> int | None:
        return None

    def lower_bounds(self) -> Sequence[Bound]:
        return ()

    def upper_bounds(self) -> Sequence[Bound]:
        return ()

    def cases(self) -> Sequence[Size]:
        """Sizes of which the atom always equals one."""
        return ()


Monomial = tuple[Atom, ...]
Terms = tuple[tuple[Monomial, int], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Poly(Term):
    terms: Terms
    _atoms: tuple[Atom, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_atoms", tuple({atom: None for monomial, _ in self.terms for atom in monomial}))
        super().__post_init__()

    @property
    def parts(self) -> Sequence[Atom]:
        return self._atoms

    def rebuilt(self, parts: Sequence[Any]) -> Size:
        return self._with_atoms(*parts)

    @memoized
    def _with_atoms(self, *parts: Atom | Size) -> Size:
        if all(part is atom or lone_atom(part) is atom for atom, part in zip(self.parts, parts, strict=True)):
            return self
        values = {
            atom: part.size if isinstance(part, Atom) else part for atom, part in zip(self.parts, parts, strict=True)
        }
        return total(product([factor, *(values[atom] for atom in monomial)]) for monomial, factor in self.terms)

    def __repr__(self) -> str:
        return self.spelled({atom: str(atom) for atom in self.parts})

    def spelled(self, atoms: Mapping[Atom, str]) -> str:
        words = (
            "*".join([str(factor)] * (factor != 1 or not monomial) + [atoms[atom] for atom in monomial])
            for monomial, factor in self.terms
        )
        return " + ".join(words).replace("+ -", "- ")

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} is zero is known only at run time")

    @memoized
    def __add__(self, other: Size) -> Size:
        return self if other == 0 else total([self, other])

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __neg__(self) -> Size:
        return self * -1

    @memoized
    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        return from_terms(
            (_sorted(left + right), left_factor * right_factor)
            for left, left_factor in self.terms
            for right, right_factor in terms_of(other)
        )

    def __radd__(self, other: int) -> Size:
        return self + other

    def __rmul__(self, other: int) -> Size:
        return self * other


Size: TypeAlias = int | Poly
Shape: TypeAlias = tuple[Size, ...]


_order = attrgetter("order")


def _sorted(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=_order))


def _rank(term: tuple[Monomial, int]) -> tuple[int, ...]:
    return -len(term[0]), *map(_order, term[0])


def terms_of(size: Size) -> Terms:
    if isinstance(size, Poly):
        return size.terms
    return (((), size),) if size else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Size:
    factors: dict[Monomial, int] = {}
    for monomial, factor in terms:
        factors[monomial] = factors.get(monomial, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=_rank)
    return Poly(tuple(kept)) if kept and kept[0][0] else factors.get((), 0)


def total(sizes: Iterable[Size]) -> Size:
    return from_terms(chain.from_iterable(map(terms_of, sizes)))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def atoms_of(size: Size) -> Sequence[Atom]:
    return size.parts if isinstance(size, Poly) else ()


def lone_atom(size: Size | Atom) -> Atom | None:
    """The atom that `size` is, if it is nothing more."""
    if isinstance(size, Poly) and len(size.terms) == 1:
        monomial, factor = size.terms[0]
        return monomial[0] if factor == 1 and len(monomial) == 1 else None
    return None


@memoized
def linear_in(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`slope` and `rest` such that `size == slope * atom + rest`, with no `atom` in `rest`."""
    slope = [(_without(monomial, (atom,)), factor) for monomial, factor in terms_of(size) if atom in monomial]
    rest = [(monomial, factor) for monomial, factor in terms_of(size) if atom not in monomial]
    return from_terms(slope), from_terms(rest)


def content(size: Size) -> int:
    """The greatest integer that divides every coefficient."""
    return math.gcd(*(factor for _, factor in terms_of(size)))


@memoized
def long_division(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`whole` and `rest` such that `size == whole * divisor + rest`, dividing every term that divides exactly."""
    lead, lead_factor = terms_of(divisor)[0]
    whole: Size = 0
    rest: list[tuple[Monomial, int]] = []
    while size != 0:
        monomial, factor = terms_of(size)[0]
        if factor % lead_factor == 0 and not Counter(lead) - Counter(monomial):
            step = from_terms([(_without(monomial, lead), factor // lead_factor)])
            whole, size = whole + step, size - step * divisor
        else:
            rest.append((monomial, factor))
            size = from_terms(terms_of(size)[1:])
    return whole, from_terms(rest)


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    whole, rest = long_division(size, divisor)
    return whole if rest == 0 else None


@memoized
def common_factor(left: Size, right: Size) -> Size:
    """A factor of both, and the greatest for the products of sums that shapes are made of."""
    if len(terms_of(right)) == 1:
        return from_terms([_shared_term(terms_of(left) + terms_of(right))])
    (left_shared, left_sum), (right_shared, right_sum) = _factored(left), _factored(right)
    shared = _shared_term([left_shared, right_shared])
    for candidate, other in ((left_sum, right_sum), (right_sum, left_sum)):
        if exact_quotient(other, candidate) is not None:
            return from_terms([shared]) * candidate
    return from_terms([shared])


def _factored(size: Size) -> tuple[tuple[Monomial, int], Size]:
    shared = _shared_term(terms_of(size))
    return shared, long_division(size, from_terms([shared]))[0]


def _shared_term(terms: Sequence[tuple[Monomial, int]]) -> tuple[Monomial, int]:
    atoms = Counter(terms[0][0])
    for monomial, _ in terms[1:]:
        atoms &= Counter(monomial)
    return _sorted(atoms.elements()), math.gcd(*(factor for _, factor in terms))


def _without(monomial: Monomial, atoms: Monomial) -> Monomial:
    kept = list(monomial)
    for atom in atoms:
        kept.remove(atom)
    return tuple(kept)
