"""The statements of one Triton function, from its terms."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..ir.bounds import nonnegative
from ..ir.dtypes import DType
from ..ir.exactness import computes, may_contract
from ..ir.overflow import fits
from ..ir.poly import Atom, Poly, lone_atom
from ..ir.scalars import TRUE, Apply, Cast, Const, Conversion, Expr, Parameter, Reinterpret, SizeValue, size_of
from ..ir.sizes import Binary, Dim, Index, Max, Min, Quotient
from ..ir.tensors import Lookup, Origin, Reduction, Tensor, Weight
from ..ir.terms import Term, free_indices, postorder, subterms, walk
from ..names import Namer
from ..plan.access import Read, Write
from ..plan.memory import MemoryPlan
from . import triton_syntax
from .naming import idiom_name, operand_name, size_name, value_name
from .syntax import INDENT, Code, call, infix, literal, polynomial

MAX_LINE_OPERATIONS = 7
"""How many operations one line may hold."""

Argument = Tensor | Poly | Origin
"""What a function is handed: a pointer, a size from the table, or where to report a node's bad index."""


class Body:
    def __init__(
        self,
        roots: Sequence[Term],
        variables: Sequence[Index],
        memory: MemoryPlan,
        index_type: str,
        *,
        is_exact: bool,
        fast_math: bool = False,
    ) -> None:
        self.memory, self.index_type = memory, index_type
        own = _from_parameters(roots) if fast_math else set()
        self._quick = {term for term in own if triton_syntax.has_quick_form(term)}
        # What follows from a kernel's own tile is computed nowhere else, and after a quick function no tie is exact.
        shared = [term for term in walk(*roots) if isinstance(term, Apply) and term not in own]
        self._is_exact = is_exact and (not self._quick or computes(*shared))
        self.forbids_fma = self._is_exact and any(map(may_contract, roots))
        self.tile = [variable for variable in variables if variable.name != "batch"]
        self.lines: list[str] = []
        self.arguments: dict[Argument, str] = {}
        given = [term.name for term in walk(*roots) if isinstance(term, Parameter)]
        self.namer = Namer([*(variable.name for variable in variables), "start", "acc", "tile", *given])
        self._margin = ""
        self._on_host = _known_to_host(roots)
        self.terms = list(postorder(roots, self._operands))
        self._uses = Counter(part for term in self.terms for part in self._operands(term))
        self._reader = {part: term for term in reversed(self.terms) for part in self._operands(term)}
        self._names: dict[Term, str] = {}
        self._code: dict[Any, Code] = {variable: Code(variable.name) for variable in variables}
        self._length: Counter[Any] = Counter()
        self._stems: dict[Tensor, str] = {}
        for term in self.terms:
            if isinstance(term, Read) and term.tensor not in self._stems:
                self._name_operand(term)

    def _operands(self, term: Term) -> list[Term]:
        return [] if term in self._on_host else subterms(term)

    def _name_operand(self, read: Read) -> None:
        is_first = all(isinstance(tensor.definition, Weight) for tensor in self._stems) and not self._has_parameter()
        wish = operand_name(read, self._reader.get(read), is_first, self.namer.taken)
        self._stems[read.tensor] = stem = self.namer.fresh(wish, "x")
        self._names[read] = stem
        self.argument(read.tensor, f"{stem}_ptr")

    def _has_parameter(self) -> bool:
        return any(isinstance(term, Parameter) for term in self.terms)

    def argument(self, key: Argument, wish: str) -> str:
        if key not in self.arguments:
            self.arguments[key] = self.namer.fresh(wish)
        return self.arguments[key]

    def size(self, size: Poly | int, wish: str = "") -> Code:
        """A size that the host knows, as a literal or an argument."""
        if isinstance(size, int):
            return literal(size)
        dim = lone_atom(size)
        return Code(self.argument(size, dim.name if isinstance(dim, Dim) else wish or size_name(size)))

    def add(self, line: str) -> None:
        self.lines.append(self._margin + line)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """An indented block. What it computes is out of scope afterwards."""
        self.add(header)
        outer, self._margin = dict(self._code), self._margin + INDENT
        yield
        self._code, self._margin = outer, self._margin.removesuffix(INDENT)

    def define(self, term: Term, code: Code) -> None:
        """Give `term` a line of its own, as `code`."""
        name = self.name_of(term)
        self.add(f"{name} = {code}")
        self._code[term], self._length[term] = Code(name), 0

    def name_of(self, term: Term) -> str:
        if term not in self._names:
            wish = self._stems[term.tensor] if isinstance(term, Read) else idiom_name(term, self._names)
            self._names[term] = self.namer.fresh(wish or value_name(term, self._names))
        return self._names[term]

    def code(self, root: Term | int) -> Code:
        """The code for `root`, after lines for whatever it needs."""
        if isinstance(root, int):
            return literal(root)
        for term in postorder([root], lambda term: () if term in self._code else self._operands(term)):
            if term in self._code:
                continue
            self._code[term] = code = self._spell(term)
            self._length[term] = _is_operation(term) + sum(self._length[part] for part in self._operands(term))
            if self._deserves_line(term, code):
                self.define(term, code)
        return self._code[root]

    def _deserves_line(self, term: Term, code: Code) -> bool:
        if code.text.isidentifier() or isinstance(term, Const | Write | SizeValue):
            return False
        if isinstance(term, Read | Lookup) or self._length[term] >= MAX_LINE_OPERATIONS:
            return True
        if isinstance(term, Reduction):
            return self._uses[term] > 1 or idiom_name(self._reader[term], self._names) is None
        return self._uses[term] > 1 or idiom_name(term, self._names) is not None

    def _spell(self, term: Term) -> Code:
        if term in self._on_host:
            assert isinstance(term, Poly | Atom)
            return self.size(term if isinstance(term, Poly) else term.size)
        parts = [self._code[part] if isinstance(part, Term) else literal(part) for part in term.parts]
        match term:
            case Const():
                return triton_syntax.constant(term)
            case Parameter():
                return Code(term.name)
            case Poly():
                return polynomial(term, dict(zip(term.parts, parts, strict=True)))
            case Binary():
                return _size_operation(term, *parts)
            case SizeValue():
                return parts[0].method(f"to({triton_syntax.type_name(term.dtype)})")
            case Cast():
                return self._cast(term, parts[0])
            case Reinterpret():
                return triton_syntax.reinterpretation(term, parts[0])
            case Apply():
                return self._apply(term, parts)
            case Reduction():
                return triton_syntax.reduction(term.kind, parts[0], term.dtype)
            case Lookup():
                return self._lookup(term, *parts)
            case Read():
                return self._read(term, parts[1])
            case Write():
                address = self._address(self.argument(term.tensor, "out_ptr"), term.offset, term.mask.free)
                return call("tl.store", address, triton_syntax.typed(term.value, parts[0]), parts[2])
        raise AssertionError(f"no spelling for {term}")

    def _cast(self, term: Cast, value: Code) -> Code:
        if isinstance(term.value, SizeValue) and not term.value.may_wrap:
            value = self._code[term.value.size]
        return triton_syntax.conversion(value, term.value.dtype, term.target)

    def _apply(self, term: Apply, args: list[Code]) -> Code:
        sizes = [size for arg in term.args if (size := size_of(arg)) is not None]
        literals_fit = all(fits(size, DType.INT32) for size in sizes if isinstance(size, int))
        if term.dtype is DType.BOOL and len(sizes) == len(args) and literals_fit:
            args = [self.code(size) for size in sizes]  # Indices compare in their own type.
        if term in self._quick:
            return call(f"quick_{term.op}", *args)
        return triton_syntax.primitive(term, args, exact=self._is_exact)

    def _lookup(self, term: Lookup, value: Code, extent: Code, live: Code) -> Code:
        if term.checker:
            fault = self.argument(term.checker, "fault_ptr")
            value = call("checked_index", triton_syntax.typed(term.value, value), extent, live, fault)
        return value.method(f"to({self.index_type})")

    def _read(self, term: Read, mask: Code) -> Code:
        address = self._address(self.arguments[term.tensor], term.offset, term.mask.free)
        code = call("tl.load", address) if term.mask is TRUE else call("tl.load", address, mask, 0)
        reader = self._reader.get(term)
        is_only_moved = reader is None or (isinstance(reader, Write) and reader.value is term)
        widens = self.memory.dtype(term.tensor) is not term.dtype and not is_only_moved
        return code.method(f"to({triton_syntax.type_name(term.dtype)})") if widens else code

    def _address(self, pointer: str, offset: Poly | int, spans: frozenset[Term]) -> Code:
        """A pointer must be as wide as its mask, even where the offset does not vary."""
        terms = [] if offset == 0 else [self.code(offset).text]
        if isinstance(offset, Poly) and not terms[0].isidentifier() and _has_terms_that_cancel(offset):
            terms = [f"({terms[0]})"]
        terms += [f"tl.zeros_like({each.name})" for each in self.tile if each in spans - free_indices(offset)]
        return Code(" + ".join([pointer, *terms]))

    def returned(self, value: Expr) -> str:
        """The last line of a hook, with no line before it that only names the result."""
        code = self.code(value)
        if self.lines and self.lines[-1].startswith(f"{code} = "):
            return f"return {self.lines.pop().removeprefix(f'{code} = ')}"
        return f"return {triton_syntax.typed(value, code)}"


def _known_to_host(roots: Sequence[Term]) -> set[Term]:
    """The sizes that depend on neither loops nor data. The host works those out once."""
    found: set[Term] = set()
    for term in walk(*roots):
        if isinstance(term, Dim | Poly | Binary) and found.issuperset(subterms(term)):
            found.add(term)
    return found


def _from_parameters(roots: Sequence[Term]) -> set[Term]:
    found: set[Term] = set()
    for term in walk(*roots):
        if isinstance(term, Parameter) or not found.isdisjoint(subterms(term)):
            found.add(term)
    return found


def _has_terms_that_cancel(offset: Poly) -> bool:
    """Each may overflow 32 bits. Their sum wraps back, which it would not if they were added to the pointer in turn."""
    return any(factor < 0 and any(atom.free for atom in monomial) for monomial, factor in offset.terms)


def _is_operation(term: Term) -> bool:
    return isinstance(term, Apply | Conversion | Binary | Reduction)


def _size_operation(term: Binary, left: Code, right: Code) -> Code:
    if isinstance(term, Min | Max):
        return call("tl.minimum" if isinstance(term, Min) else "tl.maximum", left, right)
    symbol, flooring = ("//", "floor_div") if isinstance(term, Quotient) else ("%", "floor_mod")
    return infix(left, symbol, right) if nonnegative(term.left) else call(flooring, left, right)
