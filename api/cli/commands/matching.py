"""Telling which launch of the report each launch of a running package is, wherever an edit has put it."""

from collections.abc import Sequence, Set
from itertools import groupby
from typing import TYPE_CHECKING

from ...codegen.package.report import LaunchEntry

if TYPE_CHECKING:
    from ...runtime.introspect import Launch, Segment


class Matcher:
    """For the segments of one call, in their order. Entries go by their places in the report."""

    def __init__(self, entries: Sequence[LaunchEntry]) -> None:
        self._entries = entries
        self._writers = {buffer["name"]: place for place, entry in enumerate(entries) for buffer in entry["writes"]}
        self._segments: dict[int, str] = {}
        """The segment that each entry has been seen in."""

    def places(self, segment: "Segment") -> list[int | None]:
        """That of each launch, or None for one that an edit has added."""
        taken = {place for place, name in self._segments.items() if name != segment.name}
        places: list[int | None] = []
        for launch in segment.launches:
            places.append(place := self._by_names(launch, taken))
            taken.update([] if place is None else [place])
        for gap in _gaps(places):
            skipped = _between(places, gap)
            if taken.isdisjoint(skipped) and self._are(segment.launches[gap], skipped):
                places[gap] = skipped
        self._segments |= {place: segment.name for place in places if place is not None}
        return places

    def _by_names(self, launch: "Launch", taken: Set[int]) -> int | None:
        """Of the entries that write one of its tensors and have not run, the one that has most of them."""

        def shared(place: int) -> int:
            entry = self._entries[place]
            return len(launch.touches.intersection([*entry["reads"], *(each["name"] for each in entry["writes"])]))

        writers = {self._writers[name] for name in launch.touches if name in self._writers}
        return max(sorted(writers - taken), key=shared, default=None)

    def _are(self, launches: Sequence["Launch"], places: range) -> bool:
        """Whether the launches are these entries with other names for their buffers, as a user's loop gives them."""
        entries = [self._entries[place] for place in places if 0 <= place < len(self._entries)]
        expected = [(entry["launcher"], len(entry["writes"])) for entry in entries]
        return [(launch.launcher, len(launch.creates)) for launch in launches] == expected

    def written(self, launch: "Launch", place: int) -> dict[str, str]:
        """For each buffer that the entry writes, the name that the running package has for it."""
        names = [buffer["name"] for buffer in self._entries[place]["writes"]]
        renamed = zip(
            (name for name in names if name not in launch.touches),
            (name for name in launch.creates if name not in names),
            strict=False,
        )
        return {name: name for name in names if name in launch.touches} | dict(renamed)


def _gaps(places: Sequence[int | None]) -> list[slice]:
    runs = ([*run] for is_gap, run in groupby(range(len(places)), lambda at: places[at] is None) if is_gap)
    return [slice(run[0], run[-1] + 1) for run in runs]


def _between(places: Sequence[int | None], gap: slice) -> range:
    """The places that a gap's neighbours leave out. At an end of the segment, as many as the gap has launches."""
    before = places[gap.start - 1] if gap.start else None
    after = places[gap.stop] if gap.stop < len(places) else None
    count = gap.stop - gap.start
    if before is None:
        return range(0) if after is None else range(after - count, after)
    return range(before + 1, before + 1 + count if after is None else after)
