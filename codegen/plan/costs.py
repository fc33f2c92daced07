"""What a launch gives the cost model of `kernels/costs.py`: the sectors that it touches, and its arithmetic."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ir.poly import Size, product, total
from ..ir.primitives import PRIMITIVES
from ..ir.scalars import Apply, Cast, Parameter
from ..ir.sizes import Index, Quotient, Remainder
from ..ir.tensors import Reduction, WindowReduction, repeats
from ..ir.terms import Term, postorder
from .access import Read, Write
from .launches import GeneratedLaunch, HookPlan, Launch
from .memory import MemoryPlan
from .schedules import Schedule
from .strips import distinct_repeats
from .traffic import Access, Walk, traffic

DIVISIONS = {True: 4, False: 20}
"""The additions that dividing an index is worth, by whether the divisor is static."""
SHARING_LANES = 8
"""The elements of a wide load share the arithmetic of its address and its mask."""


class Costs(NamedTuple):
    sector_bytes: Size
    additions: Size


class _Loop(NamedTuple):
    roots: Sequence[Term]
    variables: tuple[Index, ...]
    is_tiled: bool
    """Whether its tile has many rows, so that a load may run down a column."""


def costs_of(launch: Launch, memory: MemoryPlan) -> Costs:
    each = [_loop_costs(loop, memory) for loop in _loops(launch)]
    return Costs(total(costs.sector_bytes for costs in each), total(costs.additions for costs in each))


def _loops(launch: Launch) -> Iterator[_Loop]:
    if not isinstance(launch, GeneratedLaunch):
        hooks = (hook for hook in launch.arguments.values() if isinstance(hook, HookPlan))
        yield from (_Loop([hook.body], hook.variables, is_tiled=True) for hook in hooks)
        return
    is_tiled = launch.strided or launch.schedule in (Schedule.TILED, Schedule.SLIDING)
    for accumulators in launch.passes:
        yield _Loop([each.reduction.value for each in accumulators], launch.variables, is_tiled)
    if launch.schedule is not Schedule.LOOP:
        yield _Loop(launch.writes, launch.variables, is_tiled)
    elif whole_rows := [write for write in launch.writes if launch.variables[1] in write.free]:
        yield _Loop(whole_rows, launch.variables, is_tiled)


def _loop_costs(loop: _Loop, memory: MemoryPlan) -> Costs:
    def operands(term: Term) -> Sequence[Term]:
        is_earlier_pass = isinstance(term, Reduction) and not any(isinstance(root, Write) for root in loop.roots)
        return () if is_earlier_pass else term.subterms

    terms, last = list(postorder(loop.roots, operands)), loop.variables[-1]
    counts = {term: distinct_repeats(term.offset) for term in terms if isinstance(term, Read | Write)}
    accesses = [Access(term.tensor, term.offset, count) for term, count in counts.items()]
    moved = traffic(accesses, Walk(loop.variables, loop.is_tiled), memory)
    on_data: set[Term] = set()
    additions = 0.0
    for term in terms:
        if isinstance(term, Read | Parameter) or not on_data.isdisjoint(term.subterms):
            on_data.add(term)
        if last in term.free or isinstance(term, Reduction):
            count = counts[term] if isinstance(term, Read | Write) else repeats(term)
            additions += count * _additions(term) / (1 if term in on_data else SHARING_LANES)
    steps = product(variable.extent for variable in loop.variables)
    return Costs(steps * math.ceil(moved), steps * math.ceil(additions))


def _additions(term: Term) -> int:
    match term:
        case Apply(op):
            return PRIMITIVES[op].cost
        case Quotient() | Remainder():
            return DIVISIONS[isinstance(term.right, int)]
    return isinstance(term, Cast | Read | Write | Reduction | WindowReduction)
