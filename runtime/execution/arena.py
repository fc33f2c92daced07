"""The arena: one block of memory, which buffers share wherever their lifetimes do not overlap."""

import bisect
import heapq
import math
from collections.abc import Sequence

from .recorder import Buffer

ALIGNMENT = 256


def place(buffers: Sequence[Buffer]) -> int:
    """First fit: put each buffer in the lowest gap that is free at its first use. Return the bytes needed."""
    gaps, needed = _Gaps(), 0
    live: list[tuple[int, int, int]] = []
    for buffer in sorted((each for each in buffers if each.first >= 0 and each.count), key=lambda each: each.first):
        while live and live[0][0] < buffer.first:
            gaps.give_back(*heapq.heappop(live)[1:])
        length = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
        buffer.offset = gaps.take(length)
        heapq.heappush(live, (buffer.last, buffer.offset, buffer.offset + length))
        needed = max(needed, buffer.offset + length)
    return needed


class _Gaps:
    """The free list, as (start, end), lowest first. No two touch, and the last has no end."""

    def __init__(self) -> None:
        self._gaps: list[tuple[int, float]] = [(0, math.inf)]

    def take(self, length: int) -> int:
        at = next(at for at, (start, end) in enumerate(self._gaps) if start + length <= end)
        start, end = self._gaps[at]
        self._gaps[at : at + 1] = [(start + length, end)] if start + length < end else []
        return start

    def give_back(self, start: int, end: float) -> None:
        at = bisect.bisect(self._gaps, (start, end))
        if self._gaps[at][0] == end:
            _, end = self._gaps.pop(at)
        if at and self._gaps[at - 1][1] == start:
            at -= 1
            start, _ = self._gaps.pop(at)
        self._gaps.insert(at, (start, end))
