"""Loop rerolling: finding repeated layers among the launches, by their forms and dataflow and not by any name."""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...plan.memory import MemoryPlan
from .calls import Call
from .layers import MIN_CALLS_SAVED, Layers, longest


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
        choices = [(order, at, longest(order[at:], period, memory)) for order, at in _starts(calls, floor, run)]
        order, at, layers = max(choices, key=lambda choice: _merit(choice[2]))
        if (len(layers) - 1) * period < MIN_CALLS_SAVED:
            heapq.heappush(runs, _Run.over(start + period, stop, period))
            continue
        calls[floor:stop], first, count = order, floor + at, sum(map(len, layers.calls))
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


def _merit(layers: Layers) -> tuple[int, int, int]:
    """A layer is best cut where the fewest tensors pass to the next."""
    return len(layers), len(layers.head), -len(set(layers.carried.values()))
