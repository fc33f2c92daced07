"""What the GPU and the interpreter have in common: the `device` that a model's `run` function is given."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, repeat
from operator import attrgetter, is_
from typing import Any

import torch

from ...kernels.core.launch import Target
from ...kernels.core.table import SLOT_WORDS
from ..dims import Dims
from ..gc_tuning import full_collections_postponed
from ..importing import Code
from ..io.destinations import NOWHERE, Destinations, MisfitError
from ..io.weights import Weights
from .arena import place
from .executables import Bucket, Executable, ExecutableCache, Forward, round_up
from .faults import Faults
from .observer import Observer
from .parameters import Parameters, Tensors
from .recorder import NARROW_LIMIT, Recording
from .table import Table


class Device:
    table_type = Table

    def __init__(self, location: torch.device, target: Target, name: str) -> None:
        self.location, self.target, self.name = location, target, name
        self._tuned: Mapping[str, str] = {}
        self._observer: Observer | None = None
        self.destinations = NOWHERE
        """Those of the call in progress."""
        self._unwanted: list[torch.Tensor] = []
        self._hold_nothing()

    @torch.inference_mode(False)  # What is allocated here is written to by later calls, in any mode.
    def _hold_nothing(self) -> None:
        self.weights: dict[str, torch.Tensor] = {}
        self.executables = ExecutableCache()
        self._faults = Faults(self.location)
        self._arena, self._counters = self.empty((0,), torch.uint8), self.empty((0,), torch.int32)
        self.parameters: dict[Forward, Parameters] = {}
        self._tables: dict[Forward, Table] = {}

    def close(self) -> None:
        self.wait()
        self._hold_nothing()

    def hold(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        self.weights = {name: weight.to(self.location) for name, weight in weights}

    @contextmanager
    def loading_code(self, code: Code, *, jit: bool) -> Iterator[None]:
        """Load the package's machine code meanwhile. Without `jit`, no call may compile any other."""
        yield

    def keep_code(self) -> None:
        """From now on, add the kernels that are compiled to the package."""

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Meanwhile it may compile, with or without `jit`."""
        yield

    def restarted(self) -> "Device":
        """A copy with the same weights and tiles, but none of the state that an interrupted call may have left."""
        raise NotImplementedError

    def use_tiles(self, tuned: Mapping[str, str]) -> None:
        """From now on, give these problems these tiles."""
        self.forget_executables()
        self._tuned = tuned

    def forget_executables(self) -> None:
        self.wait()
        self.executables = ExecutableCache(self.executables.built)

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.location)

    def stack(self, count: int, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Aligned tensors along a first axis. One allocation is much quicker than one for each."""
        size = math.prod(shape)
        if size and size * dtype.itemsize % 16 == 0:
            return self.empty((count, *shape), dtype)
        return self.empty((count, size + 16 - size % 16), dtype)[:, :size].view(count, *shape)

    def output(self, place: int | None, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """The memory for the model's output at this place, which may be the caller's own."""
        if self.destinations is NOWHERE or place is None:
            return self.empty(shape, dtype)
        if (tensor := self.destinations.tensors.get(place)) is None:
            tensor = self.empty(shape, dtype)
            self._unwanted += [tensor] * (place in self.destinations.unwanted)
        elif tensor.shape != shape:
            raise MisfitError(place, shape)
        return tensor

    def outputs(self, places: Sequence[int | None], shape: Sequence[int], dtype: torch.dtype) -> Tensors:
        if self.destinations.tensors.keys().isdisjoint(places) and not self.destinations.are_apart:
            return self.stack(len(places), shape, dtype)
        # A decoder gives dozens of caches for every token, so the usual case has no loop in Python.
        given: list[Any] = [*map(self.destinations.tensors.get, places)]  # type: ignore[arg-type]
        if not any(map(is_, given, repeat(None))) and {*map(attrgetter("shape"), given)} == {tuple(shape)}:
            return given
        return [self.output(place, shape, dtype) for place in places]

    def send_to(self, destinations: Destinations) -> None:
        """For the next call, after which the caller sends to `NOWHERE` again."""
        self.destinations, self._unwanted = destinations, []

    def play(self, forward: Forward, dims: Dims, /, *tensors: torch.Tensor, **lists: Tensors) -> None:
        """Run the launches of `forward(recorder, weights, dims, *tensors, **lists)`."""
        parameters = self.parameters.get(forward) or self._meet(forward, dims, tensors, lists)
        sizes = [*map(vars(dims).__getitem__, parameters.dims)]
        entries, largest = [*sizes, *map(torch.Tensor.data_ptr, tensors)], [*map(torch.Tensor.numel, tensors)]
        for members in lists.values():
            if isinstance(members, torch.Tensor):
                first, step = members.data_ptr(), max(members.stride(0), 1) * members.itemsize
                entries += range(first, first + members.shape[0] * step, step)
                largest.append(members.numel())
            else:
                entries += map(torch.Tensor.data_ptr, members)
                largest += map(torch.Tensor.numel, members)
        unwanted: tuple[int, ...] = ()
        if self._unwanted:
            unwanted = tuple(place for place, each in enumerate(tensors) if any(map(is_, self._unwanted, repeat(each))))
        key = forward, max(*largest, self.destinations.reach) >= NARROW_LIMIT, tuple(map(round_up, sizes)), unwanted
        executable = self.executables.find(key) or self._new_executable(Bucket(*key))
        touched = chain(tensors, *lists.values())
        if self._observer is None:
            self.submit(executable, entries, touched)
        else:
            listed = [*touched]
            self._observer.on_play(executable, dims, listed, partial(self.submit, executable, entries, listed))

    @full_collections_postponed()
    def _meet(
        self, forward: Forward, dims: Dims, tensors: Sequence[torch.Tensor], lists: Mapping[str, Tensors]
    ) -> Parameters:
        parameters = Parameters(forward, tensors, lists)
        parameters.find_dims(self.target, Weights(self.weights), dims)
        return self.parameters.setdefault(forward, parameters)

    @contextmanager
    def observed(self, observer: Observer) -> Iterator[None]:
        self._observer = observer
        try:
            yield
        finally:
            self._observer = None

    @contextmanager
    def watched(self, *, dry: bool = False) -> Iterator[list[Executable]]:
        """A list that collects the executables as they are played. If `dry`, they are only recorded."""
        with self.observed(observer := Observer(dry=dry)):
            yield observer.played

    @torch.inference_mode(False)
    def _new_executable(self, bucket: Bucket) -> Executable:
        if bucket.forward not in self._tables:
            self._give_table(bucket.forward)
        serving = self.executables.serving(bucket)
        if (executable := self.executables.find(serving)) is None:
            self.executables.add(serving, executable := self.record(serving))
        self.executables.add(bucket, executable)
        return executable

    def _give_table(self, forward: Forward) -> None:
        self._tables[forward] = self.table_type(self.parameters[forward].entries, self.location)

    @full_collections_postponed()
    @torch.inference_mode(False)
    def record(self, bucket: Bucket) -> Executable:
        """An executable in the arena, for a segment that has been played."""
        recording, needed = self._recording(bucket)
        if needed > self._arena.numel():
            # Executables point into the old arena. Unless some are warmed, dropping them frees it for the new one.
            self.wait()
            self.executables.drop_unwarmed()
            self._arena = self.empty((0,), torch.uint8)
            self._arena = self.empty((needed,), torch.uint8)
        return self._bound(bucket, recording, self._arena)

    def outline(self, bucket: Bucket) -> tuple[Executable, int]:
        """An executable that can be compiled but not run, and the bytes of arena that it would need."""
        recording, needed = self._recording(bucket)
        return self._bound(bucket, recording, torch.empty(needed, dtype=torch.uint8, device="meta")), needed

    def _recording(self, bucket: Bucket) -> tuple[Recording, int]:
        recording = Recording(self.target, self._faults.slot, self._zeroed, self._tuned, NARROW_LIMIT * bucket.is_wide)
        observer = self._observer or Observer()
        recording.on_launch = observer.on_launch
        self.parameters[bucket.forward].record(recording, Weights(self.weights), bucket.capacities)
        if bucket.unwanted:
            recording.leave_out({SLOT_WORDS * (len(bucket.capacities) + place) for place in bucket.unwanted})
        observer.on_recording(recording)
        return recording, place(recording.buffers)

    def _bound(self, bucket: Bucket, recording: Recording, arena: torch.Tensor) -> Executable:
        table = self._tables[bucket.forward]
        return Executable(bucket, recording.bound(arena, table.words), table)

    def _zeroed(self, count: int) -> torch.Tensor:
        """Launches run in turn, so they can all use the same counters."""
        if self._counters.numel() < count:
            self._counters = torch.zeros(count, dtype=torch.int32, device="cpu").to(self.location)
        return self._counters

    def raise_faults(self) -> None:
        """Wait for the kernels that check indices, if there are any, and raise for the first that met a bad one."""
        if self._faults:
            self.wait_for_checks()
            self._faults.raise_first()

    def raise_known_faults(self) -> None:
        """As `raise_faults`, but it waits only if a kernel has met one already."""
        if self._faults.has_any():
            self.wait()
            self._faults.raise_first()

    def read(self, tensor: torch.Tensor) -> list[int]:
        """The values of a tensor that later sizes depend on."""
        self.raise_faults()
        return tensor.cpu().reshape(-1).tolist()

    def submit(self, executable: Executable, entries: Sequence[int], tensors: Iterable[torch.Tensor]) -> None:
        """Fill the executable's table with `entries`, and run its launches. They touch `tensors` besides their own."""
        raise NotImplementedError

    def compile(self, executables: Sequence[Executable]) -> None:
        """Build their kernels ahead of use."""

    def wait(self) -> None:
        """Return once the device has finished all that it was given."""

    def wait_for_checks(self) -> None:
        """Return once it has checked every index."""

    def capturing(self) -> "Device | None":
        """The device for one call into the caller's own CUDA graph, if the current stream is capturing one."""
        return None
