"""Compiling all that a package needs for ranges of its dims, with no GPU, and storing it there.

The model is called at many sizes, and nothing runs. That tells its buckets, whose launches tell the kernels.
"""

import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import torch
import triton

from ...kernels.core.launch import Target
from ..execution import tuning, warmup
from ..execution.device import Device
from ..execution.executables import Bucket, Executable, round_up
from ..execution.recorder import KernelLaunch
from ..io.destinations import NOWHERE, Destinations
from ..manifest import read_manifest
from .compiling import compiled
from .machine_code import Build, Store, StoredBucket, source_digests
from .sequence import sequence_of
from .variants import key_of, variant_of

PROBES = 256
GUESSES, MAX_READS = 5, 64
"""How often a model that reads sizes back is called at each point, and after how many reads such a call is given up."""
_IN_PLACE = Destinations(cache_capacity=1)
"""As for a call that updates its caches where they lie."""


class _EnoughError(Exception):
    pass


class _AbsentCard(Device):
    """It records, and has no arena."""

    def __init__(self, target: Target) -> None:
        super().__init__(torch.device("cpu"), target, f"sm_{target.capability}")
        self.reached: dict[Bucket, None] = {}
        self.guesses: Iterator[int] = iter(())
        """What each read-back finds."""
        self.reads_inputs = False
        """Whether a read-back finds true values, as it can before anything is launched."""

    def record(self, bucket: Bucket) -> Executable:
        return self.outline(bucket)[0]

    def submit(self, executable: Executable, entries: Sequence[int], tensors: Iterable[torch.Tensor]) -> None:
        self.reached[executable.bucket], self.reads_inputs = None, False

    def read(self, tensor: torch.Tensor) -> list[int]:
        if self.reads_inputs:
            return super().read(tensor)
        if (guess := next(self.guesses, None)) is None:
            raise _EnoughError
        return [guess % 2 if tensor.dtype is torch.bool else guess] * tensor.numel()

    def launches(self, buckets: Iterable[Bucket]) -> Iterator[KernelLaunch]:
        """Also those for smaller cards, where programs that must all run at once take other tiles."""
        target, buckets = self.target, [*buckets]
        while buckets:
            largest, executables = 0, map(self.record, buckets)
            buckets = []
            for executable in executables:
                yield from sequence_of(executable, executable.table.words, self._faults, target)
                if grids := [each.programs for each in executable.launches if each.is_cooperative]:
                    largest = max(largest, *grids)
                    buckets.append(executable.bucket)
            self.target = replace(target, present_sms=largest - 1)
        self.target = target


def build(
    folder: Path,
    load: Callable[[Device], Any],
    capability: int,
    num_sms: int,
    shared_bytes: int,
    shapes: Mapping[str, int | Iterable[int]],
    inputs: Callable[..., Any] | Mapping[str, Any],
    on_progress: Callable[[int, int], None],
) -> None:
    """`inputs` makes those of a call from a size for each dim, or has values for those that ones will not do for.

    `on_progress` gets how many kernels are done, of how many.
    """
    manifest, target = read_manifest(folder), Target(capability, num_sms, shared_bytes, concurrent=True)
    card, ranges = _AbsentCard(target), {name: warmup.whole_numbers(name, sizes) for name, sizes in shapes.items()}
    make = inputs if callable(inputs) else lambda **sizes: {**warmup.ones(manifest, card.location, **sizes), **inputs}
    model = load(card)
    for destinations in [NOWHERE, *[_IN_PLACE] * bool(manifest["caches"])]:
        card.send_to(destinations)
        _explore(model, card, ranges, make, manifest["reads_back"])
    spares, floors = warmup.spares_and_floors(card, card.reached, manifest["data_dims"])
    buckets = [*dict.fromkeys([*card.reached, *(each.bucket for each in spares)])]
    variants: dict[Hashable, KernelLaunch] = {}
    # A tuning file names cards and not their architectures. A tile that this one is not offered counts for nothing.
    for tiles in {}, *tuning.stored(folder).values():
        card.use_tiles(tiles)
        variants |= {variant_of(launch): launch for launch in card.launches(buckets)}
    launches = {key_of(variant, capability): launch for variant, launch in variants.items()}
    store = Store(folder, capability)
    on_progress(0, len(launches))
    with closing(compiled([*launches.values()], target)) as codes:
        for done, (key, code) in enumerate(zip(launches, codes, strict=True), 1):
            store.write(key, code)
            on_progress(done, len(launches))
    ends = {name: (sizes[0], sizes[-1]) for name, sizes in ranges.items()}
    sources = source_digests(folder, manifest["files"])
    store.write_build(
        Build(target.num_sms, triton.__version__, ends, sources, _stored(buckets), _stored(floors), sorted(launches))
    )


def _explore(model: Any, card: _AbsentCard, ranges: warmup.Ranges, inputs: Callable[..., Any], reads: bool) -> None:
    """Sizes that the model refuses need no code."""
    refusals, choose = [], random.Random(0).choice
    for sizes in _points(ranges):
        args, named = warmup.arguments(inputs(**sizes))
        for attempt in range(GUESSES if reads else 1):
            likely = _likely_values(attempt, sizes)
            card.guesses = iter([choose(likely) for _ in range(MAX_READS * reads)])
            card.reads_inputs = attempt == 0
            try:
                model(*args, **named)
            except _EnoughError:
                pass
            except (ValueError, IndexError) as refusal:
                refusals.append(f"at {sizes}, {refusal}" if sizes else str(refusal))
    if refusals and not card.reached:
        raise ValueError(f"the model takes none of the sizes that were tried: {refusals[0]}")


def _likely_values(attempt: int, sizes: warmup.Sizes) -> list[int]:
    """What read-backs may find. The first attempts take every branch one way, and later ones mix the ways."""
    if attempt < 3:
        return [0] if attempt == 1 else [1]
    return [0, 1, *sizes.values()]  # A count that comes from an input is often one of its sizes.


def _points(ranges: warmup.Ranges) -> Iterable[warmup.Sizes]:
    """A product of dims may fall in any of several buckets while each dim stays in one, so both ends of each count."""
    bottoms = product(*({round_up(size): size for size in reversed(sizes)}.values() for sizes in ranges.values()))
    points = *warmup.sample_sizes(ranges), *warmup.named(ranges, bottoms), *warmup.probe_sizes(ranges, PROBES)
    return {(*each.values(),): each for each in points}.values()


def _stored(buckets: Iterable[Bucket]) -> list[StoredBucket]:
    return [(each.forward.__name__, each.is_wide, each.capacities) for each in buckets]
