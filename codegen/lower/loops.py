"""Loops that the host runs.

A body is lowered several times. Each time shows more of what changes from trip to trip, and so of what the host can
work out for itself, until nothing more is learned.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import CompileError
from ..ir.bounds import interval, within
from ..ir.build import full, view
from ..ir.containers import Form, Held, Listed, Stacked, Value, Variable, form_of
from ..ir.dtypes import DType
from ..ir.implication import difference_of, implies, operands_of
from ..ir.poly import Size, linear_in
from ..ir.program import Block, Carried, HostOperand, Loop, ReadBack
from ..ir.scalars import FALSE, TRUE, Apply, Expr, SizeValue, less, number
from ..ir.sizes import MAX_SIZE, Dim, dims_in, floordiv, maximum, minimum
from ..ir.tensors import Load, Lookup, Pointwise, Tensor
from ..ir.terms import Term, substitute, walk
from .batching import batched
from .concatenation import concatenated
from .scope import is_usual, require, scope
from .values import elements
from .variables import at_hand, has_no_rank, joined, on_host, seen_outside, variables


class Trip(NamedTuple):
    """What one iteration of a loop's body gives."""

    carried: Sequence[Value]
    collected: Sequence[Value]
    goes_on: Expr = TRUE


Body = Callable[[Size, Sequence[Value]], Trip]


class Looped(NamedTuple):
    finals: Sequence[Value]
    collected: Sequence[Held | Stacked]
    trips: Size | None
    """The number of iterations, or None if a condition can end the loop early."""


class _State(NamedTuple):
    """What is known of a loop-carried value."""

    initial: Value
    held: Value
    """The initial value, as the host can hold it."""
    name: str
    form: Form
    stride: Size | None = None
    """What each trip adds to it, if it is an induction variable. It is 0 for any value that is handed on as it is."""

    def after(self, trips: Size) -> Value:
        if self.stride == 0:
            return self.initial
        first = self.initial
        assert self.stride is not None and isinstance(first, Tensor)
        return full(first.shape, elements(first)[0] + number(self.stride * trips, first.dtype), first.dtype)


class _RankChangeError(Exception):
    def __init__(self, collected: Sequence[Form]) -> None:
        self.collected = collected


def repeat(
    trips: Size | None, initial: Sequence[Value], names: Sequence[str], body: Body, starts: Expr = TRUE
) -> Looped:
    """Run `body` on a counter and the carried values, which have these `names`, at most `trips` times.

    If a carried value changes its rank, as a sum that starts as a scalar does, the first trip is peeled off.
    """
    try:
        return _loop(trips, initial, names, body, starts)
    except _RankChangeError as error:
        forms = error.collected
    runs = starts if trips is None else starts & less(0, trips)
    if not is_usual(runs, "at least one iteration, as a loop-carried value changes its rank in the first"):
        return Looped(initial, [_list_of(form, "copied", Listed(form.dtype, ())) for form in forms], 0)
    first, left = body(0, initial), None if trips is None else trips - 1
    try:
        rest = _loop(left, first.carried, names, lambda step, carried: body(step + 1, carried), first.goes_on)
    except _RankChangeError:
        raise CompileError("a loop-carried value changes its rank after the first iteration") from None
    lists = [
        _list_of(later.form.joined(form_of(item)), "inserted", later, item, 0, scope().origin)
        for item, later in zip(first.collected, rest.collected, strict=True)
    ]
    return Looped(rest.finals, lists, None if rest.trips is None else rest.trips + 1)


def _list_of(form: Form, function: str, *arguments: HostOperand) -> Held:
    require(form.extents is not None, "scan outputs with one rank")
    held = on_host(function, replace(form, is_sequence=True), *arguments)
    assert isinstance(held, Held)
    return held


class _Lowered(NamedTuple):
    block: Block
    counter: Dim
    current: list[Variable]
    trip: Trip
    states: list[_State]
    """The carried values, with what this lowering of the body has shown of them."""
    collected: list[Form]

    def carrying(self, count: Size | None) -> list[int]:
        """The places of the values that must go round. They become the block's first results.

        An induction variable is among them if only the loop can tell how often it has been added to.
        """
        strides = enumerate(state.stride for state in self.states)
        places = [place for place, stride in strides if stride is None or (count is None and stride != 0)]
        self.block.results = [*(self.trip.carried[place] for place in places), *self.trip.collected]
        return places

    def finals(self, count: Size | None, carried: Sequence[Value]) -> list[Value]:
        known = dict(zip(self.carrying(count), carried, strict=False))
        done = 0 if count is None else count
        return [known.get(place) or state.after(done) for place, state in enumerate(self.states)]


def _loop(trips: Size | None, initial: Sequence[Value], names: Sequence[str], body: Body, starts: Expr) -> Looped:
    states = [_State(value, at_hand(value), name, form_of(value)) for value, name in zip(initial, names, strict=True)]
    is_counted, has_read_ahead = False, False
    while True:
        reads: list[tuple[Tensor, str]] = []
        with scope().attempt() as rewind:
            lowered = _lower_body(trips, states, body)
            goes_on = TRUE if is_counted else lowered.trip.goes_on
            count = _count(trips, starts) if goes_on is TRUE else None
            if lowered.states != states:
                states = lowered.states
            elif (limit := _trips_allowed(lowered, starts, goes_on)) is not None:
                trips, is_counted = limit if trips is None else minimum(trips, limit), True
            elif count is not None and (looped := _at_once(lowered, count, rewind)):
                return looped
            elif has_read_ahead or not (reads := [*_invariant_reads(lowered.block)]):
                return _in_turn(lowered, trips, starts, goes_on, count)
            rewind()
        for read in reads:
            scope().read_back(*read)
            has_read_ahead = True


def _lower_body(trips: Size | None, states: Sequence[_State], body: Body) -> _Lowered:
    last = MAX_SIZE if trips is None else min(max(interval(trips)[1] - 1, 0), MAX_SIZE)
    with scope().nested() as block:
        counter = scope().new_dim("step", (0, last), below=trips)
        block.counters += (counter,)
        current, measures = variables([state.form for state in states], [state.name for state in states])
        block.steps += measures
        given = [
            own if state.stride is None else state.after(counter.size)
            for state, own in zip(states, current, strict=True)
        ]
        trip = body(counter.size, given)
        trip = Trip([*map(at_hand, trip.carried)], [*map(at_hand, trip.collected)], trip.goes_on)
        shown = [_shown(*each, block) for each in zip(states, current, trip.carried, strict=True)]
        collected = [seen_outside(item, block) for item in trip.collected]
    require(all(isinstance(item, Tensor) for item in trip.collected), "scan outputs that are tensors")
    if any(has_no_rank(state.form) for state in shown):
        raise _RankChangeError(collected)
    return _Lowered(block, counter, current, trip, shown, collected)


def _shown(state: _State, current: Variable, result: Value, block: Block) -> _State:
    """The state, with what a trip does to it. An extent that changes becomes a dim."""
    if state.stride is not None:
        return state
    form = joined(state.form, seen_outside(result, block), "its loop-carried values")
    if (before := state.form.extents) and 0 in before and form.extents and form.extents[before.index(0)] is None:
        # Concat ignores an empty operand, so the first trip says nothing of how its other extents change.
        form = replace(form, extents=tuple(None if extent == 0 else extent for extent in before))
    return state._replace(form=form, stride=0 if result is current else _stride(state.initial, current, result, block))


def _stride(initial: Value, current: Variable, result: Value, block: Block) -> Size | None:
    tensors = [each for each in (initial, current, result) if isinstance(each, Tensor) and each.numel == 1]
    if len(tensors) < 3 or initial.dtype not in (DType.INT32, DType.INT64) or initial in scope().from_data:
        return None
    before, (load,), (after,) = (
        scope().new_dim("before", (-MAX_SIZE, MAX_SIZE)),
        elements(tensors[1]),
        elements(tensors[2]),
    )
    after = substitute(after, {load: SizeValue(before.size, load.dtype, True)})
    del scope().program.segment_of[before]
    if isinstance(after, SizeValue) and before not in dims_in(stride := after.size - before.size):
        return stride if _is_known_outside(stride, block) and tensors[0].shape == tensors[2].shape else None
    return None


def _is_known_outside(term: Term | int, block: Block) -> bool:
    return all(scope().program.segment_of.get(dim, MAX_SIZE) < block.first_segment for dim in dims_in(term))


def _trips_allowed(lowered: _Lowered, starts: Expr, goes_on: Expr) -> Size | None:
    """How often the loop's condition lets it run, if that only compares the counter with limits."""
    if goes_on is TRUE:
        return None
    allowed: Size = MAX_SIZE
    for part in operands_of(goes_on, "and"):
        if not (isinstance(part, Apply) and part.op in ("lt", "ge")) or (difference := difference_of(part)) is None:
            return None
        slope, room = linear_in(difference if part.op == "ge" else -difference - 1, lowered.counter)
        if not (isinstance(slope, int) and slope < 0 and _is_known_outside(room, lowered.block)):
            return None
        own = floordiv(room, -slope) + 2
        allowed = own if allowed == MAX_SIZE else minimum(allowed, own)
    # The first trip does not ask the body's condition, though mostly its own is the same.
    return maximum(allowed, 0 if _is_same(starts, less(0, allowed)) else 1)


def _is_same(left: Expr, right: Expr) -> bool:
    return implies([left], right) and implies([right], left)


def _invariant_reads(block: Block) -> Iterator[tuple[Tensor, str]]:
    """What the body reads back that is the same on each trip, and safe to read before the first."""

    def is_outside(tensor: Tensor) -> bool:
        return (tensor.segment or 0) < block.first_segment

    def is_invariant(term: Term) -> bool:
        if isinstance(term, Load):
            return is_outside(term.tensor) and all(map(within, term.indices, term.tensor.shape))
        return not isinstance(term, Lookup) and _is_known_outside(term, block)

    for step in (step for inner in block.nested() for step in inner.steps if isinstance(step, ReadBack)):
        tensor, name = step.tensor, step.dims[0].name
        if is_outside(tensor):
            yield tensor, name
        elif isinstance(tensor.definition, Pointwise) and all(map(is_invariant, walk(tensor.definition.body))):
            yield replace(tensor, segment=None), name


def _at_once(lowered: _Lowered, count: Size, rewind: Callable[[], None]) -> Looped | None:
    """With no loop, if it only appends to what it carries: tensors, and lists that start empty."""
    places = lowered.carrying(count)
    initial = [lowered.states[place].initial for place in places]
    if not all(isinstance(value, Tensor) or (isinstance(value, Listed) and not value.items) for value in initial):
        return None
    stacks = batched(lowered.block, lowered.counter, count, [lowered.current[place] for place in places], rewind)
    if stacks is None:
        return None
    finals = [*map(_grown, initial, lowered.block.results, stacks)]
    return Looped(lowered.finals(count, finals), stacks[len(places) :], count)


def _grown(initial: Value, result: Value, pieces: Stacked) -> Value:
    if not (isinstance(initial, Tensor) and isinstance(result, Tensor)):
        return pieces
    axis = scope().appends[result].axis
    added = pieces.joined(axis)
    # The body's own check says that the pieces fit if there are any. With no trips they need not.
    shape = (*initial.shape[:axis], added.shape[axis], *initial.shape[axis + 1 :])
    return concatenated(axis, initial, view(added, shape, lambda index: index))


def _in_turn(lowered: _Lowered, trips: Size | None, starts: Expr, goes_on: Expr, count: Size | None) -> Looped:
    places, segment = lowered.carrying(count), scope().next_segment()
    states = [lowered.states[place] for place in places]
    finals, measures = variables([state.form for state in states], [state.name for state in states])
    collected = [Held(replace(form, is_sequence=True)) for form in lowered.collected]
    carried = [*map(Carried, (state.held for state in states), (lowered.current[place] for place in places), finals)]
    loop = Loop(segment, scope().origin, lowered.counter, trips, starts, goes_on, lowered.block, carried, collected)
    scope().block.steps += [loop, *measures]
    return Looped(lowered.finals(count, finals), collected, count)


def _count(trips: Size | None, starts: Expr) -> Size | None:
    if trips is None or starts is FALSE:
        return None if trips is None and starts is not FALSE else 0
    return maximum(trips, 0) if implies([less(0, trips)], starts) else None


def stacked(collected: Held | Stacked, trips: Size | None) -> Tensor:
    """What each trip of a loop gave, along a new first axis."""
    if isinstance(collected, Stacked):
        return collected.tensor
    assert collected.form.extents is not None
    # After no trips, nothing has checked that the body's extents are sizes at all.
    extents = [None if extent is None else maximum(extent, 0) for extent in collected.form.extents]
    if_none = tuple(0 if extent is None else extent for extent in extents)
    form = Form(collected.dtype, (trips, *extents))
    result = on_host("stack", form, collected, if_none, collected.dtype, scope().origin)
    assert isinstance(result, Tensor)
    scope().unshared.add(result)
    return result
