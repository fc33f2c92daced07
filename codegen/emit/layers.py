"""Loop rerolling: finding the launches that repeat as layers, from their forms and their dataflow alone."""

import heapq
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..ir.tensors import Tensor
from ..plan.memory import MemoryPlan
from .calls import Call, Operand

MIN_CALLS_SAVED = 3
"""Where a loop spares the reader fewer calls than this, they read better in a row."""

Column = tuple[Operand, ...]
"""What one slot holds in each layer."""


@dataclass(frozen=True)
class Layers:
    """Their calls have the same forms. Each reads its own results, those of the one before, and what precedes all."""

    calls: Sequence[Sequence[Call]]

    def __len__(self) -> int:
        return len(self.calls)

    @property
    def places(self) -> range:
        """Those of the calls in a layer."""
        return range(len(self.calls[0]))

    def operands(self, place: int) -> list[Column]:
        """Those of the call at this place in a layer."""
        return list(zip(*([slot.operand for slot in layer[place].slots] for layer in self.calls), strict=True))

    def results(self, place: int) -> list[tuple[Tensor, ...]]:
        return list(zip(*(layer[place].writes for layer in self.calls), strict=True))

    @cached_property
    def carried(self) -> dict[Column, tuple[Tensor, ...]]:
        """Each operand that the layer before wrote, with that result."""
        results: dict[Operand, tuple[Tensor, ...]] = {
            result[0]: result for place in self.places for result in self.results(place)
        }
        columns = [column for place in self.places for column in self.operands(place)]
        return {column: results[column[1]] for column in columns if column[1] in results}


def calls_in(items: Iterable[Call | Layers]) -> Iterator[Call]:
    for item in items:
        yield from chain(*item.calls) if isinstance(item, Layers) else [item]


class _Run(NamedTuple):
    """A stretch of calls whose forms repeat with a period. The run that may save most sorts first."""

    priority: int
    period: int
    start: int
    stop: int

    @staticmethod
    def over(start: int, stop: int, period: int) -> "_Run":
        return _Run(-((stop - start) // period - 1) * period, period, start, stop)


def reroll(calls: Sequence[Call], memory: MemoryPlan) -> list[Call | Layers]:
    """The same calls, in an order that gives the same results, with those that repeat gathered as layers."""
    calls, is_taken = list(calls), [False] * len(calls)
    found: dict[int, Layers] = {}
    runs = sorted(_runs([each.form for each in calls]))
    while runs and -runs[0].priority >= MIN_CALLS_SAVED:
        _, period, start, stop = run = heapq.heappop(runs)
        if any(is_taken[start:stop]):
            for first, last in _stretches([not taken for taken in is_taken[start:stop]]):
                heapq.heappush(runs, _Run.over(start + first, start + last, period))
            continue
        floor = start
        while floor > max(start - 2 * period, 0) and not is_taken[floor - 1]:
            floor -= 1
        choices = [(order, at, _layers(order[at:], period, memory)) for order, at in _starts(calls, floor, run)]
        order, at, layers = max(choices, key=lambda choice: _merit(choice[2]))
        if (len(layers) - 1) * period < MIN_CALLS_SAVED:
            heapq.heappush(runs, _Run.over(start + period, stop, period))
            continue
        calls[floor:stop], first, count = order, floor + at, len(layers) * period
        found[first], is_taken[first : first + count] = layers, [True] * count
        heapq.heappush(runs, _Run.over(first + count, stop, period))
    return [found.get(place, each) for place, each in enumerate(calls) if place in found or not is_taken[place]]


def _runs(forms: Sequence[Hashable]) -> Iterator[_Run]:
    """Every stretch that repeats at least once, with its shortest period."""
    numbers: dict[Hashable, int] = {}
    sequence = np.array([numbers.setdefault(form, len(numbers)) for form in forms])
    seen = set()
    for period in range(1, len(forms) // 2 + 1):
        for start, end in _stretches(sequence[:-period] == sequence[period:], period):
            if (start, end + period) not in seen:
                seen.add((start, end + period))
                yield _Run.over(start, end + period, period)


def _stretches(holds: Sequence[bool] | np.ndarray, least: int = 1) -> list[list[int]]:
    """The start and end of each stretch of at least this many true values."""
    edges = np.flatnonzero(np.diff(holds, prepend=False, append=False)).reshape(-1, 2)
    stretches: list[list[int]] = edges[edges[:, 1] - edges[:, 0] >= least].tolist()
    return stretches


def _starts(calls: list[Call], floor: int, run: _Run) -> Iterator[tuple[list[Call], int]]:
    """Where the first layer might start: an order of the calls from `floor` to the run's end, and a place in it."""
    _, period, start, stop = run
    for offset in range(min(period, stop - start - 2 * period) + 1):
        yield calls[floor:stop], start + offset - floor
    # What all layers share, such as a mask, is computed where it is first read, in the middle of the first layer.
    # Hoisting it lets that layer join the loop.
    before, body = calls[floor:start], calls[start:stop]
    hoisted: list[Call] = []
    while before:
        last = before.pop()
        if last.form != body[period - 1].form:
            hoisted.insert(0, last)
        elif any(tensor in each.tensors for tensor in last.writes for each in hoisted):
            return
        else:
            body.insert(0, last)
            yield before + hoisted + body, len(before) + len(hoisted)


def _merit(layers: Layers) -> tuple[int, int]:
    """A layer is best cut where the fewest tensors pass to the next."""
    return len(layers), -len(layers.carried) if len(layers) > 1 else 0


def _layers(calls: Sequence[Call], period: int, memory: MemoryPlan) -> Layers:
    """As many layers as one function can stand for, from the first of these calls on."""
    first, *others = (calls[start : start + period] for start in range(0, len(calls) - period + 1, period))
    layers, forms, wiring = [first], [each.form for each in first], _wiring(others[0], first)
    out_of_reach: set[Tensor] = set()
    for layer in others:
        results = list(zip(_results(first), _results(layer), strict=False))
        if not (
            [each.form for each in layer] == forms
            and (_wiring(layer, layers[-1]) == wiring if layers[1:] else _enters(first, wiring))
            and out_of_reach.isdisjoint(_tensors(layer))
            and all(_fits(*pair, memory) for pair in results)
        ):
            break
        out_of_reach.update(_results(layers[-1]))
        layers.append(layer)
        if any(later in memory.outside_arena and tensor not in memory.outside_arena for tensor, later in results):
            break
    return Layers(layers)


class _Source(NamedTuple):
    """A result of a layer, by its place among them."""

    is_carried: bool
    """Whether that is the layer before the reader's."""
    place: int


def _wiring(layer: Sequence[Call], previous: Sequence[Call]) -> list[_Source | None]:
    """The source of each tensor that the layer uses, if it is a result of this layer or the one before."""
    sources = {tensor: _Source(False, place) for place, tensor in enumerate(_results(layer))}
    sources |= {tensor: _Source(True, place) for place, tensor in enumerate(_results(previous))}
    return [sources.get(tensor) for tensor in _tensors(layer)]


def _enters(first: Sequence[Call], wiring: Sequence[_Source | None]) -> bool:
    """Whether the first layer is wired as the second, with one tensor in place of each carried result."""
    initial: dict[_Source, Tensor] = {}
    for tensor, found, wanted in zip(_tensors(first), _wiring(first, ()), wiring, strict=True):
        if wanted and wanted.is_carried:
            if found or initial.setdefault(wanted, tensor) is not tensor:
                return False
        elif found != wanted:
            return False
    return True


def _tensors(layer: Sequence[Call]) -> list[Tensor]:
    return [tensor for each in layer for tensor in each.tensors]


def _results(layer: Sequence[Call]) -> list[Tensor]:
    return [tensor for each in layer for tensor in each.writes]


def _fits(first: Tensor, later: Tensor, memory: MemoryPlan) -> bool:
    """Whether they can be allocated alike. Only a last layer may put in an output what the others keep in the arena."""
    if first in memory.outside_arena:
        return later in memory.outside_arena and (first.shape, memory.dtype(first)) == (
            later.shape,
            memory.dtype(later),
        )
    return later in memory.outside_arena or memory.dtype(first) is memory.dtype(later)
