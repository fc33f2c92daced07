"""Launchers for the schedules of generated pointwise kernels, with their tile rules."""

from typing import Any, NamedTuple

from .launch import Extent, Recorder, block_for, blocks, capacity

INTERPRETED_TILE = 2**18
SLIDING_TILE = 2**12
"""About how many results four warps have registers for, inside the loop over a window."""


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


def sliding(recorder: Recorder, kernel: Any, extents: tuple[Extent, Extent], *args: Any, strip: int = 1) -> None:
    """For windows, with channels as columns. Each row is a `strip` of places, which share their loads."""
    rows, cols = extents
    if recorder.target.interpreted:
        transposing(recorder, kernel, extents, *args)
        return
    # The widest tile that the channels fill, unless that would make its loads narrow.
    tile_cols = block_for(cols, min(64, max(32, capacity(cols) & -capacity(cols))))
    largest = SLIDING_TILE // block_for(strip, SLIDING_TILE)
    usual = block_for(capacity(rows) * capacity(cols) // (4 * recorder.target.num_sms), largest, least=128)
    # With no more threads than columns, Triton would pass each tap's weights through shared memory.
    tiles = [RowTile(block_for(rows, area // tile_cols), tile_cols, 4) for area in (usual, usual // 2, 2 * usual)]
    tile = recorder.choose((kernel.__name__, *map(capacity, extents)), tiles)
    programs = blocks(rows, tile.rows) * blocks(cols, tile.cols)
    recorder.launch(kernel, programs, *args, ROWS=tile.rows, COLS=tile.cols, num_warps=tile.warps)
