"""How a function spells its index arithmetic."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import reduce

from ...ir.bounds import nonnegative
from ...ir.memo import memoized
from ...ir.poly import (
    Atom,
    Monomial,
    Poly,
    Size,
    atoms_of,
    content,
    exact_quotient,
    from_terms,
    long_division,
    terms_of,
)
from ...ir.sizes import Binary, Dim, Grouped, Index, Max, Min, Quotient, Remainder
from ...ir.tensors import Tap
from ...ir.terms import Term, subterms, walk
from ..syntax import summands
from . import triton_syntax
from .addresses import Anchor, Scaled, Sum
from .coordinates import Coordinates, Extent
from .kernel_ir import Node, Standing, call, infix, plus_each, prefix

IndexTerm = Poly | Binary | Dim | Sum | Scaled | Anchor | Grouped

_LOOP_EXTENTS = {"index": "count", "row": "rows", "col": "cols", "token": "tokens", "query": "queries", "key": "keys"}


class Indices:
    def __init__(
        self,
        variables: Mapping[Index, str],
        coordinates: Coordinates,
        host_sizes: Set[Size],
        code: Callable[[Term | int], Node],
    ) -> None:
        """`host_sizes` are in the table whether or not they are used here. `code` gives that of an operand."""
        self._variables, self._coordinates, self._host_sizes, self._code = variables, coordinates, host_sizes, code

    def extent(self, variable: Index) -> Node:
        return triton_syntax.size(variable.extent, _LOOP_EXTENTS[self._variables[variable]], Standing.LOOP)

    def limit(self, index: Size, size: Size) -> Node:
        """`size`, where `index` is compared with it."""
        if isinstance(size, Poly) and not is_known_to_host(size):
            return self._code(size)
        return self._extent(self._coordinates.bound_of(index, size), "limit")

    @staticmethod
    def operands(term: IndexTerm) -> Sequence[Term]:
        if is_known_to_host(term):
            return []
        if isinstance(term, Quotient | Remainder) and is_known_to_host(term.right):
            return [term.left] if isinstance(term.left, Poly) else []
        return subterms(term)

    def spell(self, term: IndexTerm) -> Node:
        match term:
            case Poly() | Atom() if is_known_to_host(term):
                return self._extent(Extent(term if isinstance(term, Poly) else term.size))
            case Poly():
                return self._polynomial(term)
            case Sum(terms):
                return reduce(self._plus, terms[1:], self._code(terms[0]))
            case Anchor(offset) | Grouped(value=offset):
                return self._code(offset)
            case Scaled(index, tensor, axis):
                return infix(self._code(index), "*", self._extent(self._coordinates.extent(tensor, axis)))
            case Min(left, right) | Max(left, right):
                return call(
                    "tl.minimum" if isinstance(term, Min) else "tl.maximum", self._code(left), self._code(right)
                )
        assert isinstance(term, Binary)
        symbol, flooring = ("//", "floor_div") if isinstance(term, Quotient) else ("%", "floor_mod")
        dividend, divisor = self._code(term.left), self._divisor(term)
        return infix(dividend, symbol, divisor) if nonnegative(term.left) else call(flooring, dividend, divisor)

    def _plus(self, start: Node, term: Term | int) -> Node:
        if isinstance(term, int):
            return infix(start, "-" if term < 0 else "+", triton_syntax.size(abs(term), "first"))
        return plus_each(start, self._code(term))

    def _extent(self, extent: Extent, fallback: str = "") -> Node:
        size, role = extent
        if role:
            return triton_syntax.size(size, role, Standing.AXIS)
        if isinstance(size, Poly) and (role := self._coordinates.role_of(size)):
            return triton_syntax.size(size, role, Standing.LOOP)
        return triton_syntax.size(size, fallback)

    def _divisor(self, term: Binary) -> Node:
        """A product of extents is spelled as that, if it cannot overflow: it is no more than a tensor or a loop."""
        divisor = term.right
        if isinstance(divisor, Poly) and not is_known_to_host(divisor):
            return self._code(divisor)
        bound = self._coordinates.bound_of(term, divisor)
        factors = [bound] if bound.role else self._coordinates.factors(divisor)
        if not factors and isinstance(divisor, Poly) and content(divisor) > 1 and self._divides_a_loop(divisor):
            factors = [Extent(primitive(divisor)), Extent(content(divisor))]
        return _product(map(self._extent, factors)) if factors else self._extent(Extent(divisor), "period")

    def _divides_a_loop(self, divisor: Poly) -> bool:
        return any(exact_quotient(variable.extent, divisor) is not None for variable in self._variables)

    def _polynomial(self, size: Poly) -> Node:
        code: Node | None = None
        for factors, times in self._summands(size):
            number = triton_syntax.size(abs(times), "stride" if factors else "first")
            term = _product(factors + [number] * (abs(times) != 1 or not factors))
            if code is None:
                code = prefix("-", term) if times < 0 else term
            else:
                code = infix(code, "-" if times < 0 else "+", term)
        assert code
        return code

    def _summands(self, size: Poly) -> Iterator[tuple[list[Node], int]]:
        """`i * past * 64 + i * seq * 64` becomes `i * total * 64`, if the host works out that total anyway."""
        strides: dict[tuple[Monomial, bool, bool], list[tuple[Monomial, int]]] = defaultdict(list)
        for atoms, times in self._in_order(size):
            moving = tuple(atom for atom in atoms if not is_known_to_host(atom))
            fixed = tuple(atom for atom in atoms if is_known_to_host(atom))
            strides[moving, times > 0, bool(fixed)].append((fixed, abs(times)))
        for (moving, is_added, _), parts in strides.items():
            indices, sign, stride = [*map(self._code, moving)], 1 if is_added else -1, from_terms(parts)
            has_names = len(parts) == 1 and all(self._coordinates.role_of(atom.size) for atom in parts[0][0])
            if not has_names and (factors := self._as_host_sizes(primitive(stride))):
                yield [*indices, *map(self._extent, map(Extent, factors))], sign * content(stride)
            else:
                yield from (([*indices, *map(self._code, fixed)], sign * times) for fixed, times in parts)

    def _in_order(self, size: Poly) -> list[tuple[list[Atom], int]]:
        """An index such as `h` starts from the place in the output, and adds the tap to that."""
        terms = list(summands(size))
        if size in self._coordinates.names or (len(terms) <= 3 and any(isinstance(each, Tap) for each in size.free)):
            terms.sort(key=lambda term: (term[1] < 0, _loop_depth(term[0])))
        return terms

    def _as_host_sizes(self, size: Size) -> list[Size]:
        """`size` as one that the host works out, or as such a sum times the dim that its terms share."""
        if size in self._host_sizes:
            return [size]
        for atom in atoms_of(size) if len(terms_of(size)) > 1 else ():
            if (rest := exact_quotient(size, atom.size)) is not None and rest in self._host_sizes:
                return [atom.size, rest]
        return []


def _loop_depth(atoms: Sequence[Atom]) -> int:
    """Taps are innermost, and what has no variable comes after all."""
    variables = [variable for atom in atoms for variable in atom.free]
    return max((2 if isinstance(each, Tap) else str(each) == "col" for each in variables), default=3)


def _product(factors: Iterable[Node]) -> Node:
    return reduce(lambda left, right: infix(left, "*", right), factors)


@memoized
def primitive(size: Size) -> Size:
    """`size` without its constant factor, as the table holds it."""
    return long_division(size, content(size))[0] if isinstance(size, Poly) else 1


@memoized
def is_known_to_host(size: Term | int) -> bool:
    """Whether it depends on neither loops nor data. The host works such a size out once."""
    if isinstance(size, int):
        return True
    return not size.free and all(isinstance(term, Dim | Poly | Binary) for term in walk(size))
