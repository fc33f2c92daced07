"""Batched matrix products, with hooks for the operands and the result."""

from typing import NamedTuple

import triton
import triton.language as tl

from .dense import UNCHANGED, Operand, loader, storer
from .dots import DOTS, Dot
from .launch import Extent, Hook, Stage, Target, block_for, blocks, capacity
from .table import fetch_all, wait_for_inputs


@triton.jit
def place_tile(tile, tiles_m, tiles_n):
    """The row and column of a tile. Tiles run down bands of 8 rows, so that those in flight share operands in L2."""
    band = tile // (8 * tiles_n)
    height = tl.minimum(tiles_m - band * 8, 8)
    inside = tile % (8 * tiles_n)
    return band * 8 + inside % height, inside // height


@triton.jit
def matmul_kernel(
    extents, a_args, b_args, epilogue_args, store_args,
    LOAD_A: tl.constexpr, LOAD_B: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, PRECISION: tl.constexpr, ACC: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    batches, m, n, k = fetch_all(extents)
    a_args, b_args = fetch_all(a_args), fetch_all(b_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N)
    program = tl.program_id(0).to(INDEX)
    batch = program // (tiles_m * tiles_n)
    tile_m, tile_n = place_tile(program % (tiles_m * tiles_n), tiles_m, tiles_n)
    row = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    col = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    wait_for_inputs()
    if batch >= batches:
        return
    acc = tl.zeros((BLOCK_M, BLOCK_N), ACC)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K).to(INDEX)
        a = LOAD_A(batch, row, inner[None, :], a_args)
        b = LOAD_B(batch, col, inner[:, None], b_args)
        acc = tl.dot(a.to(DOT), b.to(DOT), acc, input_precision=PRECISION, out_dtype=ACC)
    STORE(EPILOGUE(acc, batch, row, col, epilogue_args), batch, row, col, store_args)


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int = 4
    stages: int = 1


# From the most efficient to the one that makes the most programs.
_TILES_16_BIT = (
    Tile(128, 128, 64, 8, 3),
    Tile(64, 128, 64, 4, 4),
    Tile(64, 64, 64, 4, 6),
    Tile(64, 32, 128, 4, 4),
    Tile(64, 16, 128, 4, 4),
)
_TILES_32_BIT = (Tile(128, 64, 32, 4, 3), Tile(64, 64, 32, 4, 4), Tile(64, 32, 64, 4, 3), Tile(64, 16, 64, 4, 3))


def choose_tile(target: Target, extents: list[int], dot: Dot, operand_bytes: int) -> Tile:
    """The largest tile that still gives half of the processors a program."""
    batch, m, n, k = extents
    if target.interpreted:
        return Tile(block_for(m, 512), block_for(n, 2048), block_for(k, 512))
    for tile in _TILES_16_BIT if dot.bytes <= 2 else _TILES_32_BIT:
        depth = block_for(k, tile.k, dot.least_depth)
        tile = Tile(block_for(m, tile.m, 16), block_for(n, tile.n, 16), depth, *tile[3:])
        if 2 * batch * blocks(m, tile.m) * blocks(n, tile.n) >= target.processors:
            break
    stage_bytes = (tile.m + tile.n) * tile.k * operand_bytes
    return tile._replace(stages=max(1, min(tile.stages, target.shared_bytes // stage_bytes - 1)))


def matmul(
    stage: Stage,
    *,
    a: Operand,
    b: Operand,
    out: Operand,
    batch: Extent,
    m: Extent,
    n: Extent,
    k: Extent,
    dot: str,
    epilogue: Hook = UNCHANGED,
) -> None:
    """`out[batch, m, n] = epilogue(a[batch, m, k] @ b[batch, n, k].T)`."""
    load_a, load_b, store = loader(a, m, k), loader(b, n, k), storer(out, m, n)
    extents, how = (batch, m, n, k), DOTS[dot]
    operand_bytes = max(how.bytes, load_a.widest, load_b.element_bytes)
    tile = choose_tile(stage.target, [*map(capacity, extents)], how, operand_bytes)
    stage.launch(
        matmul_kernel,
        capacity(batch) * blocks(m, tile.m) * blocks(n, tile.n),
        *(extents, load_a.args, load_b.args, epilogue.args, store.args),
        *(load_a.function, load_b.function, epilogue.function, store.function, how.dtype, how.precision),
        *(how.accumulator, tile.m, tile.n, tile.k),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
