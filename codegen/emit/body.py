"""The statements of one Triton function, from its terms."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from ..ir.bounds import nonnegative
from ..ir.dtypes import DType
from ..ir.exactness import computes, may_contract
from ..ir.overflow import fits
from ..ir.poly import Atom, Poly
from ..ir.primitives import COMBINERS
from ..ir.scalars import TRUE, Apply, Cast, Const, Conversion, Parameter, Reinterpret, SizeValue, size_of
from ..ir.sizes import Binary, Dim, Index, Max, Min, Quotient
from ..ir.tensors import Lookup, Reduction, Tensor, Weight
from ..ir.terms import Term, free_indices, postorder, subterms, walk
from ..names import Namer
from ..plan.access import Read, Write, in_bounds
from ..plan.memory import MemoryPlan
from . import triton_syntax
from .kernel_ir import Line, Local, Node, Operation, Slot, Standing, call, infix, method, plus_each, prefix
from .naming import constant_role, idiom_name, operand_name, value_name
from .syntax import Code, literal, summands

MAX_LINE_OPERATIONS = 7
"""How many operations one line may hold."""

_EXTENT_NAMES = {"index": "count", "row": "rows", "col": "cols"}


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
        self._bounds = {in_bounds(variable): variable for variable in self.tile}
        self.lines: list[Line] = []
        given = [term.name for term in walk(*roots) if isinstance(term, Parameter)]
        self.namer = Namer([*(variable.name for variable in variables), "start", "acc", "tile", "block", *given])
        self._on_host = _known_to_host(roots)
        self.terms = list(postorder(roots, self._operands))
        self._uses = Counter(part for term in self.terms for part in self._operands(term))
        self._reader = {part: term for term in reversed(self.terms) for part in self._operands(term)}
        self._names: dict[Term, str] = {}
        self._code: dict[Term, Node] = {variable: Code(variable.name) for variable in variables}
        self._length: Counter[Term] = Counter()
        self._stems: dict[Tensor, str] = {}
        self._pointers: dict[Tensor, Node] = {}
        for term in self.terms:
            if isinstance(term, Read) and term.tensor not in self._stems:
                self._name_operand(term)
        for write in roots:
            if isinstance(write, Write):
                self._point_to(write.tensor, self.namer.fresh("out"))

    def _operands(self, term: Term) -> list[Term]:
        return [] if term in self._on_host else subterms(term)

    def _name_operand(self, read: Read) -> None:
        is_first = all(isinstance(tensor.definition, Weight) for tensor in self._stems) and not self._has_parameter()
        wish = operand_name(read, self._reader.get(read), is_first, self.namer.taken)
        self._stems[read.tensor] = self._names[read] = stem = self.namer.fresh(wish, "x")
        self._point_to(read.tensor, stem)

    def _point_to(self, tensor: Tensor, stem: str) -> None:
        self._pointers[tensor] = Slot(tensor, self.namer.fresh(f"{stem}_ptr"))

    def _has_parameter(self) -> bool:
        return any(isinstance(term, Parameter) for term in self.terms)

    def extent(self, variable: Index) -> Node:
        return triton_syntax.size(variable.extent, _EXTENT_NAMES[variable.name], Standing.LOOP)

    def add(self, value: Node, target: Node | None = None) -> None:
        self.lines.append(Line(value, target))

    @contextmanager
    def block(self, header: Node) -> Iterator[None]:
        """An indented block. What it computes is out of scope afterwards."""
        code, lines, self.lines = dict(self._code), self.lines, []
        yield
        self._code, self.lines = code, [*lines, Line(header, body=tuple(self.lines))]

    def define(self, term: Term, code: Node) -> None:
        """Give `term` a line of its own, as `code`."""
        self._code[term], self._length[term] = Local(self.name_of(term)), 0
        self.add(code, self._code[term])

    def accumulate(self, reduction: Reduction, partial: Local) -> None:
        """Add the line that takes one more of the reduction's terms into `partial`."""
        step = Apply(COMBINERS[reduction.kind], (reduction, reduction.value), reduction.dtype)
        self.add(triton_syntax.primitive(step, [partial, self.code(reduction.value)], exact=False), partial)

    def hoist(self, roots: Sequence[Term], variables: Collection[Index]) -> None:
        """Compute ahead of a loop what does not depend on its variables."""
        for term in postorder(roots, lambda term: () if term.free.isdisjoint(variables) else subterms(term)):
            if term.free.isdisjoint(variables):
                self.code(term)

    def name_of(self, term: Term) -> str:
        if term not in self._names:
            wish = self._stems[term.tensor] if isinstance(term, Read) else idiom_name(term, self._names)
            self._names[term] = self.namer.fresh(wish or value_name(term, self._names))
        return self._names[term]

    def code(self, root: Term | int) -> Node:
        """The code for `root`, after lines for whatever it needs."""
        if isinstance(root, int):
            return triton_syntax.size(root)
        for term in postorder([root], lambda term: () if term in self._code else self._operands(term)):
            if term in self._code:
                continue
            self._code[term] = code = self._spell(term)
            self._length[term] = _is_operation(term) + sum(self._length[part] for part in self._operands(term))
            if self._deserves_line(term, code):
                self.define(term, code)
        return self._code[root]

    def _deserves_line(self, term: Term, code: Node) -> bool:
        if not isinstance(code, Operation) or isinstance(term, Const | Write | SizeValue):
            return False
        if isinstance(term, Read | Lookup) or self._length[term] >= MAX_LINE_OPERATIONS:
            return True
        if isinstance(term, Reduction):
            return self._uses[term] > 1 or idiom_name(self._reader[term], self._names) is None
        return self._uses[term] > 1 or idiom_name(term, self._names) is not None

    def _spell(self, term: Term) -> Node:
        if term in self._on_host:
            assert isinstance(term, Poly | Atom)
            return triton_syntax.size(term if isinstance(term, Poly) else term.size)
        parts = [self._code[part] if isinstance(part, Term) else self.code(part) for part in term.parts]
        match term:
            case Const():
                return triton_syntax.scalar(term, "value")
            case Parameter():
                return Code(term.name)
            case Poly():
                return self._polynomial(term)
            case Binary():
                return _size_operation(term, *parts)
            case SizeValue():
                return triton_syntax.to(parts[0], term.dtype)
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
                return call("tl.store", self._address(term), triton_syntax.typed(term.value, parts[0]), parts[2])
        raise AssertionError(f"no spelling for {term}")

    def _polynomial(self, size: Poly) -> Node:
        code: Node | None = None
        for monomial, factor in summands(size):
            number = triton_syntax.size(abs(factor), "stride" if monomial else "first")
            term, *others = [self._code[atom] for atom in monomial] + [number] * (abs(factor) != 1 or not monomial)
            for other in others:
                term = infix(term, "*", other)
            if code is None:
                code = prefix("-", term) if factor < 0 else term
            else:
                code = infix(code, "-" if factor < 0 else "+", term)
        assert code
        return code

    def _cast(self, term: Cast, value: Node) -> Node:
        if isinstance(term.value, SizeValue) and not term.value.may_wrap:
            value = self._code[term.value.size]
        return triton_syntax.conversion(value, term.value.dtype, term.target)

    def _apply(self, term: Apply, args: list[Node]) -> Node:
        sizes = [size for arg in term.args if (size := size_of(arg)) is not None]
        literals_fit = all(fits(size, DType.INT32) for size in sizes if isinstance(size, int))
        if term in self._bounds:
            args = [self.code(sizes[0]), self.extent(self._bounds[term])]
        elif term.dtype is DType.BOOL and len(sizes) == len(args) and literals_fit:
            args = [self.code(size) for size in sizes]  # Indices compare in their own type.
        else:
            for place, arg in enumerate(term.args):
                if isinstance(arg, Const):
                    args[place] = triton_syntax.scalar(arg, constant_role(term, place, self._reader.get(term)))
        if term in self._quick:
            return call(f"quick_{term.op}", *args)
        return triton_syntax.primitive(term, args, exact=self._is_exact)

    def _lookup(self, term: Lookup, value: Node, extent: Node, live: Node) -> Node:
        if term.checker:
            fault = Slot(term.checker, "fault_ptr")
            value = call("checked_index", triton_syntax.typed(term.value, value), extent, live, fault)
        return method(value, "to", Code(self.index_type))

    def _read(self, term: Read, mask: Node) -> Node:
        code = call("tl.load", self._address(term), *() if term.mask is TRUE else (mask, literal(0)))
        reader = self._reader.get(term)
        is_only_moved = reader is None or (isinstance(reader, Write) and reader.value is term and self._uses[term] == 1)
        widens = self.memory.dtype(term.tensor) is not term.dtype and not is_only_moved
        return triton_syntax.to(code, term.dtype) if widens else code

    def _address(self, access: Read | Write) -> Node:
        """A pointer must be as wide as its mask, even where the offset does not vary."""
        address, offset = self._pointers[access.tensor], access.offset
        if isinstance(offset, Poly) and _has_terms_that_cancel(offset):
            address = infix(address, "+", self.code(offset))
        elif offset != 0:
            address = plus_each(address, self.code(offset))
        for variable in self.tile:
            if variable in access.mask.free - free_indices(offset):
                address = infix(address, "+", call("tl.zeros_like", self._code[variable]))
        return address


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


def _size_operation(term: Binary, left: Node, right: Node) -> Node:
    if isinstance(term, Min | Max):
        return call("tl.minimum" if isinstance(term, Min) else "tl.maximum", left, right)
    symbol, flooring = ("//", "floor_div") if isinstance(term, Quotient) else ("%", "floor_mod")
    return infix(left, symbol, right) if nonnegative(term.left) else call(flooring, left, right)
