"""The statements of one Triton function, from its terms."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from ...ir.build import identity_of
from ...ir.poly import Poly, lone_atom
from ...ir.primitives import COMBINERS
from ...ir.scalars import Apply, Const, Conversion, SizeValue
from ...ir.sizes import Binary, Grouped, Index
from ...ir.tensors import MAX_UNROLLED_TAPS, Lookup, Reduction, Tap, WindowReduction
from ...ir.terms import Term, postorder
from ...plan.access import Read, Write, in_bounds
from ...plan.choices import Pointer
from ...plan.launches import HookPlan
from ...plan.strips import Step
from ..syntax import Code, literal
from . import triton_syntax
from .context import Context
from .expressions import Expressions, bare
from .kernel_ir import Line, Local, Node, Operation, call, filled_in
from .rounding import Rounding
from .value_names import condition_names, idiom_name, value_name

MAX_LINE_OPERATIONS = 7
"""How many operations one line may hold."""
MAX_STORED_OPERATIONS = 3
"""And how many of those may be inside a call of `tl.store`, or of the `tl.where` that pads a hook's tile."""


class Body:
    """It decides which values get a line and a name, and where. `Expressions` spells each."""

    def __init__(
        self,
        roots: Sequence[Term],
        variables: Mapping[Index, str],
        context: Context,
        rounding: Rounding,
        hook: HookPlan | None = None,
    ) -> None:
        """`variables` are the function's loop variables, with their names."""
        self.lines: list[Line] = []
        self.expressions = Expressions(roots, variables, context, rounding, self.code, hook)
        self.terms, self.namer = self.expressions.terms, self.expressions.namer
        self._roots, self._readers = roots, self.expressions.readers
        self._uses = Counter(part for term in self.terms for part in self._operands(term))
        self._masks: dict[Term, str] = {in_bounds(variable): name for variable, name in variables.items()}
        self._conditions = condition_names(self.terms, self.expressions.stems)
        self._names: dict[Term, str] = {}
        self._code: dict[Term, Node] = {variable: Code(name) for variable, name in variables.items()}
        self._length: Counter[Term] = Counter()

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

    def unpack(self, terms: Mapping[Term, str], code: Node) -> None:
        """Give `terms` these names and one line together, as the members of the tuple `code`."""
        for term, wish in terms.items():
            self._names[term] = self.namer.fresh(wish)
            self._code[term], self._length[term] = Local(self._names[term]), 0
        self.add(code, filled_in(", ".join(["{}"] * len(terms)), *(self._code[term] for term in terms)))

    def define_coordinates(self, *roots: Term) -> None:
        """Give a line to each named index that the roots use, if the loops that it needs are open."""
        used = set(postorder(roots, self._operands)) if self.expressions.coordinates.names else set()
        named = [term for term in self.expressions.coordinates.names if term in used]
        for term in sorted(named, key=lambda term: (len(term.free), "col" in map(str, term.free))):
            if all(variable in self._code for variable in term.free):
                self.code(term)

    def accumulate(self, reduction: Reduction | WindowReduction, partial: Local) -> None:
        """Add the line that takes one more of the reduction's terms into `partial`."""
        if reduction.kind == "sum":
            self.add(filled_in("{} += {}", partial, self.code(reduction.value)))
        else:
            self.add(self._combined(reduction, partial), partial)

    def hoist(self, roots: Sequence[Term], variables: Collection[Term]) -> None:
        """Compute ahead of a loop what does not depend on its variables."""

        def is_ready(term: Term) -> bool:
            is_invariant = term.free.isdisjoint(variables) and all(variable in self._code for variable in term.free)
            return is_invariant or term in self._code

        for term in postorder(map(bare, roots), lambda term: () if is_ready(term) else self._operands(term)):
            if is_ready(term):
                self.code(term)

    def name_of(self, term: Term) -> str:
        if term not in self._names:
            stem = self.expressions.stems[term.tensor] if isinstance(term, Read) else ""
            is_unused = stem and stem not in self._names.values() and not isinstance(term, Pointer)
            wish = (
                f"{stem}_ptrs"
                if isinstance(term, Pointer)
                else stem or self._idiom_name(term) or self._plain_name(term)
            )
            self._names[term] = stem if is_unused else self.namer.fresh(wish)
        return self._names[term]

    def code(self, root: Term | int) -> Node:
        """The code for `root`, after lines for whatever it needs."""
        if isinstance(root, int):
            return triton_syntax.size(root)
        root = bare(root)
        if root in self._code:
            return self._code[root]

        def pending(term: Term) -> list[Term]:
            return [] if term in self._code or isinstance(term, WindowReduction) else self._operands(term)

        for term in postorder([root], pending):
            if term in self._code:
                continue
            if isinstance(term, WindowReduction):
                self._loop_over_taps(term)
                continue
            self._code[term] = code = self.expressions.spell(term)
            self._length[term] = _is_operation(term) + sum(self._length[part] for part in self._operands(term))
            if isinstance(code, Operation) and self._deserves_line(term):
                self.define(term, code)
        return self._code[root]

    def _operands(self, term: Term) -> list[Term]:
        return self.expressions.operands[term]

    @contextmanager
    def loop(self, tap: Tap, values: Node) -> Iterator[None]:
        variable = Local(self.name_of(tap))
        with self.block(filled_in("for {} in {}", variable, values)):
            self._code[tap] = variable
            yield

    def along_strip(self, step: Step) -> AbstractContextManager[None]:
        return self.loop(step, call("tl.static_range", triton_syntax.size(step.count, "strip")))

    def slide_along(self, window: WindowReduction, step: Step) -> None:
        """Take the window at each place of a strip, into a tuple. Its value is then known inside `along_strip`."""
        self.hoist([window.value], [*window.taps, step])
        totals, place = Local(self.name_of(window)), Local(self.name_of(step))
        self.add(filled_in("({},) * {}", self._filled(window), triton_syntax.size(step.count, "strip")), totals)
        own = filled_in("{}[{}]", totals, place)
        with self._over_taps(window, step.count):
            self.hoist([window.value], [step])
            with self.along_strip(step):
                self.define_coordinates(window.value)
                self.add(call("replaced", totals, place, self._combined(window, own)), totals)
        self._code[window] = own

    def _combined(self, reduction: Reduction | WindowReduction, partial: Node) -> Node:
        both = Apply(COMBINERS[reduction.kind], (reduction, reduction.value), reduction.dtype)
        return triton_syntax.primitive(both, [partial, self.code(reduction.value)], exact=False)

    def _loop_over_taps(self, window: WindowReduction) -> None:
        self.hoist([window.value], window.taps)
        total, start = Local(self.name_of(window)), identity_of(window.kind, window.dtype)
        bare_start = triton_syntax.typed(start, triton_syntax.constant(start))
        self.add(bare_start if _is_unrolled(window.taps, 1) else self._filled(window), total)
        with self._over_taps(window, 1):
            self.accumulate(window, total)
        self._code[window] = total

    def _filled(self, window: WindowReduction) -> Node:
        """A loop that is not unrolled must find its variable in the shape that it leaves it in."""
        start, shape = identity_of(window.kind, window.dtype), self.expressions.shape_of(window)
        return call("tl.full", shape, triton_syntax.constant(start), triton_syntax.type_name(start.dtype))

    @contextmanager
    def _over_taps(self, window: WindowReduction, places: int) -> Iterator[None]:
        with ExitStack() as loops:
            for depth, tap in enumerate(window.taps):
                loops.enter_context(self.loop(tap, self._range(window.taps[depth:], places)))
                self.define_coordinates(window.value)
            yield

    def _range(self, taps: Sequence[Tap], places: int) -> Node:
        """That of the first of these nested loops."""
        if _is_unrolled(taps, places):
            return call("tl.static_range", literal(taps[0].count))
        count = call("tl.cast", literal(taps[0].count), self.expressions.index_type)
        return call("range", count) if taps[1:] else call("tl.range", count, Code("loop_unroll_factor=8"))

    def _deserves_line(self, term: Term) -> bool:
        if isinstance(term, Const | Write | SizeValue):
            return False
        if _is_plain(term) and not self._length[term] and self._idiom_name(term) is None:
            return False
        if isinstance(term, Read | Lookup) or self._uses[term] > 1 or self._length[term] >= MAX_LINE_OPERATIONS:
            return True
        reader = self._readers.get(term)
        if isinstance(term, Reduction):
            return reader is None or self._idiom_name(reader) is None
        if self._is_mask(term):
            return reader is None or not self._is_mask(reader)
        is_long_result = self._is_result(term) and self._length[term] > MAX_STORED_OPERATIONS
        return is_long_result or self._idiom_name(term) is not None

    def _is_mask(self, term: Term) -> bool:
        """Whether it only keeps a tile inside its loops."""
        conjuncts = term.args if isinstance(term, Apply) and term.op == "and" else [term]
        return all(conjunct in self._masks for conjunct in conjuncts)

    def _is_result(self, term: Term) -> bool:
        match reader := self._readers.get(term):
            case Write(value=value):
                return value is term
            case Apply("where", (mask, value, Const())):
                return value is term and reader in self._roots and self._is_mask(mask)
        return False

    def _idiom_name(self, term: Term) -> str | None:
        if isinstance(term, Tap | Grouped):
            return term.name
        if self._is_mask(term):
            return f"{self._masks[term]}_mask" if self._masks.get(term, "index") != "index" else "mask"
        return self.expressions.coordinates.names.get(term) or idiom_name(term, self._names, self._readers)

    def _plain_name(self, term: Term) -> str:
        if self._is_result(term) and self._uses[term] == 1 and not isinstance(term, Reduction | WindowReduction):
            return "result"
        return self._conditions.get(term) or value_name(term, self._names, self._readers)


def _is_unrolled(taps: Sequence[Tap], places: int) -> bool:
    """A strip's places share loads only where the innermost loop is unrolled."""
    return math.prod(tap.count for tap in taps) * (places if taps[1:] else 1) <= MAX_UNROLLED_TAPS


def _is_plain(term: Term) -> bool:
    """Whether it is as plain as `kw - 1`."""
    return isinstance(term, Poly) and lone_atom(term - dict(term.terms).get((), 0)) is not None


def _is_operation(term: Term) -> bool:
    return isinstance(term, Apply | Conversion | Reduction) or (isinstance(term, Binary) and bool(term.free))
