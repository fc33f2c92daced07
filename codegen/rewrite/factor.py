"""A reduction whose terms are scattered through memory becomes two, if the first can then read in memory order.

That is a group norm where channels lie last. Each channel is reduced by itself, and then the channels of each group.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ...kernels.costs import LAUNCH, MAX_BLOCK_COLS, MISS_COST, NUM_SMS, Work, busy_time
from ..ir.build import combine, mean_divisor
from ..ir.indexing import flatten, positions
from ..ir.inline import has_complex_index, inline, is_view
from ..ir.poly import Shape, Size, exact_quotient, product
from ..ir.program import Program
from ..ir.scalars import Expr
from ..ir.sectors import bytes_per_step, is_contiguous
from ..ir.sizes import Index, Quotient
from ..ir.tensors import Load, Pointwise, Reduce, Tensor, readers_of
from ..ir.terms import substitute, walk
from ..ir.typical import typical

MAX_STEPS = 16
"""How far back to look for the tensor whose layout the terms will have."""
ELEMENT_BYTES = 2
"""Storage types are planned later, so the estimate takes the terms to have 16 bits."""


class Factors(NamedTuple):
    """A reduction's steps, as `parts` runs of `length`."""

    parts: int
    length: Size


def factor_reductions(program: Program) -> None:
    tensors = program.tensors()
    readers, done = readers_of(tensors), set[Tensor]()
    for tensor in tensors:
        if isinstance(whole := tensor.definition, Reduce) and tensor not in done and (factors := _factors(whole)):
            variances = list(_variances(tensor, whole, readers))
            totals = _factor(tensor, whole, factors)
            for squares in variances:
                _factor_variance(squares, whole, factors, totals)
            done.update(variances)


def _factor(tensor: Tensor, whole: Reduce, factors: Factors) -> Tensor:
    """Redefine the tensor, and return the result for each part."""
    parts = _by_part(tensor, whole.kind, factors, lambda at, step: whole((*at[:-1], step)))
    _combine_parts(tensor, whole.kind, factors, parts.at)
    return parts


def _factors(whole: Reduce) -> Factors | None:
    """Those with which the cost model expects to save more than the launches that they add."""
    *kept, step = whole.axes
    loads = list(_loads_upstream(whole.body, step))
    divisions = (term for load in loads for term in walk(*load.indices) if isinstance(term, Quotient))
    options = [(exact_quotient(whole.length, each.right), each.right) for each in divisions if each.left is step.size]
    found = next((Factors(parts, length) for parts, length in options if isinstance(parts, int) and parts > 1), None)
    if found is None or isinstance(loads[-1].tensor.definition, Pointwise):
        return None
    offset = flatten(loads[-1].indices, loads[-1].tensor.shape)
    across = [axis for axis in kept if is_contiguous(offset, axis)]
    walks = [whole.axes, *((*(each for each in whole.axes if each is not axis), axis) for axis in across)]
    part, inner = Index("part", found.parts), Index("inner", found.length)
    by_part = substitute(offset, {step: part.size * found.length + inner.size})
    saved = min(bytes_per_step(offset, each, ELEMENT_BYTES) for each in walks)
    saved -= bytes_per_step(by_part, (inner, *kept, part), ELEMENT_BYTES)
    # A norm reads its terms twice, and writes as many.
    moved = 3 * MISS_COST * saved * typical(product(whole.extents))
    # A row that fits in registers is never split, so few of them leave the card idle.
    is_held = isinstance(whole.length, int) and whole.length <= MAX_BLOCK_COLS
    programs = typical(product(whole.extents[:-1])) if is_held else NUM_SMS
    return found if busy_time(Work(sector_bytes=moved), programs) > 2 * LAUNCH else None


def _loads_upstream(value: Expr, step: Index) -> Iterator[Load]:
    """Back through pointwise tensors, which keep the layout of their largest source, to one that has its own."""
    for _ in range(MAX_STEPS):
        loads = [term for term in walk(value) if isinstance(term, Load) and step in term.free]
        if not loads:
            return
        yield (load := max(loads, key=lambda each: (typical(each.tensor.numel), not _is_pointwise(each))))
        if not isinstance(definition := load.tensor.definition, Pointwise) or has_complex_index(load):
            return
        value = definition(load.indices, load.guard)


def _is_pointwise(load: Load) -> bool:
    return isinstance(load.tensor.definition, Pointwise)


def _variances(total: Tensor, whole: Reduce, readers: Mapping[Tensor, list[Tensor]]) -> Iterator[Tensor]:
    """Each sum of the squared deviations of the terms from their mean."""
    if whole.kind != "sum" or not total.dtype.is_float:
        return
    place = positions(whole.axes[:-1])
    average = total.at(place) / mean_divisor(whole.length)
    for mean in readers[total]:
        if not (isinstance(mean.definition, Pointwise) and mean.definition.body is average):
            continue
        deviation = inline(whole.body, is_view) - mean.at(place)
        for centered, squared in ((first, second) for first in readers[mean] for second in readers[first]):
            for squares in readers[squared]:
                if isinstance(other := squares.definition, Reduce) and (other.kind, other.axes) == ("sum", whole.axes):
                    terms = inline(inline(other.body, {centered, squared}.__contains__), is_view)
                    if terms is deviation * deviation:
                        yield squares


def _factor_variance(squares: Tensor, terms: Reduce, factors: Factors, totals: Tensor) -> None:
    """By Chan's formula. A part's deviations are from its own mean, so that one pass gives both of its sums."""

    def squared(value: Expr) -> Expr:
        return value * value

    def own_mean(at: Shape) -> Expr:
        return totals.at(at) / mean_divisor(factors.length)

    def pooled(at: Shape) -> Expr:
        return within.at(at) + squared(own_mean(at) - total.at(at[:-1]) / mean_divisor(terms.length)) * factors.length

    within = _by_part(squares, "sum", factors, lambda at, step: squared(terms((*at[:-1], step)) - own_mean(at)))
    total = replace(squares, name="")  # With a single reader, this sum fuses into it.
    _combine_parts(total, "sum", factors, totals.at)
    _combine_parts(squares, "sum", factors, pooled)


def _by_part(tensor: Tensor, kind: str, factors: Factors, term: Callable[[Shape, Size], Expr]) -> Tensor:
    shape = (*tensor.shape, factors.parts)
    partial = combine(kind, shape, [factors.length], lambda at, inner: term(at, at[-1] * factors.length + inner[0]))
    partial.name, partial.origins, partial.segment = "partial", tensor.origins, tensor.segment
    return partial


def _combine_parts(tensor: Tensor, kind: str, factors: Factors, term: Callable[[Shape], Expr]) -> None:
    tensor.definition = combine(kind, tensor.shape, [factors.parts], lambda at, part: term((*at, *part))).definition
