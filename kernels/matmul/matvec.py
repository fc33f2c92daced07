"""One row times a weight. Each program holds its slice of the weight in registers before the row is ready."""

from typing import NamedTuple

import triton
import triton.language as tl

from ..core.dense import UNCHANGED, Operand, load_dense_once, load_residual, loader, residual_of, storer
from ..core.dots import DOTS, as_operand
from ..core.generated import INTERPRETED_TILE
from ..core.launch import Extent, Hook, Recorder, Target, TensorRef, block_for, blocks, capacity
from ..core.prefetch import prefetch, worth_prefetching
from ..core.table import fetch_all, wait_for_inputs
from ..specs import MAX_MATVEC_DEPTH


@triton.jit
def matvec_kernel(
    extents, a_args, b_args, residual_args, epilogue_args, store_args, weights,
    LOAD_A: tl.constexpr, LOAD_B: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, ACC: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr, B_IS_WEIGHT: tl.constexpr,
    SHRINK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    prefetch(weights)
    batches, _, n, _ = fetch_all(extents)
    a_args, b_args, residual_args = fetch_all(a_args), fetch_all(b_args), fetch_all(residual_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    batch = tl.program_id(0).to(INDEX) // tl.cdiv(n, COLS)
    left = tl.program_id(0).to(INDEX) % tl.cdiv(n, COLS) * COLS
    row, inner = tl.zeros((1, 1), INDEX), tl.arange(0, DEPTH)[None, :].to(INDEX)
    if batch >= batches:
        wait_for_inputs()
        return
    if not B_IS_WEIGHT:
        wait_for_inputs()
    b = as_operand(LOAD_B(batch, left + tl.arange(0, COLS)[:, None], inner, b_args), DOT)
    if B_IS_WEIGHT:
        wait_for_inputs()
    residual = load_residual(batch, 0, left, residual_args, 1, COLS)
    # Loaded once for each column, the row lands in the same registers as the weight, and neither has to move.
    a = as_operand(LOAD_A(batch, tl.zeros((COLS, 1), INDEX), inner, a_args), DOT)
    acc = tl.sum(a.to(ACC) * b.to(ACC), 1)[None, :]
    col = left // SHRINK + tl.arange(0, COLS // SHRINK)[None, :]
    STORE(EPILOGUE(acc, *residual, batch, row, col, epilogue_args), batch, row, col, store_args)


class Tile(NamedTuple):
    cols: int
    warps: int


def fits_matvec(target: Target, m: Extent, k: Extent, load_b: Hook) -> bool:
    return not target.interpreted and capacity(m) == 1 and capacity(k) <= MAX_MATVEC_DEPTH and not load_b.streams


def candidates(target: Target, batch: int, n: int, depth: int, is_computed: bool) -> list[Tile]:
    """The best first. A row that `is_computed` is worth sharing among more columns and more threads."""
    if target.interpreted:
        return [Tile(block_for(n, INTERPRETED_TILE // depth), 1)]
    most_cols = block_for(n, 2 * MAX_MATVEC_DEPTH // depth)
    usual = 4 if is_computed else block_for(batch * n // (4 * target.num_sms), max(1, 8192 // depth), least=2)
    shares = (1024, 2048, 512, 4096) if is_computed else (2048, 1024, 512, 4096)
    widths = dict.fromkeys(max(1, min(most_cols, cols)) for cols in (usual, usual // 2, 2 * usual, 4 * usual))
    return [Tile(cols, block_for(cols * depth // each, 16)) for cols in widths for each in shares]


def matvec(
    recorder: Recorder,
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
    pairs: bool = False,
    residual: TensorRef | None = None,
) -> None:
    """`matmul` where `m` is at most 1. `a` is asked for its whole row at once, and `b` should be made of weights."""
    store = storer(out, m, capacity(n) // 2 if pairs else n)
    hooks = load_a, load_b, _, _ = loader(a, m, k), loader(b, n, k), epilogue, store
    how = DOTS["fp8_in_fp16" if dot == "fp8" else dot]
    depth, sizes = block_for(k, MAX_MATVEC_DEPTH), [*map(capacity, (batch, n, k))]
    tiles = candidates(recorder.target, sizes[0], sizes[1], depth, isinstance(a, Hook))
    tile = recorder.choose(("matvec", *sizes, *hooks), [each for each in tiles if each.cols > pairs])
    hooks = load_a, loader(b, n, k, load_dense_once), epilogue, store
    recorder.launch(
        matvec_kernel,
        capacity(batch) * blocks(n, tile.cols),
        *((batch, m, n, k), hooks[0].args, hooks[1].args, residual_of(residual, m, n), epilogue.args, store.args),
        worth_prefetching(recorder.target, load_a, epilogue),
        *(*(hook.function for hook in hooks), how.dtype, how.accumulator, tile.cols, depth, not load_b.streams),
        SHRINK=1 + pairs,
        num_warps=tile.warps,
    )
