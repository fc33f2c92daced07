"""Running all of a loop's trips at once, where none needs what another computes.

Exporters write such a loop for each bag of an EmbeddingBag. Its tensors gain a first axis for the trip. What the host
would read back and work out on each trip is computed by kernels, and an If becomes a select.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import count
from typing import Any

from ...kernels.specs import FAILED_CHECK
from ..ir import build
from ..ir.containers import Stacked, Value, Variable
from ..ir.dtypes import DType
from ..ir.indexing import positions, unflatten
from ..ir.inline import MAX_INLINED
from ..ir.poly import Atom, Size, terms_of
from ..ir.program import Assign, Block, Branch, Check, Derive, Measure, Program, ReadBack, Step
from ..ir.ragged import Bounds, NeedsHostError
from ..ir.scalars import TRUE, Entropy, Expr, SizeValue, apply, equal, number, where
from ..ir.sizes import Binary, Dim, Max, Min, Quotient, maximum
from ..ir.tensors import (
    KernelCall,
    Load,
    Lookup,
    Origin,
    Pointwise,
    Reduce,
    Tensor,
    TileFunction,
    Weight,
    in_order,
    lookup,
)
from ..ir.terms import expand, substitute, walk
from .scope import require, scope


def batched(
    block: Block, counter: Dim, trips: Size, carried: Sequence[Variable], rewind: Callable[[], None]
) -> list[Stacked] | None:
    """What each trip adds to the block's results, if that can be had with no loop. `rewind` then takes the block back.

    The first results must each be one of `carried` with a tensor appended.
    """
    try:
        pairs = [_appended(block, *pair) for pair in zip(carried, block.results, strict=False)]
        items = [*(item for item, _ in pairs), *block.results[len(carried) :]]
        batch = _Batch(block, counter, trips, [step for _, step in pairs])
        ends = batch.follow(block, TRUE)
        batch.make_all(block)
        stacks = [Stacked(batch.stacked(item, ends)) for item in items]
    except NeedsHostError:
        return None
    rewind()
    for check in batch.checks:
        require(equal(trips, 0) | check.condition, f"in {check.origin} {check.purpose}")
    return stacks


def _appended(block: Block, current: Variable, result: Value) -> tuple[object, Step]:
    """What a trip appends to a list or a tensor, and the host's step for that, which a batch has no need of."""
    for step in block.steps:
        match step:
            case Assign(function="appended", arguments=(own, item)) if (step.target, own) == (result, current):
                return item, step
            case Measure(tensor=tensor) if tensor is current and isinstance(result, Tensor):
                return _piece(tensor, result), step
    raise NeedsHostError


def _piece(current: Tensor, result: Tensor) -> Tensor:
    """What a trip appends to `current`. Its other extents are spelled as the result's, which do not differ by trip."""
    grown = scope().appends.get(result)
    if not (grown and grown.kind == "growing" and grown.past is current):
        raise NeedsHostError
    shape = build.replaced(result.shape, grown.axis, grown.new.shape[grown.axis])
    return replace(build.view(grown.new, shape, lambda index: index), segment=result.segment)


class _Need(Origin):
    """It stands for a node in the report of a fault. Its name is the whole message."""

    def __str__(self) -> str:
        return self.name


def _checked_by_kernels(check: Check, runs: Expr) -> Expr:
    """Whether the check holds. Where not, a kernel reports it as it would a bad index."""
    need = _Need(f"{check.origin} needs {check.purpose}", check.origin.op_type, check.origin.position)
    return check.condition & equal(lookup(where(check.condition, 0, FAILED_CHECK), 2, need, runs), 0)


class _Batch:
    def __init__(self, block: Block, counter: Dim, trips: Size, appends: Sequence[Step]) -> None:
        self._first, self._counter, self._trips, self._appends = block.first_segment, counter, trips, appends
        own = {dim for dim, segment in scope().program.segment_of.items() if segment >= self._first}
        self._bounds = Bounds(own, self._bound_of)
        self._varies = self._bounds.varies
        self.checks: list[Check] = []
        self._values: dict[Dim, Expr] = {}
        self._choices: dict[Variable, tuple[Expr, Tensor, Tensor]] = {}
        self._runs: dict[int | None, Expr] = {}
        """By segment, the condition under which a trip gets there."""
        self._column, self._batched, self._inlined = cache(self._column_of), cache(self._batch_of), count()

    def follow(self, block: Block, runs: Expr) -> Expr:
        """Returns the condition under which a trip gets to the block's end."""
        self._runs[block.first_segment] = runs
        for step in sorted(block.steps, key=lambda step: step.segment):
            match step:
                case _ if step in self._appends:
                    pass
                case Check(condition=condition) if block.first_segment == self._first and not self._varies(condition):
                    self.checks.append(step)
                case Check():
                    runs &= _checked_by_kernels(step, runs)
                case Derive(dim=dim, value=value) if not any(isinstance(term, Entropy) for term in walk(value)):
                    self._values[dim] = value
                case ReadBack(dims=dims, tensor=tensor):
                    for place, dim in enumerate(dims):
                        self._values[dim] = tensor.at(unflatten(place, tensor.shape), runs).to(DType.INT64)
                case Branch():
                    runs = self._select(step, runs)
                case Measure(dims=axes, tensor=tensor) if tensor in self._choices:
                    condition, then, otherwise = self._choices[tensor]
                    for axis, dim in axes.items():
                        self._values[dim] = where(condition, number(then.shape[axis]), otherwise.shape[axis])
                case _:
                    raise NeedsHostError
            self._runs[step.segment] = runs
        return runs

    def _select(self, branch: Branch, runs: Expr) -> Expr:
        starts = runs & branch.condition, runs & ~branch.condition
        then_ends, otherwise_ends = map(self.follow, branch.blocks, starts)
        for target, then, otherwise in zip(branch.targets, branch.then.results, branch.otherwise.results, strict=True):
            if not (isinstance(then, Tensor) and isinstance(otherwise, Tensor)):
                raise NeedsHostError
            self._choices[target] = branch.condition, then, otherwise
        return runs if (then_ends, otherwise_ends) == starts else then_ends | otherwise_ends

    def make_all(self, block: Block) -> None:
        """Sources first, so that a long body needs no deep recursion."""
        tensors = filter(self._is_made, in_order(Program(main=block).roots))
        for tensor in sorted(tensors, key=lambda tensor: tensor.segment or 0):
            if tensor not in self._choices and not self._varies(*tensor.shape):
                self._batched(tensor)

    def stacked(self, item: object, runs: Expr) -> Tensor:
        if not isinstance(item, Tensor) or self._varies(*item.shape):
            raise NeedsHostError
        # After no trips, nothing has checked that the body's extents are sizes at all.
        shape = self._trips, *(maximum(extent, 0) for extent in item.shape)
        return build.tabulate(shape, item.dtype, lambda at: self._on(at[0], where(runs, item.at(at[1:], runs), 0)))

    def _on(self, trip: Size, value: Expr) -> Expr:
        """The value on that trip, with none of the body's tensors and dims left in it."""

        def step(term: Any) -> Any:
            found = self._replacement(trip, term)
            return None if found is None else substitute(found, {self._counter: trip})

        result: Expr = expand(substitute(value, {self._counter: trip}), step)
        return result

    def _replacement(self, trip: Size, term: Any) -> Expr | None:
        match term:
            case SizeValue(size, dtype) if self._varies(size):
                return self._number(trip, size).to(dtype)
            case Lookup(extent=extent) if self._varies(extent):
                raise NeedsHostError
            case Load(tensor, indices, guard) if self._is_made(tensor):
                return self._element(trip, tensor, indices, guard)
            case Load(tensor, indices, guard) if self._varies(*indices):
                places = zip(indices, tensor.shape, strict=True)
                return tensor.at([self._index(trip, *pair) for pair in places], guard)
        return None

    def _is_made(self, tensor: Tensor) -> bool:
        return (tensor.segment or 0) >= self._first and not isinstance(tensor.definition, Weight)

    def _index(self, trip: Size, place: Size, extent: Size) -> Size:
        return lookup(self._number(trip, place), extent) if self._varies(place) else place

    def _element(self, trip: Size, tensor: Tensor, index: Sequence[Size], guard: Expr) -> Expr:
        if choice := self._choices.get(tensor):
            condition, then, otherwise = choice
            return where(condition, then.at(index, guard & condition), otherwise.at(index, guard & ~condition))
        if not self._varies(*tensor.shape):
            return self._batched(tensor).at((trip, *index), guard)
        # What has another shape on each trip cannot be stored, so its readers compute it.
        if not isinstance(tensor.definition, Pointwise) or next(self._inlined) >= MAX_INLINED:
            raise NeedsHostError
        return tensor.definition(index, guard)

    def _batch_of(self, tensor: Tensor) -> Tensor:
        runs, shape = self._runs[tensor.segment], (self._trips, *tensor.shape)
        if isinstance(body := tensor.definition, Pointwise):
            return build.tabulate(shape, tensor.dtype, lambda at: self._on(at[0], body(at[1:], runs)))
        if not isinstance(terms := tensor.definition, Reduce):
            raise NeedsHostError

        def term(trip: Size, index: Sequence[Size], step: Size, guard: Expr) -> Expr:
            identity = build.identity_of(terms.kind, tensor.dtype)
            return self._on(trip, where(guard, terms((*index, step), guard), identity))

        if not self._varies(terms.length):
            return build.combine(
                terms.kind, shape, (terms.length,), lambda at, step: term(at[0], at[1:], step[0], runs)
            )
        lengths, longest = self._column(where(runs, number(terms.length), 0)), self._bounds.most(terms.length)
        trip, step, col = positions(axes := build.tile(self._trips, longest, tensor.numel))
        x = TileFunction(axes, term(trip, unflatten(col, tensor.shape), step, number(step) < lengths.at([trip])))
        hooks = {"x": x, "lengths": build.operand(lengths, 1, self._trips, 1)}
        settings = {"count": self._trips, "longest": longest, "cols": tensor.numel, "kind": terms.kind}
        tile = build.tile(1, self._trips, tensor.numel)
        call = KernelCall("ragged_reduce", hooks, settings | {"dtype": tensor.dtype.compute}, tile)
        return call.result("out", shape, tensor.dtype)

    def _column_of(self, value: Expr) -> Tensor:
        return build.tabulate((self._trips,), DType.INT64, lambda index: self._on(index[0], value))

    def _number(self, trip: Size, size: Size) -> Expr:
        """A size of the body's dims, as a kernel computes it."""
        if not self._varies(size):
            return number(size)
        result: Expr | None = None
        for atoms, factor in sorted(terms_of(size), key=lambda term: term[1] < 0):
            term = reduce(Expr.__mul__, (self._atom(trip, atom) for atom in atoms), number(abs(factor)))
            if result is None:
                result = term if factor > 0 else -term
            else:
                result = result + term if factor > 0 else result - term
        assert result is not None
        return result

    def _atom(self, trip: Size, atom: Atom) -> Expr:
        if not self._varies(atom):
            return number(atom.size)
        if isinstance(atom, Dim) and atom in self._values:
            return self._column(self._values[atom]).at([trip])
        if not isinstance(atom, Binary):
            raise NeedsHostError
        left, right = self._number(trip, atom.left), self._number(trip, atom.right)
        if isinstance(atom, Min | Max):
            return apply("minimum" if isinstance(atom, Min) else "maximum", left, right)
        divisor = apply("maximum", right, 1)
        remainder = apply("rem", apply("rem", left, divisor) + divisor, divisor)
        return (left - remainder) / divisor if isinstance(atom, Quotient) else remainder

    def _bound_of(self, dim: Dim) -> Size:
        if dim not in self._values:
            raise NeedsHostError
        return self._bounds.most_chosen(self._values[dim])
