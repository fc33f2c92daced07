"""The tiles that a matmul can run with, their order, and a rough model of their time."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from ..core.arrival import MAX_SHARED_RESULTS
from ..core.dots import Dot
from ..core.launch import Target, block_for, blocks

MAX_CANDIDATES = 16
MAX_UNROLLED_K = 160


class Problem(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    dot: Dot
    a_bytes: int
    """What one element takes in shared memory."""
    b_bytes: int
    tma_operands: int
    """How many of the two TMA can load."""
    out_bytes: int
    streams: int
    """How many tensors other than weights the epilogue loads for itself."""
    has_residual: bool = False
    is_hooked: bool = False
    """Whether the left operand has a prologue, and so is not a plain matrix."""
    loads_singly: bool = False
    """Whether it is likely to load an element at a time, as an image's im2col matrix does."""
    parts: int = 1
    """If more, it must be split-K with so many, whose sums it leaves apart."""
    folds_norm: bool = False
    """Whether it stores or loads the moments of its rows, for which a tile must be small, and a program's only one."""

    @property
    def side_inputs(self) -> int:
        return self.streams + self.has_residual

    @property
    def quantizes(self) -> bool:
        """Whether it stores codes, as well as multiplying them."""
        return self.out_bytes == self.dot.bytes == 1


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int = 4
    stages: int = 1
    """How many steps' operands it holds in shared memory."""
    split_k: int = 1
    """Split-K: how many programs share the inner axis of one tile."""
    tma: bool = False
    persistent: bool = False
    unrolled: bool = False

    @property
    def extra(self) -> int:
        """The columns beyond a power of two."""
        return self.n - (1 << self.n.bit_length() - 1)


class Costs(NamedTuple):
    """In nanoseconds on one SM, fitted to timings of whole models on an H200."""

    multiply: float = 0.00022
    """For each product of two 16-bit elements."""
    thin_multiply: float = 81
    """Over a tile's width, the share that is added because each instruction reads its left operand anew."""
    extra: float = 0.7
    """How much of that an extra block of columns adds again."""
    load: float = 0.0052
    """For each byte, when one SM has L2 to itself."""
    crowded_load: float = 0.005
    """What that grows by when every SM is loading."""
    tma_load: float = 0.59
    """The factor for bytes that TMA loads."""
    step: float = 160
    latency: float = 600
    start: float = 770
    tma_start: float = 240
    footprint: float = 0.0015
    """For each byte of shared memory, which keeps the next kernel from starting early."""
    hooked: float = 0.39
    """The share that a step takes longer when the left operand works out its addresses."""
    store: float = 0.052
    """For each element of the result."""
    quantize: float = 0.09
    """What an element takes more if it is stored in 8 bits. This one is counted in instructions, and not fitted."""
    stream: float = 0.03
    """For each element that the epilogue loads."""
    ragged: float = 0.01
    """For each element of a result whose rows are not aligned."""
    overlapped: float = 0.55
    """The share of a tile's start and store that remains when another tile's loop runs meanwhile."""
    first_load: float = 0.0045
    """For each byte of the first step, which nothing overlaps."""
    split: float = 1900
    split_element: float = 0.17


_SHAPES_16_BIT = (
    *((128, 256, 64, 8), (256, 128, 64, 8), (128, 128, 64, 8), (128, 128, 64, 4), (128, 64, 64, 4), (64, 128, 64, 4)),
    *((64, 64, 64, 4), (64, 64, 128, 4), (64, 32, 64, 4), (64, 32, 128, 4), (64, 16, 128, 4)),
    *((128, 192, 64, 8), (128, 160, 64, 8), (256, 160, 64, 8)),
)
_SHAPES = {
    1: tuple((m, n, 2 * k, warps) for m, n, k, warps in _SHAPES_16_BIT),
    2: _SHAPES_16_BIT,
    4: ((128, 128, 32, 8), (128, 64, 32, 4), (64, 64, 32, 4), (64, 32, 64, 4), (64, 16, 64, 4)),
}
"""Rows, columns, depth and warps, by the bytes in an element."""


def tiles_of(problem: Problem, tile: tuple[int, ...]) -> int:
    """Any kind of tile starts with its rows and columns."""
    rows, cols, *_ = tile
    return problem.batch * blocks(problem.m, rows) * blocks(problem.n, cols)


def _stage_bytes(problem: Problem, tile: Tile) -> int:
    return (tile.m * problem.a_bytes + tile.n * problem.b_bytes) * tile.k


def _spare_bytes(problem: Problem, tile: Tile, *, persistent: bool) -> int:
    """What it needs besides its stages: for a result on its way out, or for operands that are converted."""
    if persistent:
        return tile.m * tile.n * problem.out_bytes
    is_direct = problem.a_bytes == problem.b_bytes == problem.dot.bytes and problem.dot.precision != "tf32x3"
    return 0 if is_direct else 2 * (tile.m + tile.n) * tile.k * problem.dot.bytes


def _can_persist(problem: Problem, tile: Tile) -> bool:
    """The next tile's loads are in flight during the epilogue, which leaves it few registers and little memory."""
    is_plain = problem.n % 8 == 0 and not problem.side_inputs
    most = 128 * 256 if is_plain else 128 * 128
    return problem.k >= tile.k and tile.m * tile.n <= most and not problem.folds_norm


def _unrolled_tiles(problem: Problem) -> list[Tile]:
    """With one row for each thread and no loop, every column is a constant, and the arithmetic on it folds away."""
    shapes = (128, 32, 4), (128, 64, 4), (256, 32, 8), (128, 256, 4)
    width = block_for(problem.n, 64, 16)
    depth = block_for(problem.k, problem.dot.most_depth, problem.dot.least_depth)
    return [Tile(m, width, min(k, depth), warps, unrolled=True) for m, k, warps in shapes]


def _shapes(target: Target, problem: Problem) -> Iterator[Tile]:
    """Each is cut down to the problem."""
    for m, n, k, warps in _SHAPES[problem.dot.bytes]:
        if (n.bit_count() > 1 and problem.n <= n * 2 // 3) or (problem.folds_norm and m > 64):
            continue
        m, n = block_for(problem.m, m, 16), n if n.bit_count() > 1 else block_for(problem.n, n, 16)
        k = block_for(problem.k, min(k, problem.dot.most_depth), problem.dot.least_depth)
        warps = warps if m * n >= 128 * 128 else 4
        if problem.loads_singly and (m > 64 or n < min(problem.n, 64)):
            continue  # Each load takes registers for its own address, and a narrow tile would repeat the loads.
        if problem.dot.accumulators > 1 and m * n > 32 * warps * (96 if target.capability == 90 else 64):
            continue  # A thread's sums would spill, and sooner where its operands take registers too.
        yield Tile(m, n, k, warps)


def _splits(target: Target, problem: Problem, shape: Tile) -> list[int]:
    tiles = tiles_of(problem, shape)
    if problem.parts > 1:
        return [problem.parts]
    if shape.extra or tiles > MAX_SHARED_RESULTS:
        return [1]
    return [1, *(each for each in (2, 4, 8) if problem.k > shape.k * each and tiles * each <= 2 * target.num_sms)]


def _pipelines(target: Target, problem: Problem, shape: Tile, split_k: int) -> Iterator[Tile]:
    """With as many stages as fit if one, two or three programs share an SM."""
    steps, stage_bytes = max(blocks(problem.k, shape.k * split_k), 1), _stage_bytes(problem, shape)
    may_persist = split_k == 1 and tiles_of(problem, shape) > target.num_sms and _can_persist(problem, shape)
    ways = [(False, False), (True, False), (True, True)][: 2 + may_persist]
    for tma, persistent in ways[: 1 + problem.tma_operands]:
        spare = 1024 + _spare_bytes(problem, shape, persistent=persistent)
        for sharers in (1,) if persistent else (1, 2, 3):
            stages = min((target.shared_bytes // sharers - spare) // stage_bytes, 4 if persistent else min(6, steps))
            if stages >= min(3 if sharers > 1 else 2, steps) or (shape.m * shape.n <= 64 * 64 and sharers == 1):
                yield Tile(*shape[:4], max(stages, 1), split_k, tma, persistent)


def every_tile(target: Target, problem: Problem) -> Iterator[Tile]:
    for shape in dict.fromkeys(_shapes(target, problem)):
        for split_k in _splits(target, problem, shape):
            yield from _pipelines(target, problem, shape, split_k)


def estimate(target: Target, problem: Problem, tile: Tile, costs: Costs) -> float:
    programs, area = tiles_of(problem, tile) * tile.split_k, tile.m * tile.n
    steps, turns = blocks(problem.k, tile.k * tile.split_k), max(1, blocks(programs, target.num_sms))
    shared = tile.stages * _stage_bytes(problem, tile) + _spare_bytes(problem, tile, persistent=tile.persistent)
    registers = area * max(problem.dot.accumulators, 1 + min(problem.side_inputs, 1)) + 32 * tile.warps * 72
    together = 1 if tile.persistent else max(1, min(turns, target.shared_bytes // shared, 2**16 // registers))
    waves = blocks(turns, together)

    multiply = area * tile.k * costs.multiply * problem.dot.cost
    multiply *= 1 + costs.thin_multiply * (1 + costs.extra * (tile.extra > 0)) / tile.n
    per_byte = costs.load + costs.crowded_load * min(1, programs / target.num_sms)
    load = _stage_bytes(problem, tile) * per_byte * costs.tma_load ** (tile.tma * problem.tma_operands / 2)
    waiting = costs.step + costs.latency / max(tile.stages - 1, 0.5) * max(0, 1 - tile.stages / max(steps, 1))
    waiting *= 1 + costs.hooked * problem.is_hooked
    loop = steps * ((turns * multiply) ** 3 + (turns * load) ** 3 + (waves * waiting) ** 3) ** (1 / 3)

    start = costs.start + costs.tma_start * tile.tma + costs.first_load * _stage_bytes(problem, tile)
    store = area * (
        costs.store * problem.out_bytes / 2
        + costs.quantize * problem.quantizes
        + costs.stream * problem.side_inputs
        + costs.ragged * (problem.n % 8 > 0)
    )
    later_ends = (waves - 1) * start + (turns - 1) * store
    ends = (
        start
        + store
        + costs.footprint * shared
        + later_ends * (costs.overlapped if together > 1 or tile.persistent else 1)
    )
    return float(
        loop + ends + (tile.split_k > problem.parts) * (costs.split + costs.split_element * area * tile.split_k)
    )


@functools.lru_cache(4096)
def candidates(target: Target, problem: Problem) -> list[Tile]:
    """The best first."""
    if target.interpreted:
        sides = block_for(problem.m, 512), block_for(problem.n, 2048), block_for(problem.k // problem.parts, 512)
        return [Tile(*sides, split_k=problem.parts)]
    tiles = dict.fromkeys(every_tile(target, problem))
    ranked = sorted(tiles, key=lambda tile: estimate(target, problem, tile, Costs()))
    is_short = problem.loads_singly and problem.k <= MAX_UNROLLED_K
    return [*(_unrolled_tiles(problem) if is_short else ()), *ranked][:MAX_CANDIDATES]
