"""Telling which launch of the report each launch of a running package is, wherever an edit has put it."""

from collections.abc import Sequence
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
            # A launch reads only what earlier ones wrote, so it is the last of the writers of its tensors.
            place = max((self._writers[name] for name in launch.touches if name in self._writers), default=None)
            places.append(None if place in taken else place)
            if place is not None:
                taken.add(place)
        for is_gap, run in groupby(range(len(places)), [place is None for place in places].__getitem__):
            first, *rest = run
            gap = slice(first, first + 1 + len(rest))
            if is_gap and (skipped := self._skipped(segment.launches[gap], places[: gap.start], places[gap.stop :])):
                places[gap] = skipped if taken.isdisjoint(skipped) else places[gap]
        self._segments |= {place: segment.name for place in places if place is not None}
        return places

    def _skipped(
        self, launches: Sequence["Launch"], before: Sequence[int | None], after: Sequence[int | None]
    ) -> range | None:
        """The entries between two matches, if these launches are those with other names, as a user's loop gives."""
        previous, following = before[-1] if before else None, after[0] if after else None
        start = previous + 1 if previous is not None else following - len(launches) if following is not None else -1
        entries = self._entries[start : start + len(launches)]
        if start < 0 or len(entries) < len(launches) or following not in (None, start + len(launches)):
            return None
        pairs = zip(launches, entries, strict=True)
        alike = all(
            each.launcher == entry["launcher"] and len(each.creates) == len(entry["writes"]) for each, entry in pairs
        )
        return range(start, start + len(launches)) if alike else None

    def written(self, launch: "Launch", place: int) -> dict[str, str]:
        """For each buffer that the entry writes, the name that the running package has for it."""
        names = [buffer["name"] for buffer in self._entries[place]["writes"]]
        renamed = zip(
            (name for name in names if name not in launch.touches),
            (name for name in launch.creates if name not in names),
            strict=False,
        )
        return {name: name for name in names if name in launch.touches} | dict(renamed)
