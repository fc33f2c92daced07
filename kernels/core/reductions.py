"""Launchers for the schedules of generated kernels that reduce along rows, with their tile rules."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..costs import WARP_TILE, Grid, Work, column_reduction_time, kernel_time
from .generated import INTERPRETED_TILE, RowTile
from .launch import Extent, Hook, Recorder, Target, block_for, blocks, capacity
from .rows import COMBINE, SETTLED, SHARE, SLABS

MAX_SPLITS = 2**11
"""A row's shares are combined in one tile."""
MANY_PROGRAMS, BRIEF_BYTES = 24, 4096
"""From so many programs on each SM, starting them takes longer than moving so many bytes with each, on an H100."""


class Problem(NamedTuple):
    rows: int
    cols: int
    strided: bool
    """Whether neighbours in memory lie in different rows."""
    passes: int = 1
    """How many reduce along the row."""
    broadcasts: bool = False
    """Whether one more walks along it, to store a result for each column."""


def reduce_rows(
    recorder: Recorder, kernel: Any, extents: tuple[Extent, int], *args: Any, strided: bool = False
) -> None:
    """Each program holds whole rows in registers, and so reads them once."""
    rows, cols = extents
    problem, tile_cols = Problem(capacity(rows), cols, strided), block_for(cols, cols * 2)
    tiles = [row_tile(recorder.target, rows, tile_cols, strided)]
    if _is_too_brief(recorder.target, problem, tiles[0], args):
        tiles.insert(0, tiles[0]._replace(rows=2 * tiles[0].rows))
    if strided and not recorder.target.interpreted:
        tiles.append(RowTile(block_for(rows, max(16, 1024 // tile_cols)), tile_cols, 1))
        tiles.sort(key=lambda tile: _time(recorder.target, problem, tile, 1))
    tile = recorder.choose((kernel.__name__, *problem[:2]), _with_variants(tiles))
    options = {"ROWS": tile.rows, "COLS": tile.cols, "num_warps": tile.warps}
    recorder.launch(kernel, blocks(rows, tile.rows), *args, reach=capacity(rows) * cols, **options)


def _is_too_brief(target: Target, problem: Problem, tile: RowTile, args: Sequence[Any]) -> bool:
    """Whether an SM would take longer to start its programs of one warp than they take to move their rows."""
    moved = tile.rows * problem.cols * sum(each.dtype.itemsize for each in Hook(None, *args).streams)
    is_many = blocks(problem.rows, tile.rows) > MANY_PROGRAMS * target.num_sms
    return tile.warps == 1 and is_many and moved < BRIEF_BYTES and not (problem.strided or target.interpreted)


def loop_rows(
    recorder: Recorder,
    kernel: Any,
    extents: tuple[Extent, Extent],
    *args: Any,
    passes: tuple[int, ...],
    broadcasts: bool = False,
    strided: bool = False,
) -> None:
    """Each program walks along its rows, or along its share of them if they are too few to fill the GPU.

    `passes` has the pass in which each reduction is taken. A last pass stores the results.
    """
    rows, cols = map(capacity, extents)
    problem = Problem(rows, cols, strided, max(passes, default=-1) + 1, broadcasts)
    tiles = _walking_tiles(recorder.target, problem)

    def launch(tile: RowTile, splits: int, number: int | None, partials: tuple[object, ...], steps: int) -> None:
        recorder.choose((kernel.__name__, rows, cols), tiles)  # Tuning then counts each launch towards the tile.
        options: dict[str, Any] = {"ROWS": tile.rows, "COLS": tile.cols, "SPLITS": splits, "PASS": number}
        programs, reach = blocks(rows, tile.rows) * splits, rows * cols + splits * tile.cols
        recorder.launch(kernel, programs, *args, partials, reach=reach, steps=steps, num_warps=tile.warps, **options)

    tile = recorder.choose((kernel.__name__, rows, cols), tiles)
    splits = _splits(recorder.target, problem, tile)
    steps = blocks(cols, splits * tile.cols)
    if splits == 1:
        launch(tile, 1, None, passes, (problem.passes + broadcasts) * steps)
        return
    room = blocks(rows, tile.rows) * tile.rows
    scratch = [recorder.scratch(SLABS * splits * room, torch.int64) for _ in passes]

    def partials(number: int, stage: int) -> tuple[object, ...]:
        stages = (stage if own == number else SETTLED if own < number else -1 for own in passes)
        return tuple((memory, each, splits, room) for memory, each in zip(scratch, stages, strict=True))

    for number in range(problem.passes):
        launch(tile, splits, number, partials(number, SHARE), steps)
        stores = number + 1 == problem.passes and not broadcasts
        launch(_combining_tile(tile, splits), 1, number + 1 if stores else -1, partials(number, COMBINE), 1)
    if broadcasts:
        launch(tile, splits, problem.passes, partials(problem.passes, SHARE), steps + 1)


def _combining_tile(tile: RowTile, splits: int) -> RowTile:
    """Eight rows' shares fill a sector."""
    rows = min(tile.rows, 8)
    return RowTile(rows, splits, block_for(rows * splits // 512, 16))


def _time(target: Target, problem: Problem, tile: RowTile, splits: int) -> float:
    programs, steps = blocks(problem.rows, tile.rows) * splits, blocks(problem.cols, splits * tile.cols)
    # Memory is slower to give out parts of a line: by a fifth for each halving.
    waste = max(1, min(problem.rows, 64) / tile.rows) ** 0.25 if problem.strided else 1
    moved, walks = 2 * problem.rows * problem.cols * waste, problem.passes + problem.broadcasts
    reducing = problem.strided * problem.passes * column_reduction_time(Grid(programs, tile.warps), target.num_sms)
    if splits == 1:
        return reducing + kernel_time(Work(walks * moved), Grid(programs, tile.warps, walks * steps), target.num_sms)
    walking = kernel_time(Work(moved), Grid(programs, tile.warps, steps), target.num_sms)
    # Each share's value takes a sector to store and another to load.
    combining = kernel_time(Work(64 * problem.rows * splits), Grid(target.num_sms), target.num_sms)
    return reducing + walks * walking + problem.passes * combining


def _splits(target: Target, problem: Problem, tile: RowTile) -> int:
    """How many programs share a row. More of them take fewer steps each, but then each pass is two launches."""
    if target.interpreted or not (problem.passes or problem.broadcasts):  # Simplifying may leave it no walk to share.
        return 1
    choices = (1 << power for power in range(MAX_SPLITS.bit_length()))
    return min(choices, key=functools.partial(_time, target, problem, tile))


@functools.lru_cache(4096)
def _walking_tiles(target: Target, problem: Problem) -> list[RowTile]:
    """The best first."""
    tiles = [walking_tile(target, problem.rows, problem.cols, problem.strided)]
    if problem.strided and not target.interpreted:
        heights = (block_for(problem.rows, most) for most in (64, 32, 16))
        tiles += [RowTile(height, block_for(problem.cols, 1024 // height, 16), 1) for height in heights]
        tiles.sort(key=lambda tile: _time(target, problem, tile, _splits(target, problem, tile)))
    return _with_variants(tiles)


def _with_variants(tiles: list[RowTile]) -> list[RowTile]:
    """The tiles, and others near the first for tuning to try."""
    rows, cols, _ = tiles[0]
    heights = rows, max(1, rows // 2), 2 * rows
    return tiles + [
        RowTile(height, cols, block_for(height * cols // each, 16)) for height in heights for each in (256, 512, 1024)
    ]


def walking_tile(target: Target, rows: Extent, cols: Extent, strided: bool) -> RowTile:
    longest = 2**16 if target.interpreted else 128 if strided else 4096
    return row_tile(target, rows, block_for(cols, longest, least=16), strided)


def row_tile(target: Target, rows: Extent, tile_cols: int, strided: bool) -> RowTile:
    if target.interpreted:
        return RowTile(block_for(rows, max(1, INTERPRETED_TILE // tile_cols)), tile_cols, 1)
    if strided:
        # Neighbours in memory are in different rows, so a tile needs many rows for its loads to be wide.
        tile_rows = block_for(rows, max(32, 1024 // tile_cols))
    elif tile_cols <= WARP_TILE:
        # One warp reduces with shuffles alone.
        return RowTile(block_for(capacity(rows) // (2 * target.num_sms), WARP_TILE // tile_cols), tile_cols, 1)
    else:
        tile_rows = 1
    return RowTile(tile_rows, tile_cols, block_for(tile_rows * tile_cols // 512, 16))
