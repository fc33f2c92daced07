"""Launches that repeat as layers, and what their dataflow must be for one loop to make them all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from ...ir.tensors import Tensor
from ...plan.memory import MemoryPlan
from .calls import Call, Operand

MIN_CALLS_SAVED = 3
"""Where a loop spares the reader fewer calls than this, they read better in a row."""

Column = tuple[Operand, ...]
"""What one slot holds in each layer."""
Result = tuple[Tensor, ...]
"""What one call writes in each layer."""


@dataclass(frozen=True)
class Layers:
    """Their calls have the same forms. Each reads its own results, those of the one before, and what precedes all.

    The last may stop early, as where its norm is fused with what follows the layers.
    """

    calls: Sequence[Sequence[Call]]

    def __len__(self) -> int:
        return len(self.calls)

    @property
    def places(self) -> range:
        """Those of the calls in a layer."""
        return range(len(self.calls[0]))

    @property
    def head(self) -> range:
        """The places that the last layer has too."""
        return range(len(self.calls[-1]))

    @property
    def tail(self) -> range:
        return self.places[len(self.head) :]

    def operands(self, place: int) -> list[Column]:
        """Those of the call at this place."""
        return list(zip(*([slot.operand for slot in each.slots] for each in self._at(place)), strict=True))

    def results(self, place: int) -> list[Result]:
        return list(zip(*(each.writes for each in self._at(place)), strict=True))

    def _at(self, place: int) -> list[Call]:
        return [layer[place] for layer in self.calls if place < len(layer)]

    @cached_property
    def carried(self) -> dict[Column, Result]:
        """Each operand that the layer before wrote, with that result."""
        results: dict[Operand, Result] = {result[0]: result for place in self.places for result in self.results(place)}
        columns = [column for place in self.places for column in self.operands(place)]
        return {column: results[column[1]] for column in columns if column[1:] and column[1] in results}


def calls_in(items: Iterable[Call | Layers]) -> Iterator[Call]:
    for item in items:
        yield from chain(*item.calls) if isinstance(item, Layers) else [item]


def longest(calls: Sequence[Call], period: int, memory: MemoryPlan) -> Layers:
    """As many layers as one loop can stand for, from the first of these calls on. There are two periods or more."""
    first, *others = (calls[start : start + period] for start in range(0, len(calls), period))
    layers, wiring = [first], _wiring(others[0], first)
    out_of_reach: set[Tensor] = set()
    is_alike = [each.form for each in first] == [each.form for each in others[0]]
    for layer in others if is_alike and _enters(first, wiring) else ():
        results = list(zip(_results(first), _results(layer), strict=False))
        if not (
            all(each.form == model.form for each, model in zip(layer, first, strict=False))
            and _wiring(layer, layers[-1]) == wiring[: len(_tensors(layer))]
            and out_of_reach.isdisjoint(_tensors(layer))
            and all(_fits(*pair, memory) for pair in results)
            and (len(layer) == period or _may_stop_early(layers, len(layer)))
        ):
            break
        out_of_reach.update(_results(layers[-1]))
        layers.append(layer)
        if any(later in memory.outside_arena and tensor not in memory.outside_arena for tensor, later in results):
            break
    return Layers(layers)


def _may_stop_early(layers: Sequence[Sequence[Call]], head: int) -> bool:
    """Whether most of a layer is left, and no layer's tail reads what its own head has replaced by then."""
    first, second = layers[:2]
    is_most = head >= MIN_CALLS_SAVED and 2 * head > len(first)
    return is_most and set(_results(first[:head])).isdisjoint(_tensors(second[head:]))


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
