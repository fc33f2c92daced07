"""The table of a call's dims and addresses, which kernels read from device memory."""

import struct

import torch

from ...kernels.core.table import RING, SLOT_WORDS


def host_words(count: int, reader: torch.device) -> torch.Tensor:
    """Zeros in host memory that kernels can reach."""
    return torch.zeros(count, dtype=torch.int64, device="cpu", pin_memory=reader.type == "cuda")


class Table:
    """A table that is written in place, which is safe only while no kernel is reading it."""

    def __init__(self, entries: int, location: torch.device) -> None:
        self.entries = entries
        self.words = torch.zeros(SLOT_WORDS * (entries + 1), dtype=torch.int64, device="cpu").to(location)

    def write(self, *entries: int) -> None:
        words = [word for entry in entries for word in (entry, *[0] * (SLOT_WORDS - 1))]
        self.words[: len(words)] = torch.tensor(words, dtype=torch.int64, device="cpu")


class QueuedTable(Table):
    """A table that is written through a ring buffer in pinned memory, so the host can be many calls ahead of the GPU.

    Each call takes one turn of the ring. Its first kernel copies that turn to the device, and counts the turns in the
    slot after the last entry.
    """

    def __init__(self, entries: int, location: torch.device) -> None:
        super().__init__(entries, location)
        self.ring = host_words(1 + RING * entries, location)
        """Its first word is where a kernel reports the turn whose indices have all been checked."""
        self.turn = 0
        self._ring_words, self._format = self.ring.numpy().data, struct.Struct(f"<{entries}q")
        self._location = location
        self._marks = [torch.cuda.Event(), torch.cuda.Event()]

    @property
    def is_checked(self) -> bool:
        return self._ring_words[0] == self.turn

    def write(self, *entries: int) -> None:
        """Fill the next turn. The caller must then launch the upload kernel on the current stream."""
        if self.turn % (RING // 2) == 0:
            # Before reusing half of the ring, wait until the GPU has reached the other half.
            half = self.turn // (RING // 2) % 2
            self._marks[1 - half].synchronize()
            self._marks[half].record(torch.cuda.current_stream(self._location))
        self._format.pack_into(self._ring_words, 8 + self.turn % RING * self._format.size, *entries)
        self.turn += 1

    def resynchronize(self) -> None:
        """Take the GPU's count of turns, after an error between a write and its upload. The GPU must be idle."""
        self.turn = int(self.words[-SLOT_WORDS])
