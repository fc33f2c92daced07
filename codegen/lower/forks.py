"""Nodes whose rank rests on a dim or on data, as that of a Squeeze with no axes does.

Ranks are static, so the nodes after such a fork are lowered once for each side of a branch. Its region ends as soon as
the ranks agree again, which keeps a chain of forks from doubling the code at each.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

from ..errors import CompileError
from ..frontend.read import Node
from ..ir.containers import Value, form_of, members
from ..ir.sizes import dims_in
from .branches import either
from .scope import Fork, require, scope

MAX_OPEN_FORKS = 4
"""Each doubles its region's code. Past this many, a call must take the usual side."""

Sides = tuple[bool, ...]
"""For each fork in turn, whether it takes the usual side."""


class _Trial(NamedTuple):
    """What came of lowering some nodes on one side of each fork."""

    reach: int
    """How many were lowered."""
    ranks: dict[str, int | None]
    """None for a value that a branch should not hand on."""
    stop: Exception | None


class Forks:
    def __init__(self, lower: Callable[[Node], None], known: dict[str, Value], outputs: Collection[str]) -> None:
        """`lower` adds a node's results to `known`."""
        self._lower, self._known, self._outputs = lower, known, outputs
        self._dims_outside = len(scope().program.segment_of)

    def lower_all(self, nodes: Sequence[Node], *, is_model: bool) -> None:
        """Only the model's own outputs may be left with no single rank."""
        pending, postponed = list(reversed(nodes)), set[Node]()
        while pending:
            try:
                self._lower(node := pending[-1])
                pending.pop()
            except Fork as fork:
                others, dependents = _by_dependence(pending[::-1])
                if others and node not in postponed:
                    postponed.add(node)  # What does not depend on the fork goes first, and so stays out of its region.
                    pending = [*others, *dependents][::-1]
                else:
                    del pending[len(pending) - self._lower_region(fork, pending[::-1], is_model) :]

    def _lower_region(self, fork: Fork, nodes: Sequence[Node], is_model: bool) -> int:
        """Returns how many of the nodes it took."""
        last_read = {name: place for place, node in enumerate(nodes) for name in node.reads}
        kept = last_read | dict.fromkeys(self._outputs, len(nodes))
        if length := self._region_length(nodes, last_read if is_model else kept):
            names = [name for node in nodes[:length] for name in node.outputs if name and kept.get(name, 0) >= length]
            self._known.update(zip(names, self._on_all_sides(nodes[:length], names, 0), strict=True))
        elif set(dims_in(fork.condition)) <= set(list(scope().program.segment_of)[: self._dims_outside]):
            raise fork  # It becomes a fork of the node that holds this graph.
        else:
            require(fork.condition, f"{fork.purpose}, as its subgraph's outputs must each have one rank")
        return length

    def _region_length(self, nodes: Sequence[Node], last_read: dict[str, int]) -> int:
        """The fewest nodes after which the ranks agree on all sides that can run, or 0 if they never do."""
        ways: list[Sides] = [(True,), (False,)]
        horizon = 4
        while True:
            trials = {sides: self._tried(nodes[:horizon], sides) for sides in ways}
            if length := _agreed_after(nodes, [*trials.values()], last_read):
                return length
            ways = [*chain.from_iterable(_divided(sides, trial) for sides, trial in trials.items())]
            if len(ways) == len(trials):
                if horizon >= len(nodes):
                    return 0
                horizon *= 2

    def _tried(self, nodes: Sequence[Node], sides: Sides) -> _Trial:
        choices = chain(sides, repeat(True) if len(sides) == MAX_OPEN_FORKS else ())
        ranks: dict[str, int | None] = {}
        with scope().attempt() as rewind, scope().nested():
            reach, stop = 0, None
            try:
                for node in nodes:
                    self._lower_on(choices, node)
                    ranks |= {name: _rank(self._known[name]) for name in node.outputs if name}
                    reach += 1
            except (Fork, CompileError) as error:
                stop = error
        rewind()
        return _Trial(reach, ranks, stop)

    def _lower_on(self, choices: Iterator[bool], node: Node) -> None:
        while True:
            try:
                return self._lower(node)
            except Fork as fork:
                if (is_usual := next(choices, None)) is None:
                    raise
                require(fork.condition if is_usual else ~fork.condition, fork.purpose)

    def _on_all_sides(self, nodes: Sequence[Node], names: Sequence[str], depth: int) -> Sequence[Value]:
        place = 0
        while place < len(nodes):
            try:
                self._lower(nodes[place])
                place += 1
            except Fork as fork:
                if depth < MAX_OPEN_FORKS:
                    return either(fork, partial(self._on_all_sides, nodes[place:], names, depth + 1))
                require(fork.condition, f"{fork.purpose}, as at most {MAX_OPEN_FORKS} ranks may be in doubt at once")
        return [self._known[name] for name in names]


def _by_dependence(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The nodes that do not depend on the first, and then the first with those that do."""
    others, dependents, reached = [], [nodes[0]], set(nodes[0].outputs)
    for node in nodes[1:]:
        if reached.isdisjoint(node.reads):
            others.append(node)
        else:
            dependents.append(node)
            reached.update(node.outputs)
    return others, dependents


def _rank(value: Value) -> int | None:
    """What follows from shapes alone stays in the region, as the host would have to read it back after a branch."""
    extents = form_of(value).extents
    return len(extents or ()) if scope().from_data.issuperset(members(value)) else None


def _divided(sides: Sides, trial: _Trial) -> list[Sides]:
    return [(*sides, True), (*sides, False)] if isinstance(trial.stop, Fork) else [sides]


def _agreed_after(nodes: Sequence[Node], trials: Sequence[_Trial], last_read: dict[str, int]) -> int:
    live: list[str] = []
    for length, node in enumerate(nodes, 1):
        running = [trial for trial in trials if trial.reach >= length or not isinstance(trial.stop, CompileError)]
        if any(trial.reach < length for trial in running):
            break
        live = [name for name in (*live, *node.outputs) if name and last_read.get(name, 0) >= length]
        ranks = ({trial.ranks[name] for trial in running} for name in live)
        if len(running) <= 1 or all(len(each) == 1 and None not in each for each in ranks):
            return length
    return 0
