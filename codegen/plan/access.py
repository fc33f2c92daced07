"""Loads and stores as offsets into memory, under the masks that keep a tile inside its loops."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.bounds import at_most
from ..ir.build import identity_of
from ..ir.dtypes import DType
from ..ir.poly import Shape, Size
from ..ir.scalars import TRUE, Apply, Cast, Const, Expr, all_of, number, size_of
from ..ir.sizes import Index
from ..ir.tensors import Load, Lookup, Reduction, Tensor, Weight, WindowReduction
from ..ir.terms import Term, free_indices, postorder, substitute
from .memory import MemoryPlan


@dataclass(frozen=True, eq=False)
class Read(Expr):
    """An element of a stored tensor, or 0 where `mask` is false."""

    tensor: Tensor
    offset: Size
    mask: Expr
    dtype: DType
    indices: Shape
    """The place along each axis, of which `offset` is the simplified sum."""

    @property
    def parts(self) -> Sequence[Any]:
        return self.offset, self.mask


@dataclass(frozen=True, eq=False)
class Write(Term):
    tensor: Tensor
    offset: Size
    value: Expr
    mask: Expr
    indices: Shape

    @property
    def parts(self) -> Sequence[Any]:
        return self.value, self.offset, self.mask


def in_bounds(variable: Index) -> Expr:
    """Built directly, as the algebra would prove it true: a tile's spare lanes lie outside what it knows."""
    return Apply("lt", (number(variable.size), number(variable.extent)), DType.BOOL)


def both(left: Expr, right: Expr) -> Expr:
    if right is TRUE or right in postorder([left], _sides):
        return left
    return right if left is TRUE else Apply("and", (left, right), DType.BOOL)


def _sides(mask: Expr) -> Sequence[Expr]:
    return mask.args if isinstance(mask, Apply) and mask.op == "and" else ()


def conjuncts(mask: Expr) -> list[Expr]:
    return [term for term in postorder([mask], _sides) if not _sides(term)]


def arms(value: Expr) -> Sequence[Expr]:
    """What a `where` chooses between."""
    return value.args[1:] if isinstance(value, Apply) and value.op == "where" else ()


@dataclass(frozen=True)
class Lanes:
    """The loop variables whose tiles can overhang their extents."""

    memory: MemoryPlan
    masked: tuple[Index, ...]

    def mask(self, variables: Collection[Term]) -> Expr:
        mask: Expr = TRUE
        for variable in self.masked:
            if variable in variables:
                mask = both(mask, in_bounds(variable))
        return mask

    def addressed(self, value: Expr, col: Index | None = None) -> Expr:
        """`value` with reads for its loads. `col` is the variable that its reductions run along."""

        def rebuild(term: Term, parts: list[Any]) -> Any:
            match term, parts:
                case Load(tensor), [*index, guard]:
                    offset = self.memory.offset(tensor, tuple(index))
                    mask = both(self.mask(free_indices(offset) | guard.free), _tightened(guard))
                    return Read(tensor, offset, mask, tensor.dtype.compute, tuple(index))
                case Lookup(checker=checker), [given, extent, guard] if checker:
                    return Lookup(given, extent, checker, both(self.mask(given.free | guard.free), guard)).size
                case Reduction(kind), [terms] if col and (col in self.masked or col not in terms.free):
                    return term.rebuilt([_or_else(in_bounds(col), terms, identity_of(kind, terms.dtype))])
                case WindowReduction(kind, _, taps), [terms]:
                    return WindowReduction(kind, _without_padding_test(terms), taps)
                case Apply("where"), [condition, chosen, Const() as other] if _is_padding(condition, chosen, other):
                    return chosen
            return term.rebuilt(parts)

        result: Expr = substitute(value, {}, rebuild)
        return result

    def zero_padded(self, value: Expr) -> Expr:
        """`value` as a whole tile, with 0 in the spare lanes."""
        mask = self.mask(self.masked)
        if isinstance(value, Read) and not {*conjuncts(value.mask)}.issuperset(map(in_bounds, self.masked)):
            return Read(value.tensor, value.offset, both(mask, value.mask), value.dtype, value.indices)
        return _or_else(mask, value, number(0, value.dtype))

    def write(self, tensor: Tensor, index: Shape, value: Expr, over: Collection[Term], guard: Expr = TRUE) -> Write:
        stored = self.memory.dtype(tensor)
        if (
            isinstance(value, Cast)
            and value.target is stored
            and all(map(_is_native_float, (stored, value.value.dtype)))
        ):
            value = value.value  # The store rounds.
        return Write(tensor, self.memory.offset(tensor, index), value, both(self.mask(over), guard), index)


def _is_native_float(dtype: DType) -> bool:
    return dtype.is_float and not dtype.is_coded


def _tightened(guard: Expr) -> Expr:
    """Without the bounds on an index that a tighter one implies, as those of nested concatenations are."""
    kept: list[Expr] = []
    for term in conjuncts(guard):
        if not any(implies(other, term) for other in kept):
            kept = [*(other for other in kept if not implies(term, other)), term]
    return guard if len(kept) == len(conjuncts(guard)) else all_of(kept)


def difference_of(left: Expr, right: Expr) -> Size | None:
    """That of the sides of a comparison, if both are sizes."""
    first, second = size_of(left), size_of(right)
    return None if first is None or second is None else first - second


def implies(bound: Expr, other: Expr) -> bool:
    match bound, other:
        case Apply("lt" | "ge" as op, sides), Apply(other_op, other_sides) if op == other_op:
            own, others = difference_of(*sides), difference_of(*other_sides)
            if own is not None and others is not None and not free_indices(own - others):
                return at_most(0, own - others if op == "lt" else others - own)
    return False


def _without_padding_test(term: Expr) -> Expr:
    """A masked load gives 0 in the padding, and so does its product with a finite weight."""
    match term:
        case Apply(
            "where", (inside, Apply("mul", (Read() as x, Read(Tensor(definition=Weight(array))))) as weighted, zero)
        ):
            if _is_padding(inside, x, zero) and np.isfinite(array).all():
                return weighted
    return term


def _or_else(condition: Expr, value: Expr, other: Expr) -> Expr:
    return value if _is_padding(condition, value, other) else Apply("where", (condition, value, other), value.dtype)


def _is_padding(condition: Expr, value: Expr, other: Expr) -> bool:
    """Whether `value` is `other` anyway where `condition` fails: it only chooses among loads that give 0 there."""
    needed = {*conjuncts(condition)}
    leaves = (term for term in postorder([value], arms) if not arms(term))
    is_zero = other is number(0, other.dtype)
    return is_zero and all(isinstance(leaf, Read) and needed.issubset(conjuncts(leaf.mask)) for leaf in leaves)
