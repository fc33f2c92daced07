"""One row times a weight. Each program holds its slice of the weight in registers before the row is ready."""

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from .dots import Dot
from .launch import Extent, Hook, Stage, Target, block_for, blocks, capacity
from .prefetch import prefetch, worth_prefetching
from .table import fetch_all, wait_for_inputs

LONGEST_ROW = 2**14


@triton.jit
def matvec_kernel(
    extents, a_args, b_args, epilogue_args, store_args, weights,
    LOAD_A: tl.constexpr, LOAD_B: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, ACC: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    prefetch(weights)
    batches, _, n, _ = fetch_all(extents)
    a_args, b_args = fetch_all(a_args), fetch_all(b_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    batch = tl.program_id(0).to(INDEX) // tl.cdiv(n, COLS)
    col = tl.program_id(0).to(INDEX) % tl.cdiv(n, COLS) * COLS + tl.arange(0, COLS)
    row, inner = tl.zeros((1, 1), INDEX), tl.arange(0, DEPTH)[None, :].to(INDEX)
    if batch >= batches:
        wait_for_inputs()
        return
    b = LOAD_B(batch, col[:, None], inner, b_args).to(DOT)
    wait_for_inputs()
    # Loaded once for each column, the row lands in the same registers as the weight, and neither has to move.
    a = LOAD_A(batch, tl.zeros((COLS, 1), INDEX), inner, a_args).to(DOT)
    acc = tl.sum(a.to(ACC) * b.to(ACC), 1)[None, :]
    STORE(EPILOGUE(acc, batch, row, col[None, :], epilogue_args), batch, row, col[None, :], store_args)


class Tile(NamedTuple):
    cols: int
    warps: int


def fits_matvec(target: Target, extents: Sequence[Extent], load_b: Hook) -> bool:
    _, m, _, k = map(capacity, extents)
    return not target.interpreted and m == 1 and k <= LONGEST_ROW and not load_b.streams


def matvec(stage: Stage, extents: tuple[Extent, ...], hooks: Sequence[Hook], dot: Dot) -> None:
    """`matmul` where `m` is 1, with its four hooks."""
    batch, _, n, k = map(capacity, extents)
    depth = block_for(k, LONGEST_ROW)
    most_cols = block_for(n, 2 * LONGEST_ROW // depth)
    usual = block_for(batch * n // (4 * stage.target.processors), max(1, min(most_cols, 8192 // depth)))
    widths = dict.fromkeys(max(1, min(most_cols, cols)) for cols in (usual, usual // 2, 2 * usual, 4 * usual))
    tiles = [Tile(cols, block_for(cols * depth // each, 16)) for cols in widths for each in (2048, 1024, 512)]
    tile = stage.choose(("matvec", batch, n, k, *hooks), tiles)
    programs = batch * blocks(n, tile.cols)
    stage.launch(
        matvec_kernel,
        programs,
        *(extents, *(hook.args for hook in hooks), worth_prefetching(stage.target, programs, hooks[2])),
        *(*(hook.function for hook in hooks), dot.dtype, dot.accumulator, tile.cols, depth),
        num_warps=tile.warps,
    )
