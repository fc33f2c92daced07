"""Compiling and capturing ahead of time, for ranges of dims.

An executable serves any dims up to its capacities. So it is enough to warm one call for each power of two in each
range, and to give any other call the smallest of those executables that holds it.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from operator import index
from typing import Any

import torch

from ..io.shapes import named_shapes
from .device import Device
from .executables import Bucket, Executable, round_up
from .recorder import NARROW_LIMIT

Sizes = dict[str, int]
Ranges = Mapping[str, Sequence[int]]
"""The sizes of each dim, in order."""

PROBES = 32
GROWTH = 4
MAX_SPARE_BYTES = 2**32
"""Sizes that depend on data are prepared for, in steps of `GROWTH`, until a segment's buffers would pass this."""


def sample_sizes(ranges: Ranges) -> list[Sizes]:
    """Every mix of the largest size under each power of two, largest first, and then the smallest of all."""
    tops = [reversed({round_up(size): size for size in sizes}.values()) for sizes in ranges.values()]
    return named(ranges, [*product(*tops), tuple(sizes[0] for sizes in ranges.values())])


def probe_sizes(ranges: Ranges, count: int = PROBES) -> list[Sizes]:
    """The corners and some points between, for a size that does not grow with the dims, such as a remainder."""
    choose = random.Random(0).choice
    corners = product(*((sizes[0], sizes[-1]) for sizes in ranges.values()))
    return named(ranges, [*corners, *(tuple(map(choose, ranges.values())) for _ in range(count))])


def named(ranges: Ranges, points: Iterable[tuple[int, ...]]) -> list[Sizes]:
    return [dict(zip(ranges, point, strict=True)) for point in dict.fromkeys(points)]


def whole_numbers(name: str, given: int | Iterable[int]) -> list[int]:
    try:
        sizes = sorted(map(index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise TypeError(f"dim {name!r} needs a size or a range of sizes, not {given!r}") from None
    if not sizes or sizes[0] < 0:
        raise ValueError(f"dim {name!r} needs at least one size, and none below 0")
    return sizes


def ones(manifest: Mapping[str, Any], device: torch.device, /, **sizes: int) -> dict[str, torch.Tensor]:
    """Made-up inputs. A one is a valid token, mask, length or scale."""
    shaped = zip(manifest["inputs"], named_shapes(manifest), strict=True)
    needed = [entry | {"shape": shape} for entry, shape in shaped if not (entry["default"] or entry["optional"])]
    if odd := [entry for entry in needed if entry["sequence"]]:
        raise ValueError(f"input {odd[0]['name']!r} is a sequence; pass a function that makes the inputs")
    names = dict.fromkeys(dim for entry in needed for dim in entry["shape"] if isinstance(dim, str))
    if unknown := [name for name in sizes if name not in names]:
        raise ValueError(f"the model has no dim {unknown[0]!r}; it has {', '.join(map(repr, names)) or 'none'}")
    if missing := [name for name in names if name not in sizes]:
        raise ValueError(f"it needs the sizes of dim {' and '.join(map(repr, missing))}")
    return {
        entry["name"]: torch.ones(
            [sizes.get(dim, dim) for dim in entry["shape"]], dtype=getattr(torch, entry["storage"]), device="cpu"
        ).to(device)
        for entry in needed
    }


def arguments(given: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Those of a call, from the dictionary, the tuple or the single input that a user's function has made."""
    return ((), given) if isinstance(given, Mapping) else (given if isinstance(given, tuple) else (given,), {})


def warm_up(
    device: Device, call: Callable[[Sizes], object], ranges: Ranges, reads_back: bool, data_dims: Collection[str]
) -> None:
    needed: list[Sizes] = []
    for points in (sample_sizes(ranges), probe_sizes(ranges)):
        buckets = dict.fromkeys(device.executables.warmed)
        for sizes in points:
            # With nothing to read back, all executables are known before any runs, so they compile together.
            with device.watched(dry=not reads_back) as played:
                call(sizes)
            if any(executable.bucket not in buckets for executable in played):
                needed.append(sizes)
                buckets.update((executable.bucket, None) for executable in played)
        if len(buckets) > len(device.executables.warmed):
            _keep(device, buckets, data_dims)
    for sizes in needed:
        call(sizes)  # This captures its graphs.


def _keep(device: Device, buckets: Collection[Bucket], data_dims: Collection[str]) -> None:
    """An earlier warm-up's graphs stay. The rest are recorded anew, to share the arena as it now is."""
    captured = {bucket: executable for bucket, executable in device.executables.warmed.items() if executable.graph}
    executables = {bucket: captured.get(bucket) or device.record(bucket) for bucket in buckets}
    spares, floors = spares_and_floors(device, buckets, data_dims)
    device.compile([*executables.values(), *spares])
    device.wait()
    device.executables.keep(executables, [spare.bucket for spare in spares], floors)


def spares_and_floors(
    device: Device, buckets: Collection[Bucket], data_dims: Collection[str]
) -> tuple[list[Executable], list[Bucket]]:
    """What else to compile, so that these buckets serve every call between them, and the least that they serve."""
    spares: list[Executable] = []
    floors = []
    for group in _by_segment(buckets):
        from_data = [name in data_dims for name in device.parameters[group[0].forward].dims]
        seen = list(zip(*(bucket.capacities for bucket in group), strict=True))
        floors.append(_changed(Bucket(group[0].forward, False, tuple(map(min, seen))), from_data, lambda _: 0))
        spares += _larger(device, group[0]._replace(capacities=tuple(map(max, seen))), from_data)
        spares += [device.outline(_changed(each, from_data, lambda _: 0))[0] for each in group if any(from_data)]
    return spares, floors


def _by_segment(buckets: Iterable[Bucket]) -> Iterable[list[Bucket]]:
    groups = defaultdict(list)
    for bucket in buckets:
        groups[bucket.forward].append(bucket)
    return groups.values()


def _changed(bucket: Bucket, from_data: Sequence[bool], change: Callable[[int], int]) -> Bucket:
    pairs = zip(bucket.capacities, from_data, strict=True)
    return bucket._replace(capacities=tuple(change(capacity) if free else capacity for capacity, free in pairs))


def _larger(device: Device, largest: Bucket, from_data: Sequence[bool]) -> Iterator[Executable]:
    """What to compile and not keep: the largest of each dim together, and more data than was seen."""
    executable, _ = device.outline(largest)
    while True:
        yield executable
        grown = _changed(executable.bucket, from_data, lambda capacity: GROWTH * max(capacity, 1))
        if not any(from_data) or max(grown.capacities) >= NARROW_LIMIT:
            return
        executable, needed = device.outline(grown)
        if needed > MAX_SPARE_BYTES:
            return
