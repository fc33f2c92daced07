"""A stable sort of long lists of keys, from the best down, with the whole GPU at work on each list.

Short runs are ranked by counting. Then several runs at a time are merged: a key's new place is its place in its own
run, plus the keys that beat it in each other run, which a binary search finds. So every key moves at once.
"""

import math

import triton
import triton.language as tl

from ..core.table import fetch, wait_for_inputs
from ..costs import LAUNCH, LOAD_LATENCY, Work, busy_time

RUN = 256
WAYS = 8
"""How many runs one launch merges."""


@triton.jit(do_not_specialize=["level"])
def merge_runs_kernel(
    extents, given, merged, level,
    KEY: tl.constexpr, WAYS: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """`given` and `merged` are lists of places and keys, `span` to a row. The given runs are 2**level long."""
    rows, span = fetch(extents[0]), fetch(extents[1])
    first = tl.program_id(0).to(INDEX) * BLOCK
    row, slot = first // span, first % span + tl.arange(0, BLOCK)
    wait_for_inputs()
    if row >= rows:
        return
    keys_ptr, run = given[1] + row * span, tl.full((), 1, INDEX) << level
    place, bits = tl.load(given[0] + row * span + slot), tl.load(keys_ptr + slot)
    key, own = bits.to(KEY, bitcast=True)[None, :], first % span // run
    other = own // WAYS * WAYS + tl.arange(0, WAYS)[:, None]
    ahead, step = tl.zeros((WAYS, BLOCK), INDEX), run
    for _ in range(level + 1):
        probe = other * run + ahead + step - 1
        exists = (other != own) & (ahead + step <= run) & (probe < span)
        rival = tl.load(keys_ptr + probe, exists, 0).to(KEY, bitcast=True)
        ahead += tl.where(exists & ((rival > key) | ((rival == key) & (other < own))), step, 0)
        step >>= 1
    at = row * span + own // WAYS * WAYS * run + slot % run + tl.sum(ahead, 0)
    tl.store(merged[0] + at, place)
    tl.store(merged[1] + at, bits)


def levels(span: int, run: int) -> range:
    """The logarithm of the runs' length before each merge."""
    return range(run.bit_length() - 1, (span - 1).bit_length(), WAYS.bit_length() - 1)


def sort_time(rows: int, span: int) -> float:
    searches = sum(level + 1 for level in levels(span, RUN))
    counting = busy_time(Work(additions=rows * span * (4 * RUN + 12 * WAYS * searches)))
    return (len(levels(span, RUN)) + 2) * LAUNCH + math.hypot(counting, searches * LOAD_LATENCY)
