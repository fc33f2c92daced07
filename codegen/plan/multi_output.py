"""Multi-output fusion: which generated kernels become one launch with several results.

A kernel joins its first reader, and its result becomes a side output there, as a residual does beside its norm. Or it
joins a sibling that reads the same tensor or feeds the same kernel, as a sine does its cosine, and K does V. Small
kernels that feed the same one share a launch whatever their sizes.

This comes after types and layouts are chosen, so it changes neither. To merge, a kernel moves later, and never past a
reader. So no cycle can form, and a kernel stays inside its layer, which keeps equal layers equal.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby

from ..fuse.kernels import Kernel
from ..ir.tensors import Tensor, Weight
from .launches import Launch
from .memory import MemoryPlan
from .merging import MAX_RESULTS, can_merge, is_small, merged


def merge_launches(launches: Sequence[Launch], memory: MemoryPlan) -> list[Launch]:
    def segment_of(launch: Launch) -> int:
        return launch.kernel.segment

    segments = groupby(sorted(launches, key=segment_of), segment_of)
    gathered = (_second_sums_first(segment) for _, segment in segments)
    return [launch for segment in gathered for launch in _Segment(segment, memory).merged_launches()]


def _second_sums_first(launches: Iterable[Launch]) -> list[Launch]:
    """Move a reduction up to the one over the same rows that it waits for, as a variance does for its mean.

    Another reader of the mean may stand between them, and would keep them apart.
    """
    runs: list[list[Launch]] = []
    written_in: dict[Tensor, int] = {}
    for launch in launches:
        kernel = launch.kernel
        run = max((written_in.get(tensor, -1) for tensor in kernel.reads), default=-1)
        first = runs[run][0].kernel if run >= 0 else None
        if not (first and first.reduces and first.variables == kernel.variables and _share_terms(first, kernel)):
            run = len(runs)
            runs.append([])
        runs[run].append(launch)
        written_in |= dict.fromkeys(kernel.writes, run)
    return [launch for run in runs for launch in run]


def _share_terms(first: Kernel, second: Kernel) -> bool:
    return any(tensor in first.reads and not isinstance(tensor.definition, Weight) for tensor in second.reads)


class _Segment:
    """The launches between two steps of the host. Each is known by its place among them."""

    def __init__(self, launches: Sequence[Launch], memory: MemoryPlan) -> None:
        self.launches, self.memory = dict(enumerate(launches)), memory
        self.readers: dict[Tensor, list[int]] = defaultdict(list)
        for place, launch in self.launches.items():
            for tensor in launch.kernel.reads:
                self.readers[tensor].append(place)
        self.end = len(launches)
        self.calls = [place for place, launch in self.launches.items() if launch.kernel.call]
        self.deadlines: dict[int, int] = {}
        self.relatives: dict[Hashable, deque[int]] = defaultdict(lambda: deque(maxlen=MAX_RESULTS))
        """The last few launches with each of `_ties`. To look at no more keeps the pass linear."""

    def merged_launches(self) -> list[Launch]:
        for place, launch in list(self.launches.items()):
            if can_merge(launch):
                self.launches[place] = launch = self._with_relatives(launch, place)
                self.deadlines[place] = self._deadline(launch.kernel, place)
                for tie in self._ties(launch.kernel, place):
                    self.relatives[tie].append(place)
        return list(self.launches.values())

    def _with_relatives(self, launch: Launch, place: int) -> Launch:
        def is_needed(tensor: Tensor) -> bool:
            return tensor in self.memory.outside_arena or self._next_reader(tensor, place) is not None

        for earlier in sorted({each for tie in self._ties(launch.kernel, place) for each in self.relatives[tie]})[::-1]:
            other = self.launches.get(earlier)
            if other and self.deadlines[earlier] >= place and (both := merged(other, launch, self.memory, is_needed)):
                del self.launches[earlier]
                launch = both
        return launch

    def _ties(self, kernel: Kernel, place: int) -> Iterator[Hashable]:
        """What a kernel may have in common with another of the same size: a tensor, or its first reader."""
        tensors = [tensor for tensor in (*kernel.reads, *kernel.writes) if not isinstance(tensor.definition, Weight)]
        yield from ((kernel.steps, tensor) for tensor in tensors)
        yield "small" if is_small(kernel) else kernel.steps, self._deadline(kernel, place)

    def _deadline(self, kernel: Kernel, place: int) -> int:
        """The last place at which the kernel may run. What nothing here reads waits for no library kernel."""
        readers = [reader for tensor in kernel.writes if (reader := self._next_reader(tensor, place)) is not None]
        return min(readers, default=_next(self.calls, place) or self.end)

    def _next_reader(self, tensor: Tensor, place: int) -> int | None:
        return _next(self.readers[tensor], place)


def _next(places: Sequence[int], place: int) -> int | None:
    at = bisect_right(places, place)
    return places[at] if at < len(places) else None
