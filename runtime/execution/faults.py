"""Where kernels report an index that is out of range: a word of pinned memory per node, so checking needs no copy."""

from collections.abc import Sequence

import torch

from ...kernels.core.launch import FaultSlot
from ...kernels.specs import FAILED_CHECK
from .recorder import KernelLaunch, leaves
from .table import host_words


class Faults:
    def __init__(self, location: torch.device) -> None:
        self._location = location
        self._slots: dict[str, FaultSlot] = {}
        self._indices: dict[str, memoryview] = {}

    def __bool__(self) -> bool:
        return bool(self._slots)

    def slot(self, node: str) -> FaultSlot:
        if node not in self._slots:
            self._slots[node] = host_words(1, self._location).as_subclass(FaultSlot)
            self._indices[node] = self._slots[node].numpy().data
        return self._slots[node]

    def checkers(self, launches: Sequence[KernelLaunch]) -> list[int]:
        """The positions in `launches` of those that check indices."""
        slots = set(map(id, self._slots.values()))
        return [place for place, launch in enumerate(launches) if not slots.isdisjoint(map(id, leaves(launch.args)))]

    def has_any(self) -> bool:
        return any(index[0] for index in self._indices.values())

    def raise_first(self) -> None:
        # 0 can mean "no fault": it is never out of range, as the host has refused an empty axis.
        if found := [(node, index[0]) for node, index in self._indices.items() if index[0]]:
            for index in self._indices.values():
                index[0] = 0
            node, bad = found[0]
            raise ValueError(node) if bad == FAILED_CHECK else IndexError(f"{node}: index {bad} is out of range")
