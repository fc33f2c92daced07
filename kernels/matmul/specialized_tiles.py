"""The tiles of the warp-specialized matmul, and a rough model of their time."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from ..core.hopper import BARRIER_BYTES
from ..core.launch import Target, blocks
from .tiles import Costs, Problem, Tile, candidates, estimate, tiles_of

STEP_BYTES = 128
"""How much of each row a stage holds."""
STRIP_COLUMNS = 64
"""How many of the result's are stored at a time."""
LEAST_DEPTH = 64
"""The costs hold from here on. A shorter sum is mostly padding, where a plain tile shrinks to fit."""
WORTH_TRYING = 2
"""Tuning is offered a tile that should take less than this many times the best plain one."""


class SpecializedTile(NamedTuple):
    m: int
    n: int
    sharers: int
    """How many consumers share its rows. With 1, two take tiles in turn."""
    stages: int
    out_buffers: int
    """For each consumer."""


class SpecializedCosts(NamedTuple):
    """In nanoseconds on one SM, fitted to how these tiles compare with the plain ones on an H100."""

    multiply: float = 0.0003
    load: float = 0.0025
    crowded_load: float = 0.0061
    start: float = 2400
    store: float = 0.073
    stream: float = 0.12
    quantize: float = 0.2
    shared_store: float = 0.55
    """The share of an epilogue's time that remains when several consumers run it."""


_SHAPES = (128, 128, 1), (128, 192, 1), (64, 192, 1), (128, 192, 2), (192, 192, 3), (192, 128, 3)
_FLOAT8_SHAPES = (192, 128, 3), (128, 192, 2), (128, 256, 2)
"""A consumer waits for each product of float8, so the others must multiply at the same time."""


def column_blocks(width: int) -> tuple[int, ...]:
    """Gluon's tiles are powers of two."""
    return (128, width - 128) if width > 128 else (width,)


def _tiles(target: Target, problem: Problem) -> Iterator[SpecializedTile]:
    for m, n, sharers in _FLOAT8_SHAPES if problem.dot.accumulators > 1 else _SHAPES:
        if problem.streams and m * n // sharers > 128 * 128:
            continue  # Beside so many sums, what the epilogue loads would spill.
        room, stage = target.shared_bytes - BARRIER_BYTES, (m + n) * STEP_BYTES
        strips = max(sharers, 2) * m // sharers * STRIP_COLUMNS * 2
        stages = (room - strips) // stage
        yield SpecializedTile(m, n, sharers, stages, min((room - stages * stage) // strips, 2))


def _estimate(target: Target, problem: Problem, tile: SpecializedTile, costs: SpecializedCosts) -> float:
    tiles, area = tiles_of(problem, tile), tile.m * tile.n
    turns, per_byte = blocks(tiles, target.num_sms), costs.load + costs.crowded_load * min(1, tiles / target.num_sms)
    multiply, load = area * costs.multiply * problem.dot.cost, (tile.m + tile.n) * problem.dot.bytes * per_byte
    depth = STEP_BYTES // problem.dot.bytes
    loop: float = blocks(problem.k, depth) * depth * (multiply**3 + load**3) ** (1 / 3)
    epilogue = area * (costs.store + costs.stream * problem.streams + costs.quantize * problem.quantizes)
    if tile.sharers > 1:
        return costs.start + turns * (loop + epilogue * costs.shared_store)
    return costs.start + loop + epilogue + (turns - 1) * max(loop, (loop + epilogue) / 2)


@functools.lru_cache(4096)
def with_specialized_tiles(target: Target, problem: Problem) -> list[Tile | SpecializedTile]:
    """As `candidates`, all of which stay, as a tuning file may name any."""
    plain = candidates(target, problem)
    rival = estimate(target, problem, plain[0], Costs())
    times = {tile: _estimate(target, problem, tile, SpecializedCosts()) for tile in _tiles(target, problem)}
    ranked = sorted((tile for tile in times if times[tile] < WORTH_TRYING * rival), key=times.__getitem__)
    is_better = min(times.values()) < rival and problem.k >= LEAST_DEPTH
    return [*ranked, *plain] if is_better else [*plain, *ranked]
