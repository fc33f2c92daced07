"""Giving buffers places in one block of memory, so that those whose lives do not overlap share it."""

from collections.abc import Sequence

from .stage import Buffer

ALIGNMENT = 256


def place(buffers: Sequence[Buffer]) -> int:
    """Put each buffer in the lowest gap that is free at its first use, and return the bytes needed."""
    live: list[Buffer] = []
    needed = 0
    for buffer in sorted((buffer for buffer in buffers if buffer.first >= 0), key=lambda buffer: buffer.first):
        live = sorted((other for other in live if other.last >= buffer.first), key=lambda other: other.offset)
        buffer.offset = 0
        for other in live:
            if buffer.offset + buffer.nbytes <= other.offset:
                break
            buffer.offset = max(buffer.offset, _end(other))
        live.append(buffer)
        needed = max(needed, _end(buffer))
    return needed


def _end(buffer: Buffer) -> int:
    return -(-(buffer.offset + buffer.nbytes) // ALIGNMENT) * ALIGNMENT
