"""Showing once what a model repeats: its layers, and inputs or outputs whose names differ only in a number."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

MIN_FOLDED = 3
_NUMBER = re.compile(r"(0|[1-9][0-9]{0,8})")

Item = TypeVar("Item")


class Stretch(NamedTuple):
    """Launches in a row: those of one loop over layers, or those between two such loops."""

    function: str | None
    """The layer's, in `model.py`."""
    launches: list[list[int]]
    """For each launch of one layer, its place in the report in every layer. The last layer may stop early."""

    @property
    def title(self) -> str:
        return f"{len(self.launches[0])} layers of {self.function}"


def stretches(launches: Sequence[Mapping[str, Any]]) -> list[Stretch]:
    runs: list[tuple[str | None, dict[int, list[int]]]] = []
    for place, launch in enumerate(launches):
        function, index = (launch["layer"]["function"], launch["layer"]["index"]) if launch["layer"] else (None, 0)
        if not runs or runs[-1][0] != function or index < max(runs[-1][1]):
            runs.append((function, defaultdict(list)))
        runs[-1][1][index].append(place)
    return [Stretch(function, _transposed([*layers.values()])) for function, layers in runs]


def _transposed(layers: Sequence[Sequence[int]]) -> list[list[int]]:
    return [[layer[at] for layer in layers if at < len(layer)] for at in range(len(layers[0]))]


def numbered(
    items: Iterable[Item], name: Callable[[Item], str], kind: Callable[[Item], Hashable]
) -> list[tuple[str, list[Item]]]:
    """Items of one kind whose names count up share a row, such as `past.{0..29}.key`. Any other has its own."""
    alike: dict[Hashable, list[tuple[int, Item]]] = defaultdict(list)
    for place, item in enumerate(items):
        alike[tuple(_NUMBER.split(name(item))[::2]), kind(item)].append((place, item))
    rows: dict[int, tuple[str, list[Item]]] = {}
    for members in alike.values():
        if pattern := _pattern([name(item) for _, item in members]):
            rows[members[0][0]] = pattern, [item for _, item in members]
        else:
            rows |= {place: (name(item), [item]) for place, item in members}
    return [rows[place] for place in sorted(rows)]


def _pattern(names: Sequence[str]) -> str | None:
    """As a shell would expand it. The names differ only in their numbers."""
    columns = [*zip(*map(_NUMBER.split, names), strict=True)]
    varying = [column for column in columns if len(set(column)) > 1]
    if len(names) < MIN_FOLDED or len(varying) != 1:
        return None
    numbers = sorted(map(int, varying[0]))
    if numbers != [*range(numbers[0], numbers[0] + len(names))]:
        return None
    return "".join(f"{{{numbers[0]}..{numbers[-1]}}}" if column in varying else column[0] for column in columns)
