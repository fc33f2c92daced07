"""Loads and stores as offsets into memory, under the masks that keep a tile inside its loops."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir.build import identity_of
from ..ir.dtypes import DType
from ..ir.poly import Shape, Size
from ..ir.scalars import TRUE, Apply, Cast, Const, Expr, number
from ..ir.sizes import Index
from ..ir.tensors import Load, Lookup, Reduction, Tensor
from ..ir.terms import Term, free_indices, substitute
from .memory import MemoryPlan


@dataclass(frozen=True, eq=False)
class Read(Expr):
    """An element of a stored tensor, or 0 where `mask` is false."""

    tensor: Tensor
    offset: Size
    mask: Expr
    dtype: DType

    @property
    def parts(self) -> Sequence[Any]:
        return self.offset, self.mask


@dataclass(frozen=True, eq=False)
class Write(Term):
    tensor: Tensor
    offset: Size
    value: Expr
    mask: Expr

    @property
    def parts(self) -> Sequence[Any]:
        return self.value, self.offset, self.mask


def in_bounds(variable: Index) -> Expr:
    """Built directly, as the algebra would prove it true: a tile's spare lanes lie outside what it knows."""
    return Apply("lt", (number(variable.size), number(variable.extent)), DType.BOOL)


def _both(left: Expr, right: Expr) -> Expr:
    if right is TRUE or right in _conjuncts(left):
        return left
    return right if left is TRUE else Apply("and", (left, right), DType.BOOL)


def _conjuncts(mask: Expr) -> set[Expr]:
    found, pending = set(), [mask]
    while pending:
        found.add(term := pending.pop())
        pending += term.args if isinstance(term, Apply) and term.op == "and" else ()
    return found


@dataclass(frozen=True)
class Lanes:
    """The loop variables whose tiles can overhang their extents."""

    memory: MemoryPlan
    masked: tuple[Index, ...]

    def mask(self, variables: Collection[Term]) -> Expr:
        mask: Expr = TRUE
        for variable in self.masked:
            if variable in variables:
                mask = _both(mask, in_bounds(variable))
        return mask

    def addressed(self, value: Expr, col: Index | None = None) -> Expr:
        """`value` with reads for its loads. `col` is the variable that its reductions run along."""

        def rebuild(term: Term, parts: list[Any]) -> Any:
            match term, parts:
                case Load(tensor), [*index, guard]:
                    offset = self.memory.offset(tensor, tuple(index))
                    mask = _both(self.mask(free_indices(offset) | guard.free), guard)
                    return Read(tensor, offset, mask, tensor.dtype.compute)
                case Lookup(checker=checker), [given, extent, guard] if checker:
                    return Lookup(given, extent, checker, _both(self.mask(given.free | guard.free), guard)).size
                case Reduction(kind), [terms] if col and (col in self.masked or col not in terms.free):
                    return term.rebuilt([_or_else(in_bounds(col), terms, identity_of(kind, terms.dtype))])
                case Apply("where"), [condition, Read() as chosen, Const() as other]:
                    return _or_else(condition, chosen, other)
            return term.rebuilt(parts)

        result: Expr = substitute(value, {}, rebuild)
        return result

    def zero_padded(self, value: Expr) -> Expr:
        """`value` as a whole tile, with 0 in the spare lanes."""
        mask = self.mask(self.masked)
        if isinstance(value, Read) and not _conjuncts(value.mask).issuperset(map(in_bounds, self.masked)):
            return Read(value.tensor, value.offset, _both(mask, value.mask), value.dtype)
        return _or_else(mask, value, number(0, value.dtype))

    def write(self, tensor: Tensor, index: Shape, value: Expr, over: Collection[Term]) -> Write:
        stored = self.memory.dtype(tensor)
        if (
            isinstance(value, Cast)
            and value.target is stored
            and all(map(_is_native_float, (stored, value.value.dtype)))
        ):
            value = value.value  # The store rounds.
        return Write(tensor, self.memory.offset(tensor, index), value, self.mask(over))


def _is_native_float(dtype: DType) -> bool:
    return dtype.is_float and not dtype.is_coded


def _or_else(condition: Expr, value: Expr, other: Expr) -> Expr:
    if isinstance(value, Read) and other is number(0, other.dtype) and condition in _conjuncts(value.mask):
        return value
    return Apply("where", (condition, value, other), value.dtype)
