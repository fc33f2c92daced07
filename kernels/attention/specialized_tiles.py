"""The tiles of warp-specialized attention, and a rough model of their time."""

from collections.abc import Sequence
from typing import NamedTuple

from ..core.launch import Target, blocks

QUERIES, KEYS = 64, 128
"""For a consumer, and for a step."""


class SpecializedTile(NamedTuple):
    consumers: int
    stages: int


class Costs(NamedTuple):
    """In microseconds on an H100, for heads of one size."""

    plain_step: float
    """For 64 queries and as many keys as a step has here."""
    steps: dict[SpecializedTile, float]


_COSTS = {
    64: Costs(0.78, {SpecializedTile(2, 3): 1.27, SpecializedTile(3, 3): 1.5}),
    128: Costs(1.2, {SpecializedTile(2, 2): 1.62}),
}
_START_TIME, _TILE_TIME = 3, 1


def padded_depth(depths: Sequence[int]) -> int:
    """That of the blocks of queries, keys and values. TMA fills the rest with zeros."""
    return 64 * blocks(max(depths), 64)


def candidates(
    target: Target, sizes: Sequence[int], depths: Sequence[int], *, is_causal: bool
) -> tuple[list[SpecializedTile], bool]:
    """The best first, and whether that should beat the plain kernel."""
    (batch, queries, keys), costs = sizes, _COSTS.get(padded_depth(depths))
    if costs is None or 0 in sizes:
        return [], False

    def time(rows: int, step: float) -> float:
        turns = blocks(batch * blocks(queries, rows), target.num_sms)
        # A program's first tile may see every key. The others see about half.
        skipped = (turns - 1) * max(min(queries, keys) - rows, 0) / KEYS / 2 * is_causal
        return (turns * blocks(keys, KEYS) - skipped) * step + turns * _TILE_TIME

    # Three consumers' queries would cross the diagonal in more steps.
    tiles = [tile for tile in costs.steps if tile.consumers == 2 or not is_causal]
    times = {tile: time(tile.consumers * QUERIES, costs.steps[tile]) for tile in tiles}
    return sorted(tiles, key=times.__getitem__), min(times.values()) + _START_TIME < time(QUERIES, costs.plain_step)
