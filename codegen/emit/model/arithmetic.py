"""The sizes that a segment's `sizes` works out, each from those that it has already."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...ir.poly import Poly, Size, atoms_of, exact_quotient, lone_atom
from ...ir.sizes import Dim
from ...ir.terms import Term, postorder, subterms
from ...names import Namer
from ..size_names import size_name
from ..syntax import Code, Statement, infix
from .expressions import attribute, python


class SizeNames:
    """A size has one name among the dims, in every segment that works it out."""

    def __init__(self, dims: Iterable[Dim]) -> None:
        self.names: dict[Size, str] = {}
        self._namer = Namer(dim.name for dim in dims)

    def __getitem__(self, size: Size) -> str:
        if size not in self.names:
            self.names[size] = self._namer.fresh(size_name(size))
        return self.names[size]


def named(hoisted: Mapping[Size, str]) -> dict[Any, Code]:
    """The terms that have these names, for `python`."""
    return {lone_atom(size) or size: attribute(name) for size, name in hoisted.items()}


class Arithmetic:
    def __init__(self, hoisted: Mapping[Size, str], dims: Mapping[Dim, Code]) -> None:
        self._names = named(hoisted)
        self.known: dict[Any, Code] = dict(dims)
        """How to spell each term that need not be computed."""

    def worked_out(self, sizes: Mapping[Size, str]) -> Iterator[Statement]:
        """The assignments of those that are not yet known, each after the named sizes that it is made of."""
        self._names |= (wanted := named(sizes))
        if not wanted:
            return
        sums = [size for size in self._names if isinstance(size, Poly)]
        factors: dict[Term, Sequence[Term]] = {size: found for size in sums if (found := _factored(size, sums))}
        for term in postorder(wanted, lambda term: factors.get(term) or subterms(term)):
            if term in self._names and term not in self.known:
                first, *others = (python(factor, self.known) for factor in factors.get(term, [term]))
                yield Statement(infix(first, "*", *others) if others else first, (self._names[term],))
                self.known[term] = self._names[term]


def _factored(size: Poly, others: Iterable[Poly]) -> tuple[Poly, Poly] | None:
    """As the product of another size and the rest, if one divides it."""
    atoms = set(atoms_of(size))
    for other in others:
        if atoms.issuperset(atoms_of(other)) and isinstance(rest := exact_quotient(size, other), Poly):
            return other, rest
    return None
