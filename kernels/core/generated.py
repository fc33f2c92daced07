"""Launchers for the schedules of generated kernels, with their tile rules."""

from functools import partial
from typing import Any, NamedTuple

import torch

from ..costs import Grid, Work, kernel_time
from .launch import Extent, Recorder, Target, block_for, blocks, capacity
from .rows import SLABS

INTERPRETED_TILE = 2**18
MAX_PARTIALS = 2**13
"""The partial results of a program's rows are combined in one tile, which may be no larger than this."""


class RowTile(NamedTuple):
    rows: int
    cols: int
    warps: int


def elementwise(recorder: Recorder, kernel: Any, extents: tuple[Extent], *args: Any) -> None:
    (count,) = extents
    if recorder.target.interpreted:
        block = block_for(count, INTERPRETED_TILE)
    else:
        # A small tensor is spread over every SM, to finish in the time of one load.
        block = block_for(capacity(count) // recorder.target.num_sms, 1024, least=128)
    recorder.launch(kernel, blocks(count, block), *args, BLOCK=block, num_warps=4)


def transposing(recorder: Recorder, kernel: Any, extents: tuple[Extent, Extent], *args: Any) -> None:
    """Square tiles, so that both the loads down a column and the stores along a row are wide."""
    rows, cols = extents
    side = 512 if recorder.target.interpreted else 64
    tile_cols = block_for(cols, side * side // block_for(rows, side))
    tile_rows = block_for(rows, side * side // tile_cols)
    programs = blocks(rows, tile_rows) * blocks(cols, tile_cols)
    recorder.launch(kernel, programs, *args, ROWS=tile_rows, COLS=tile_cols, num_warps=4)


def sliding(recorder: Recorder, kernel: Any, extents: tuple[Extent, Extent], *args: Any) -> None:
    """For windows, with places as rows and channels as columns. A thread's rows share each tap's weights."""
    rows, cols = extents
    if recorder.target.interpreted:
        transposing(recorder, kernel, extents, *args)
        return
    # The widest tile that the channels fill, unless that would make its loads narrow.
    tile_cols = block_for(cols, min(64, max(32, capacity(cols) & -capacity(cols))))
    usual = block_for(capacity(rows) * capacity(cols) // (4 * recorder.target.num_sms), 4096, least=256)
    shapes = [(usual, block_for(usual // 256, 4)), (1024, 4), (2048, 4), (4096, 4), (4096, 8), (1024, 1), (2048, 2)]
    tiles = [RowTile(block_for(rows, area // tile_cols), tile_cols, warps) for area, warps in shapes]
    tile = recorder.choose((kernel.__name__, *map(capacity, extents)), tiles)
    programs = blocks(rows, tile.rows) * blocks(cols, tile.cols)
    recorder.launch(kernel, programs, *args, ROWS=tile.rows, COLS=tile.cols, num_warps=tile.warps)


def reduce_rows(
    recorder: Recorder, kernel: Any, extents: tuple[Extent, int], *args: Any, strided: bool = False
) -> None:
    """Each program holds whole rows in registers, and so reads them once."""
    rows, cols = extents
    tile = _chosen(recorder, kernel, extents, row_tile(recorder.target, rows, block_for(cols, cols * 2), strided))
    options = {"ROWS": tile.rows, "COLS": tile.cols, "num_warps": tile.warps}
    recorder.launch(kernel, blocks(rows, tile.rows), *args, reach=capacity(rows) * cols, **options)


def loop_rows(
    recorder: Recorder,
    kernel: Any,
    extents: tuple[Extent, Extent],
    *args: Any,
    passes: tuple[int, ...],
    strided: bool = False,
) -> None:
    """Each program walks along its rows, or along its share of them if they are too few to fill the GPU.

    `passes` has the pass in which each reduction is taken. A last pass stores the results.
    """
    rows, cols = extents
    choose = partial(_chosen, recorder, kernel, extents, walking_tile(recorder.target, rows, cols, strided))
    tile, count = choose(), max(passes, default=-1) + 2
    splits = _splits(recorder.target, tile, extents, count)
    programs, reach = blocks(rows, tile.rows) * splits, capacity(rows) * capacity(cols) + splits * tile.cols
    options = {"ROWS": tile.rows, "COLS": tile.cols, "SPLITS": splits, "num_warps": tile.warps, "reach": reach}
    steps = blocks(cols, splits * tile.cols)
    if splits == 1:
        recorder.launch(kernel, programs, *args, passes, PASS=0, steps=count * steps, **options)
        return
    scratch = [recorder.scratch(SLABS * programs * tile.rows, torch.int64) for _ in passes]
    for number in range(count):
        choose()  # Tuning then counts every pass towards the tile's time.
        partials = tuple((memory, number - own) for memory, own in zip(scratch, passes, strict=True))
        recorder.launch(kernel, programs, *args, partials, PASS=number, steps=steps, **options)


def _chosen(recorder: Recorder, kernel: Any, extents: tuple[Extent, Extent], usual: RowTile) -> RowTile:
    heights = (usual.rows, max(1, usual.rows // 2), 2 * usual.rows)
    others = [
        RowTile(height, usual.cols, block_for(height * usual.cols // each, 16))
        for height in heights
        for each in (256, 512, 1024)
    ]
    return recorder.choose((kernel.__name__, *map(capacity, extents)), [usual, *others])


def _splits(target: Target, tile: RowTile, extents: tuple[Extent, Extent], passes: int) -> int:
    """How many programs share a row. More of them take fewer steps each, but then each pass is a launch."""
    if target.interpreted:
        return 1
    programs, steps = blocks(extents[0], tile.rows), blocks(extents[1], tile.cols)
    moved = 2 * capacity(extents[0]) * capacity(extents[1])

    def time(splits: int) -> float:
        if splits == 1:
            return kernel_time(Work(passes * moved), Grid(programs, tile.warps, passes * steps), target.num_sms)
        waits = blocks(steps, splits) + 1 + splits * tile.rows / MAX_PARTIALS
        return passes * kernel_time(Work(moved), Grid(programs * splits, tile.warps, waits), target.num_sms)

    return min((1 << power for power in range(max(1, MAX_PARTIALS // tile.rows).bit_length())), key=time)


def walking_tile(target: Target, rows: Extent, cols: Extent, strided: bool) -> RowTile:
    longest = 2**16 if target.interpreted else 128 if strided else 4096
    return row_tile(target, rows, block_for(cols, longest, least=16), strided)


def row_tile(target: Target, rows: Extent, tile_cols: int, strided: bool) -> RowTile:
    if target.interpreted:
        return RowTile(block_for(rows, max(1, INTERPRETED_TILE // tile_cols)), tile_cols, 1)
    if strided:
        # Neighbours in memory are in different rows, so a tile needs many rows for its loads to be wide.
        tile_rows = block_for(rows, max(32, 1024 // tile_cols))
    elif tile_cols <= 1024:
        # One warp reduces with shuffles alone.
        return RowTile(block_for(capacity(rows) // (2 * target.num_sms), 1024 // tile_cols), tile_cols, 1)
    else:
        tile_rows = 1
    return RowTile(tile_rows, tile_cols, block_for(tile_rows * tile_cols // 512, 16))
