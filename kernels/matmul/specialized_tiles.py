"""The tiles of the warp-specialized matmul, and a rough model of their time."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch

from ..core.hopper import BARRIER_BYTES
from ..core.launch import Target, blocks
from .tiles import Costs, Problem, Tile, candidates, estimate, tiles_of

STEP_BYTES = 128
"""How much of each row a stage holds."""
STRIP_COLUMNS = 64
"""How many of the result's are stored at a time."""
LEAST_SIDE = 64
"""The costs hold from here on. A shorter sum or row is mostly padding, where a plain tile shrinks to fit."""
MAX_SPLITS, LEAST_SPLIT_STEPS = 6, 16
"""For split-K. One consumer adds up all the partial sums, which must not outlast a split's loop."""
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
    split_k: int = 1


class SpecializedCosts(NamedTuple):
    """In nanoseconds on one SM, fitted to how these tiles compare with the plain ones in whole models on an H100.

    Those with no comment are as in the plain tiles' `Costs`.
    """

    multiply: float = 0.00021
    thin_multiply: float = 48
    """Over a tile's width, the share that is added because each instruction reads its left operand anew."""
    float8_wait: float = 1.2
    """Over the sharers, the share that is added because a consumer waits for each product of float8."""
    load: float = 0.0054
    crowded_load: float = 0.0036
    gathered: float = 1.3
    """The factor for bytes that the producer gathers."""
    start: float = 880
    store: float = 0.075
    narrow_strips: float = 1.5
    """The factor for an epilogue whose strips have half the usual width."""
    stream: float = 0.28
    residual: float = 0.045
    """For each element of one, which the producer has loaded."""
    quantize: float = 0.18
    shared_store: float = 0.57
    """The share of an epilogue's time that remains when several consumers run it."""
    split: float = 950
    split_element: float = 0.13
    rival: float = 0.91
    """The factor for the plain tiles' estimates, which were fitted on another card."""
    float8_rival: float = 1.7
    """A further one for float8, whose waits those estimates leave out."""


_SHAPES = (
    *((128, 128, 1), (128, 192, 1), (64, 192, 1), (128, 192, 2), (192, 192, 3), (192, 128, 3)),
    *((128, 128, 2), (128, 160, 2), (128, 256, 2), (64, 128, 1), (64, 160, 1), (64, 256, 1), (128, 64, 1)),
)
"""Rows, columns and sharers."""
_FLOAT8_SHAPES = (192, 128, 3), (128, 192, 2)
"""A consumer waits for each product of float8, so the others must multiply at the same time."""


def column_blocks(width: int) -> tuple[int, ...]:
    """Gluon's tiles are powers of two."""
    return (width,) if width.bit_count() == 1 else (128, width - 128)


def strip_columns(width: int, shrink: int = 1) -> int:
    return min(STRIP_COLUMNS, column_blocks(width)[-1] // shrink)


def _splits(target: Target, problem: Problem, shape: tuple[int, ...]) -> range:
    steps = blocks(problem.k * problem.dot.bytes, STEP_BYTES)
    most = min(MAX_SPLITS, steps // LEAST_SPLIT_STEPS, target.num_sms // max(tiles_of(problem, shape), 1))
    return range(1, 1 + max(most, 1))


def _tiles(target: Target, problem: Problem) -> Iterator[SpecializedTile]:
    for m, n, sharers in _FLOAT8_SHAPES if problem.dot.accumulators > 1 else _SHAPES:
        if (problem.side_inputs or problem.tma_operands < 2) and m * n // sharers > 128 * 128:
            continue  # So many sums leave no registers for an epilogue's loads, or for the producer's addresses.
        if n == 160 and problem.n % n:
            continue  # Its narrow strips pay only where it fits exactly.
        if n == 256 and problem.dot.storage is torch.int8:
            continue  # Triton 3.6 has no instruction for it.
        room, stage = target.shared_bytes - BARRIER_BYTES, (m + n) * STEP_BYTES
        strips = max(sharers, 2) * m // sharers * STRIP_COLUMNS * 2
        stages = (room - strips) // stage
        if problem.has_residual and sharers == 1 and n // strip_columns(n) >= stages:
            continue  # The consumer waits for all of the residual before it releases any.
        for split_k in _splits(target, problem, (m, n)):
            yield SpecializedTile(m, n, sharers, stages, min((room - stages * stage) // strips, 2), split_k)


def _estimate(target: Target, problem: Problem, tile: SpecializedTile, costs: SpecializedCosts) -> float:
    tiles, area = tiles_of(problem, tile) * tile.split_k, tile.m * tile.n
    turns, per_byte = blocks(tiles, target.num_sms), costs.load + costs.crowded_load * min(1, tiles / target.num_sms)
    multiply = area * costs.multiply * problem.dot.cost * (1 + costs.thin_multiply / tile.n)
    multiply *= 1 + costs.float8_wait * (problem.dot.accumulators - 1) / tile.sharers
    load = (tile.m * costs.gathered ** (2 - problem.tma_operands) + tile.n) * problem.dot.bytes * per_byte
    depth = STEP_BYTES // problem.dot.bytes
    loop: float = blocks(problem.k, depth * tile.split_k) * depth * (multiply**3 + load**3) ** (1 / 3)
    loads = costs.stream * problem.streams + costs.residual * problem.has_residual
    epilogue = area * (costs.store + loads + costs.quantize * problem.quantizes)
    epilogue *= costs.narrow_strips ** (strip_columns(tile.n) < STRIP_COLUMNS)
    start = costs.start + (tile.split_k > 1) * (costs.split + costs.split_element * area * tile.split_k)
    if tile.sharers > 1:
        return start + turns * (loop + epilogue * costs.shared_store)
    return start + loop + epilogue + (turns - 1) * max(loop, (loop + epilogue) / 2)


def _rival(target: Target, problem: Problem, costs: SpecializedCosts) -> float:
    """The time of the best plain tile."""
    factor = costs.rival * costs.float8_rival ** (problem.dot.accumulators - 1)
    return factor * estimate(target, problem, candidates(target, problem)[0], Costs())


@functools.lru_cache(4096)
def with_specialized_tiles(target: Target, problem: Problem) -> list[Tile | SpecializedTile]:
    """As `candidates`, all of which stay, as a tuning file may name any."""
    plain, rival = candidates(target, problem), _rival(target, problem, SpecializedCosts())
    times = {tile: _estimate(target, problem, tile, SpecializedCosts()) for tile in _tiles(target, problem)}
    ranked = sorted((tile for tile in times if times[tile] < WORTH_TRYING * rival), key=times.__getitem__)
    is_better = min(times.values()) < rival and min(problem.n, problem.k) >= LEAST_SIDE
    return [*ranked, *plain] if is_better else [*plain, *ranked]
