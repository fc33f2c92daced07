"""Launchers for the four schedules of generated kernels, with their tile rules."""

from typing import Any, NamedTuple

from .launch import Extent, Recorder, Target, block_for, blocks, capacity

INTERPRETED_TILE = 2**18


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


def reduce_rows(
    recorder: Recorder, kernel: Any, extents: tuple[Extent, int], *args: Any, strided: bool = False
) -> None:
    """Each program holds whole rows in registers, and so reads them once."""
    rows, cols = extents
    _launch_rows(recorder, kernel, extents, row_tile(recorder.target, rows, block_for(cols, cols * 2), strided), args)


def loop_rows(
    recorder: Recorder, kernel: Any, extents: tuple[Extent, Extent], *args: Any, strided: bool = False
) -> None:
    """Each program walks along its rows, which may be of any length."""
    _launch_rows(recorder, kernel, extents, walking_tile(recorder.target, *extents, strided), args)


def _launch_rows(recorder: Recorder, kernel: Any, extents: tuple[Extent, Extent], usual: RowTile, args: Any) -> None:
    rows, cols = extents
    heights = (usual.rows, max(1, usual.rows // 2), 2 * usual.rows)
    others = [
        RowTile(height, usual.cols, block_for(height * usual.cols // each, 16))
        for height in heights
        for each in (256, 512, 1024)
    ]
    tile = recorder.choose((kernel.__name__, capacity(rows), capacity(cols)), [usual, *others])
    options = {"ROWS": tile.rows, "COLS": tile.cols, "num_warps": tile.warps}
    recorder.launch(kernel, blocks(rows, tile.rows), *args, reach=capacity(rows) * capacity(cols), **options)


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
