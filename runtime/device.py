"""What the GPU and the interpreter have in common: the `device` that a model's `run` function is given."""

import math
import struct
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import triton

from ..kernels.launch import Size, Target
from .arena import place
from .stage import NARROW_LIMIT, Address, Launch, Recording

MOST_PLANS = 256
# Each entry of the table has 16 bytes to itself, so that kernels see every one as equally aligned.
SLOT_WORDS = 2

TRITON_LOCK = vars(triton).setdefault("_onnx2triton_lock", threading.RLock())
"""Held to interpret or compile. The interpreter patches Triton itself, and each package has its own runtime."""


def round_up(dim: int) -> int:
    """The capacity for a dim: the next power of two."""
    return 1 << (abs(dim) - 1).bit_length() if dim else 0


def _host_words(count: int, reader: torch.device) -> torch.Tensor:
    return torch.zeros(count, dtype=torch.int64, device="cpu", pin_memory=reader.type == "cuda")


class Table:
    """The dims and addresses of one call, on the host and on the device."""

    def __init__(self, entries: int, location: torch.device) -> None:
        words = SLOT_WORDS * max(entries, 1)
        self.staged = _host_words(words, location)
        self.words = self.staged.to(location)
        self._bytes, self._format = self.staged.numpy().data, struct.Struct("<" + "q8x" * entries)

    def write(self, *entries: int) -> None:
        self._format.pack_into(self._bytes, 0, *entries)


@dataclass
class Plan:
    """A stage's launches for one bucket of dims."""

    launches: list[Launch]
    table: Table
    uses: int = 0
    graph: Any = None


class Device:
    def __init__(self, location: torch.device, target: Target, name: str) -> None:
        self.location, self.target, self.name = location, target, name
        self._tuned: Mapping[str, str] = {}
        self._played: list[Plan] | None = None
        self._counters = torch.empty(0, dtype=torch.int32, device=location)
        self.weights: dict[str, torch.Tensor] = {}
        self._arena = torch.empty(0, dtype=torch.uint8, device=location)
        self._plans: OrderedDict[tuple[Any, ...], Plan] = OrderedDict()
        self._tables: dict[Callable[..., None], Table] = {}
        self._faults: dict[str, tuple[torch.Tensor, memoryview]] = {}

    def hold(self, weights: Mapping[str, torch.Tensor]) -> None:
        self.weights = {name: weight.to(self.location, copy=True) for name, weight in weights.items()}

    def use_tiles(self, tuned: Mapping[str, str]) -> None:
        """From now on, give these problems these tiles."""
        self.wait()
        self._tuned = tuned
        self._plans.clear()

    def empties(self, count: int, shape: Sequence[int], dtype: torch.dtype) -> Sequence[torch.Tensor]:
        """They share an allocation if that leaves each aligned, which is much quicker than one for each."""
        if math.prod(shape) * dtype.itemsize % 16:
            return [self.empty(shape, dtype) for _ in range(count)]
        return self.empty((count, *shape), dtype).unbind()

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.location)

    def play(self, forward: Callable[..., None], dims: Sequence[int], tensors: Sequence[torch.Tensor]) -> None:
        """Run the launches of `forward(stage, weights, *dims, *tensors)`."""
        is_wide = max(map(torch.Tensor.numel, tensors), default=0) >= NARROW_LIMIT
        key = (forward, is_wide, *map(round_up, dims))
        self.wait()
        if (plan := self._plans.get(key)) is None:
            self._plans[key] = plan = self._record(forward, [*map(round_up, dims)], tensors, is_wide)
            if len(self._plans) > MOST_PLANS:
                self._plans.popitem(last=False)
        self._plans.move_to_end(key)
        plan.table.write(*dims, *map(torch.Tensor.data_ptr, tensors))
        plan.uses += 1
        if self._played is not None:
            self._played.append(plan)
        self.execute(plan, tensors)

    @contextmanager
    def watched(self) -> Iterator[list[Plan]]:
        """A list that collects the plans as they are played."""
        self._played = []
        try:
            yield self._played
        finally:
            self._played = None

    @torch.inference_mode(False)  # What is allocated here is written to by later calls, in any mode.
    def _record(
        self, forward: Callable[..., None], capacities: Sequence[int], tensors: Sequence[torch.Tensor], is_wide: bool
    ) -> Plan:
        stage = Recording(self.target, self._fault, self._zeroed, self._tuned, NARROW_LIMIT * is_wide)
        sizes = [Size(SLOT_WORDS * entry, most) for entry, most in enumerate(capacities)]
        addresses = [Address(SLOT_WORDS * entry, each.dtype) for entry, each in enumerate(tensors, len(sizes))]
        forward(stage, self.weights, *sizes, *addresses)
        if (needed := place(stage.buffers)) > self._arena.numel():
            # Every plan points into the old arena. Letting go of both first lets the new one reuse its memory.
            self._plans.clear()
            self._arena = self.empty((0,), torch.uint8)
            self._arena = self.empty((needed,), torch.uint8)
        if forward not in self._tables:
            self._tables[forward] = Table(len(sizes) + len(addresses), self.location)
        return Plan(stage.bound(self._arena, self._tables[forward].words), self._tables[forward])

    def _zeroed(self, count: int) -> torch.Tensor:
        """Launches run in turn, so they can all use the same counters."""
        if self._counters.numel() < count:
            self._counters = torch.zeros(count, dtype=torch.int32, device="cpu").to(self.location)
        return self._counters

    def _fault(self, node: str) -> torch.Tensor:
        """Where kernels leave a bad index of this node's. It is host memory, so a good call costs no copy."""
        if node not in self._faults:
            slot = _host_words(1, self.location)
            self._faults[node] = slot, slot.numpy().data
        return self._faults[node][0]

    def raise_faults(self) -> None:
        """Wait for the kernels that check indices, if there are any, and raise for the first that met a bad one."""
        if not self._faults:
            return
        self.wait()
        # Index 0 is never out of range, as the host has refused an empty axis.
        if found := [(node, index[0]) for node, (_, index) in self._faults.items() if index[0]]:
            for _, index in self._faults.values():
                index[0] = 0
            raise IndexError("{}: index {} is out of range".format(*found[0]))

    def read(self, tensor: torch.Tensor) -> list[int]:
        """The values of a tensor that later sizes depend on."""
        self.raise_faults()
        return tensor.cpu().reshape(-1).tolist()

    def wait(self) -> None:
        """Return once the device has finished with the table and the arena."""

    def execute(self, plan: Plan, tensors: Sequence[torch.Tensor]) -> None:
        raise NotImplementedError
