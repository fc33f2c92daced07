"""A large product whose rows are not aligned, such as the logits over an odd vocabulary, with wide stores all the same.

Every eighth row starts equally far from a 16-byte boundary. So a tile takes every eighth row, and its columns are
shifted to start on one.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ..core.bands import place_tile
from ..core.dense import Operand
from ..core.launch import Blocks, Extent, Hook, Recorder, Target, TensorRef, capacity
from ..core.table import fetch, fetch_all, wait_for_inputs

BLOCK_K = 64
MIN_COLUMNS = 2048
"""A tile at either edge stores an element at a time, so a row must be long enough for those not to matter."""


@triton.jit
def unaligned_matmul_kernel(
    extents, epilogue_args, out_ptr, a_blocks, b_blocks, EPILOGUE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A persistent kernel. `a_blocks` has eight of the operand's rows side by side in each of its own."""
    m, n, k = fetch_all(extents)
    epilogue_args, out_ptr = fetch_all(epilogue_args), fetch(out_ptr)
    tiles_m, inner = 8 * tl.cdiv(m, 8 * BLOCK_M).to(tl.int32), tl.cast(n // BLOCK_N - 1, tl.int32)
    programs = tl.num_programs(0)
    wait_for_inputs()
    # The tiles at the edges need a mask for each column, and so narrow stores. They go to the programs that end first.
    for IS_EDGE in tl.static_range(2):
        tiles_n = tl.cdiv(n + 7, BLOCK_N).to(tl.int32) - inner if IS_EDGE else inner
        first = programs - 1 - tl.program_id(0) if IS_EDGE else tl.program_id(0)
        for tile in tl.range(first, tiles_m * tiles_n, programs, flatten=not IS_EDGE):
            tile_m, tile_n = place_tile(tl.cast(tile, tl.int32), tiles_m, tiles_n)
            left = (tile_n + (tl.minimum(tile_n, 1) * inner if IS_EDGE else 1)) * BLOCK_N
            phase, top = tile_m % 8, tile_m // 8 * BLOCK_M
            shift = (phase * n % 8).to(tl.int32)
            acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
            for start in range(0, k, BLOCK_K):
                a = a_blocks.load([top, (phase * k + start).to(tl.int32)])
                acc = tl.dot(a, b_blocks.load([left - shift, start]).T, acc)
            octet = top.to(INDEX) + tl.arange(0, BLOCK_M)[:, None]
            lane = left.to(INDEX) + tl.arange(0, BLOCK_N)[None, :]
            row, col = octet * 8 + phase, tl.where(lane < shift, n, lane - shift)
            result = EPILOGUE(acc, tl.zeros((), INDEX), row, col, epilogue_args)
            mask = (row < m) & (col < n) if IS_EDGE else row < m
            tl.store(out_ptr + ((octet * n + phase * n // 8) * 8 + lane), result, mask)


class Tile(NamedTuple):
    m: int
    n: int
    warps: int
    stages: int

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.m + self.n) * BLOCK_K * 2


TILES = Tile(128, 256, 8, 3), Tile(128, 128, 8, 4), Tile(128, 128, 4, 4), Tile(128, 256, 8, 4), Tile(128, 128, 8, 5)


def suits_unaligned_kernel(target: Target, m: Extent, n: Extent, k: Extent) -> bool:
    """Rows come in bands of eight tiles, and there must be enough for a band that is partly empty not to matter."""
    if any(tile.shared_bytes > target.shared_bytes for tile in TILES):
        return False
    if not (isinstance(n, int) and isinstance(k, int)) or n % 8 == 0 or n < MIN_COLUMNS or k % BLOCK_K:
        return False
    band = 8 * TILES[0].m
    return capacity(m) % 8 == 0 and 8 * (-m % band if isinstance(m, int) else band) < capacity(m)


def unaligned_matmul(
    recorder: Recorder, a: Operand, b: Operand, out: TensorRef, extents: tuple[Extent, Extent, Extent], epilogue: Hook
) -> None:
    """As `matmul`, for a batch of 1 and operands that TMA can load."""
    m, n, k = map(capacity, extents)
    tile = recorder.choose(("unaligned", m, n, k, out.dtype, epilogue), TILES)
    recorder.launch(
        unaligned_matmul_kernel,
        recorder.target.resident,
        *(extents, epilogue.args, out, Blocks(a, 8 * k, (tile.m, BLOCK_K)), Blocks(b, k, (tile.n, BLOCK_K))),
        *(epilogue.function, tile.m, tile.n, BLOCK_K),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
