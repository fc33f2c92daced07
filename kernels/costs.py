"""The cost model: about how long a generated kernel takes, from its traffic, its arithmetic and its programs.

The compiler asks it at typical sizes, launchers at a bucket's capacities, and `inspect` at the user's shapes. So it
imports neither torch nor Triton. Times are in microseconds, and the rates are those of an H100.
"""

import math
from typing import NamedTuple

NUM_SMS = 132
SECTOR_BYTES = 32
"""Memory and caches move whole sectors, however little of one a load wants."""

LAUNCH = 1.5
"""What one more kernel adds to a CUDA graph."""
LOAD_LATENCY = 0.6
MEMORY_RATE = 2.7e6
"""Bytes that the whole card streams in a microsecond."""
CACHE_RATE = 2e5
"""Bytes of sectors that one SM loads in a microsecond."""
MISS_COST = 5
"""How many times as long a sector takes if the SM's own cache does not hold it."""
ARITHMETIC_RATE = 1.5e5
"""Additions that one SM does in a microsecond."""
PRODUCT_RATES = {"fp16": 6e8, "bf16": 6e8, "int8": 1e9, "fp8": 1e9, "fp8_in_fp16": 3e8, "tf32": 2.5e8, "tf32x3": 8e7}
"""Operations that the whole card's tensor cores do in a microsecond."""
SHUFFLING, EXCHANGING = 0.03, 0.15
"""What a warp keeps its SM busy for, to reduce down a tile's columns: by itself, or with others in shared memory."""
MAX_BLOCK_COLS = 8192
"""The longest row that a program holds in registers."""
WARP_TILE = 1024
"""The most elements that a warp holds where it reduces short rows by itself."""
RESIDENT_WARPS = 32
"""About how many an SM runs at once, given the registers that generated kernels take."""


class Work(NamedTuple):
    """Totals over a kernel's programs."""

    memory_bytes: float = 0
    """What it streams from and to device memory."""
    sector_bytes: float = 0
    """The sectors of every load and store, including those that a cache serves."""
    additions: float = 0
    """Its arithmetic, including what fusion repeats."""
    product_time: float = 0
    """What its products would take on the whole card."""


class Grid(NamedTuple):
    programs: int
    warps: int = 4
    steps: float = 1
    """How many loads a program waits for, one after another."""


def busy_time(work: Work, programs: float = math.inf, num_sms: int = NUM_SMS) -> float:
    """The time of the unit that has most to do. Only SMs with a program take part."""
    sms = max(1, min(programs, num_sms))
    on_one_sm = work.sector_bytes / CACHE_RATE, work.additions / ARITHMETIC_RATE, work.product_time * NUM_SMS
    return max(work.memory_bytes / MEMORY_RATE, max(on_one_sm) / sms)


def kernel_time(work: Work, grid: Grid, num_sms: int = NUM_SMS) -> float:
    """Waiting for loads overlaps with the work of other programs, but never perfectly."""
    waves = max(1, grid.programs * grid.warps / (num_sms * RESIDENT_WARPS))
    waiting = waves * grid.steps * LOAD_LATENCY
    return LAUNCH + math.hypot(busy_time(work, grid.programs, num_sms), waiting)


def column_reduction_time(grid: Grid, num_sms: int = NUM_SMS) -> float:
    """What a reduction adds at the end, where lanes lie in different rows. Each of a thread's rows takes a turn."""
    return math.ceil(grid.programs / num_sms) * grid.warps * (SHUFFLING if grid.warps == 1 else EXCHANGING)
