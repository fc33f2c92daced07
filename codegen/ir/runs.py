"""How a package stores integers of 2 or 4 bits: a run of neighbours takes the same field of neighbouring bytes.

One wide load then fetches the run. A group is the `RUN` bytes that a few consecutive runs share.
"""

from functools import cached_property, reduce

import numpy as np

from .dtypes import Array
from .tensors import Weight

RUN = 16
_GROUPS_AT_ONCE = 2**13
"""Few enough for the intermediate arrays to stay in the CPU's cache."""


class RepackedWeight(Weight):
    """Bytes that the file packs in ONNX's order. They stay in the file, and are put in runs as they are written."""

    def __init__(self, groups: Array, bits: int) -> None:
        self.groups, self.bits = groups, bits

    @cached_property
    def array(self) -> Array:
        return in_runs(self.groups, self.bits).reshape(-1)


def as_groups(array: Array, width: int) -> Array:
    """The array's bytes in rows of `width`, the last one filled up with zeros."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return (np.pad(flat, (0, -flat.size % width)) if flat.size % width else flat).reshape(-1, width)


def in_runs(groups: Array, bits: int) -> Array:
    """Each row of `groups` has one group's integers: packed in ONNX's order, or else one to a byte."""
    per_byte, width = 8 // bits, groups.shape[1]
    # A run moves as one wide element, since NumPy is slow along short axes.
    runs = groups.view(f"V{width // per_byte}")
    packed = np.zeros((len(groups), RUN), np.uint8)
    for start in range(0, len(groups), _GROUPS_AT_ONCE):
        rows = slice(start, start + _GROUPS_AT_ONCE)
        for field in range(per_byte):
            codes = runs[rows, field].copy().view(np.uint8)
            codes = _spread(codes, bits) if width == RUN else codes
            packed[rows] |= (codes & (2**bits - 1)).reshape(-1, RUN) * (1 << field * bits)
    return packed


def _spread(packed: Array, bits: int) -> Array:
    """A byte for each field, with the field in its low bits and anything above them."""
    wide = packed.astype(f"<u{8 // bits}")
    shifted = (wide << field * (8 - bits) for field in range(1, 8 // bits))
    return reduce(np.bitwise_or, shifted, wide).view(np.uint8)
