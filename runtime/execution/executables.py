"""Buckets of dims, and the cache of what has been recorded for each."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import le
from typing import Any, NamedTuple

from .recorder import KernelLaunch
from .table import Table

MAX_EXECUTABLES = 256

Forward = Callable[..., None]


def round_up(dim: int) -> int:
    """The capacity for a dim: the next power of two."""
    return 1 << (abs(dim) - 1).bit_length() if dim else 0


class Bucket(NamedTuple):
    """A segment, for all dims up to these capacities. Kernels may rely on a capacity being 0 only if its dim is."""

    forward: Forward
    is_wide: bool
    """Whether a tensor of the caller's needs 64-bit indices."""
    capacities: tuple[int, ...]
    unwanted: tuple[int, ...] = ()
    """The places among `forward`'s tensors of the outputs that it need not compute."""

    def holds(self, other: "Bucket") -> bool:
        return self.is_wide >= other.is_wide and all(map(le, other.capacities, self.capacities))


@dataclass(eq=False)
class Executable:
    """A segment's launches for one bucket."""

    bucket: Bucket
    launches: list[KernelLaunch]
    table: Table
    sequence: Sequence[Any] | None = None
    """Once it is loaded on a GPU: each launch with its function, and the runtime's own among them."""
    graph: Any = None

    @property
    def reports(self) -> bool:
        """Whether its sequence has a report, besides the upload."""
        return len(self.sequence or ()) > len(self.launches) + 1


class Coverage:
    """Buckets whose kernels are compiled. They serve any bucket from their segment's floor up."""

    def __init__(self, buckets: Iterable[Bucket] = (), floors: Iterable[Bucket] = ()) -> None:
        self._floors = {floor.forward: floor for floor in floors}
        self._buckets: dict[Forward, list[Bucket]] = {forward: [] for forward in self._floors}
        for bucket in sorted(buckets, key=lambda bucket: sum(map(int.bit_length, bucket.capacities))):
            self._buckets[bucket.forward].append(bucket)

    def serving(self, bucket: Bucket) -> Bucket | None:
        """The smallest that holds this one."""
        if (floor := self._floors.get(bucket.forward)) is None or not bucket.holds(floor):
            return None
        if (larger := next((each for each in self._buckets[bucket.forward] if each.holds(bucket)), None)) is None:
            return None
        pairs = zip(bucket.capacities, larger.capacities, strict=True)
        return larger._replace(capacities=tuple(own and other for own, other in pairs), unwanted=bucket.unwanted)


class ExecutableCache:
    """Those that a warm-up made stay. Of the rest, the least recently used go."""

    def __init__(self, built: Coverage | None = None) -> None:
        self.warmed: dict[Bucket, Executable] = {}
        self._recent: OrderedDict[Bucket, Executable] = OrderedDict()
        self._compiled, self.built = Coverage(), built or Coverage()

    def find(self, bucket: Any) -> Executable | None:
        """A plain tuple will do for the bucket, and is quicker to make."""
        if (executable := self._recent.get(bucket)) is None:
            return self.warmed.get(bucket)
        self._recent.move_to_end(bucket)
        return executable

    def add(self, bucket: Bucket, executable: Executable) -> None:
        self._recent[bucket] = executable
        if len(self._recent) > MAX_EXECUTABLES:
            self._recent.popitem(last=False)

    def drop_unwarmed(self) -> None:
        self._recent.clear()

    def keep(
        self, executables: Mapping[Bucket, Executable], spares: Iterable[Bucket], floors: Iterable[Bucket]
    ) -> None:
        """Both `executables` and `spares` are compiled."""
        self.drop_unwarmed()
        self.warmed, self._compiled = dict(executables), Coverage([*executables, *spares], floors)

    def serving(self, bucket: Bucket) -> Bucket:
        """One that holds this bucket and is compiled already, by a warm-up or a build; or else this one."""
        return self._compiled.serving(bucket) or self.built.serving(bucket) or bucket
