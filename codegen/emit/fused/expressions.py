"""How one function spells each of its terms, given the code of their operands."""

from collections.abc import Callable, Mapping, Sequence

from ...ir.dtypes import DType
from ...ir.overflow import fits
from ...ir.poly import Poly, Size, lone_atom
from ...ir.scalars import TRUE, Apply, Cast, Const, Expr, Parameter, Reinterpret, SizeValue, const, size_of
from ...ir.sizes import Index
from ...ir.tensors import Lookup, Reduction, Tap, Weight
from ...ir.terms import Term, free_indices, postorder, walk
from ...names import Namer
from ...plan.access import Read, Write, in_bounds
from ...plan.choices import ChosenRead, Pointer
from ...plan.launches import HookPlan
from ..syntax import Code, literal
from . import triton_syntax
from .addresses import Access, Sum, written_offsets
from .context import Context
from .coordinates import Coordinates
from .indices import IndexTerm, Indices, is_known_to_host, primitive
from .kernel_ir import Node, Slot, call, filled_in, infix, method, plus_each
from .operand_names import constant_role, operand_names, result_name
from .rounding import Rounding

_FIXED_NAMES = "start", "acc", "tile", "block", "first_row", "first_col", "partials"


class Expressions:
    def __init__(
        self,
        roots: Sequence[Term],
        variables: Mapping[Index, str],
        context: Context,
        rounding: Rounding,
        code: Callable[[Term | int], Node],
        hook: HookPlan | None,
    ) -> None:
        """`code` gives that of an operand. `hook` is the plan of a function that is one, and not a kernel."""
        self._residual = hook.residual if hook else None
        """A read that arrives as a parameter, and so has no address or mask here."""
        self._deferred = hook.body if hook and hook.is_deferrable else None
        self._memory, self._rounding, self._code = context.memory, rounding, code
        self._tile = [variable for variable in variables if variable.name != "batch"]
        self._lanes = [*variables]
        """What may differ between a tile's lanes. Where heads share a program, that includes the batch."""
        self._bounds = {in_bounds(variable): variable for variable in self._tile}
        self.index_type = Code(f"{variables[self._tile[0]]}.dtype" if hook else "INDEX")
        values = list(walk(*roots))
        accesses = [term for term in values if isinstance(term, Read | Write)]
        self._offsets = written_offsets(accesses, context.memory, context.axes)
        self.operands: dict[Term, list[Term]] = {}
        self.terms = list(postorder(roots, self._find_operands))
        self.readers = {part: term for term in reversed(self.terms) for part in self.operands[term]}
        self._only_moved = self._find_only_moved()
        given = [term.name for term in values if isinstance(term, Parameter)]
        self.namer = Namer([*variables.values(), *_FIXED_NAMES, *given])
        wishes = operand_names(self.terms, self.readers)
        writes = [root for root in roots if isinstance(root, Write)]
        wishes |= {write.tensor: result_name(write) if len(writes) > 1 else "out" for write in writes}
        self.stems = {tensor: self.namer.fresh(wish, "x") for tensor, wish in wishes.items()}
        # Operands come first, then weights, and then results.
        written = {write.tensor for write in writes}
        tensors = sorted(self.stems, key=lambda tensor: (tensor in written, isinstance(tensor.definition, Weight)))
        self.pointer_names = [self.namer.fresh(f"{self.stems[tensor]}_ptr") for tensor in tensors]
        self._pointers = dict(zip(tensors, map(Slot, tensors, self.pointer_names), strict=True))
        self.coordinates = Coordinates(accesses, self.stems, context.memory, context.axes)
        if "token" not in variables.values():
            self.coordinates.name_tokens(self.terms, context.sequence_lengths)
        own = {primitive(term) for term in self.terms if isinstance(term, Poly) and is_known_to_host(term)}
        self.indices = Indices(variables, self.coordinates, own | context.extents, code)

    def _find_operands(self, term: Term) -> list[Term]:
        parts: Sequence[Term | int]
        if isinstance(term, IndexTerm):
            parts = Indices.operands(term)
        elif term is self._residual:
            parts = []
        elif isinstance(term, Read | Write):
            parts = [self._offsets[term] if part is term.offset else part for part in term.parts]
        elif gelu := self._rounding.gelus.get(term):
            parts = [gelu.x]
        else:
            parts = _compared_sizes(term) or _converted_size(term) or term.parts
        self.operands[term] = [bare(part) for part in parts if isinstance(part, Term)]
        return self.operands[term]

    def _find_only_moved(self) -> set[Term]:
        """The values that are stored or returned as they are, and so need not be widened."""
        computed = {part for term in self.terms if not isinstance(term, Write) for part in self.operands[term]}
        return {term for term in self.terms if isinstance(term, Read) and term not in computed}

    def spell(self, term: Term) -> Node:
        code = self._code
        match term:
            case Const():
                return triton_syntax.scalar(term, "value")
            case Parameter():
                return Code(term.name)
            case SizeValue(size, dtype):
                return (triton_syntax.full if _is_python_int(size) else triton_syntax.to)(code(size), dtype)
            case Cast():
                return triton_syntax.conversion(term, code(self.operands[term][0]))
            case Reinterpret(value):
                return triton_syntax.reinterpretation(term, code(value))
            case Apply():
                return self._apply(term)
            case Reduction(kind, value):
                return triton_syntax.reduction(kind, code(value), term.dtype)
            case Lookup():
                return self._lookup(term)
            case Pointer():
                return self._address(term)
            case ChosenRead(address, mask) if term is self._deferred:
                return call("load_vectors", code(address), code(mask), Code("DEFERRED"))
            case ChosenRead(address, mask):
                return self._load(code(address), mask)
            case Read(mask=mask) if term is self._deferred:
                return call("load_vectors", self._address(term), code(mask), Code("DEFERRED"))
            case Read():
                return self._read(term)
            case Write(value=value, mask=mask):
                return call("tl.store", self._address(term), triton_syntax.typed(value, code(value)), code(mask))
        assert isinstance(term, IndexTerm), f"no spelling for {term}"
        return self.indices.spell(term)

    def shape_of(self, term: Term) -> Node:
        variables = [self._code(variable) for variable in self._lanes if variable in term.free]
        summed = " + ".join(["{}"] * len(variables))
        return filled_in(f"({summed}).shape" if variables[1:] else f"{summed}.shape" if variables else "()", *variables)

    def _apply(self, term: Apply) -> Node:
        if gelu := self._rounding.gelus.get(term):
            return call("quick_gelu", self._code(gelu.x), triton_syntax.constant(const(gelu.scale, term.dtype)))
        if term in self._bounds:
            args = [self._code(self._bounds[term]), self.indices.extent(self._bounds[term])]
        elif sizes := _compared_sizes(term):
            args = [self._code(sizes[0]), self.indices.limit(*sizes)]
        else:
            args = [
                triton_syntax.scalar(arg, constant_role(term, place, self.readers))
                if isinstance(arg, Const)
                else self._code(arg)
                for place, arg in enumerate(term.args)
            ]
        if term in self._rounding.quick:
            return triton_syntax.quick_form(term, args)
        return triton_syntax.primitive(term, args, exact=self._rounding.is_exact)

    def _lookup(self, term: Lookup) -> Node:
        value = self._code(term.value)
        if term.checker:
            checked = triton_syntax.typed(term.value, value), self._code(term.extent), self._code(term.guard)
            value = call("checked_index", *checked, Slot(term.checker, "fault_ptr"))
        return method(value, "to", self.index_type)

    def _load(self, address: Node, mask: Expr) -> Node:
        return call("tl.load", address, *() if mask is TRUE else (self._code(mask), literal(0)))

    def _read(self, term: Read) -> Node:
        code = Code(self.stems[term.tensor]) if term is self._residual else self._load(self._address(term), term.mask)
        widens = self._memory.dtype(term.tensor) is not term.dtype and term not in self._only_moved
        return triton_syntax.to(code, term.dtype) if widens else code

    def _address(self, access: Access) -> Node:
        """A pointer must be as wide as its mask, even where the offset does not vary."""
        address: Node = self._pointers[access.tensor]
        offset = self._offsets[access]
        if any(map(_has_terms_that_cancel, offset.terms if isinstance(offset, Sum) else [offset])):
            address = infix(address, "+", self._code(offset))
        elif offset != 0:
            address = plus_each(address, self._code(offset))
        for variable in self._lanes:
            if variable in access.mask.free - free_indices(offset):
                address = infix(address, "+", call("tl.zeros_like", self._code(variable)))
        return address


def bare(term: Term) -> Term:
    """A polynomial that is a single atom, as that atom."""
    return (lone_atom(term) if isinstance(term, Poly) else None) or term


def _compared_sizes(term: Term) -> list[Size]:
    """The operands of a comparison of indices, which compare in their own type."""
    if not (isinstance(term, Apply) and term.dtype is DType.BOOL and len(term.args) == 2):
        return []
    sizes = [size for arg in term.args if (size := size_of(arg)) is not None and not _is_python_int(size)]
    literals_fit = all(fits(size, DType.INT32) for size in sizes if isinstance(size, int))
    return sizes if len(sizes) == 2 and literals_fit else []


def _converted_size(term: Term) -> list[Size]:
    """The index that `term` converts, which needs no stop at an integer type on the way."""
    match term:
        case Cast(SizeValue(size, may_wrap=False)) if not _is_python_int(size):
            return [size]
    return []


def _is_python_int(size: Size) -> bool:
    """What follows from the variables of `tl.static_range` alone may be no tensor."""
    free = free_indices(size)
    return bool(free) and all(isinstance(variable, Tap) for variable in free)


def _has_terms_that_cancel(offset: Term | int) -> bool:
    """Each may overflow 32 bits. Their sum wraps back, which it would not if they were added to the pointer in turn."""
    terms = offset.terms if isinstance(offset, Poly) else ()
    return any(factor < 0 and any(atom.free for atom in monomial) for monomial, factor in terms)
