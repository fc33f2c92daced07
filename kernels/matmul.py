"""Batched matrix products, with hooks for the operands and the result.

An operand that is a plain matrix at a fixed address may come through TMA, as `*_blocks`, in place of its hook.
"""

import torch
import triton
import triton.language as tl

from .dense import UNCHANGED, Operand, loader, storer
from .dots import DOTS
from .launch import Blocks, Extent, Hook, Stage, capacity
from .matmul_tiles import MOST_SPLIT_TILES, Problem, candidates, tiles_of
from .matvec import fits_matvec, matvec
from .prefetch import prefetch, worth_prefetching
from .table import fetch_all, wait_for_inputs


@triton.jit
def place_tile(tile, tiles_m, tiles_n):
    """The row and column of a tile. Tiles run down bands of 8 rows, so that those in flight share operands in L2."""
    band = tile // (8 * tiles_n)
    # A pipelined loop asks for tiles past the last, and must not divide by zero for them.
    height = tl.maximum(tl.minimum(tiles_m - band * 8, 8), 1)
    inside = tile % (8 * tiles_n)
    return band * 8 + inside % height, inside // height


@triton.jit
def _joined(acc, partials_ptr, counter_ptr, split, SPLITS: tl.constexpr):
    """Hand in one split's sum. The last to do so gets the total, which is added up in a fixed order."""
    lanes = tl.arange(0, acc.shape[0])[:, None] * acc.shape[1] + tl.arange(0, acc.shape[1])[None, :]
    tl.store(partials_ptr + split * acc.numel + lanes, acc)
    tl.debug_barrier()
    is_last = tl.atomic_add(counter_ptr, 1, sem="acq_rel") == SPLITS - 1
    if is_last:
        tl.store(counter_ptr, 0)
        acc = tl.load(partials_ptr + lanes, cache_modifier=".cg")
        for other in tl.static_range(1, SPLITS):
            acc += tl.load(partials_ptr + other * acc.numel + lanes, cache_modifier=".cg")
    return acc, is_last


@triton.jit
def matmul_kernel(
    extents, a_args, b_args, epilogue_args, store_args, a_blocks, b_blocks, out_blocks, weights, scratch,
    LOAD_A: tl.constexpr, LOAD_B: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, PRECISION: tl.constexpr, ACC: tl.constexpr, SPLITS: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A program for each tile, or for each of its `SPLITS` stretches of the inner axis."""
    prefetch(weights)
    batches, m, n, k = fetch_all(extents)
    a_args, b_args = fetch_all(a_args), fetch_all(b_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N)
    tile, split = tl.program_id(0).to(INDEX) // SPLITS, tl.program_id(0).to(INDEX) % SPLITS
    batch = tile // (tiles_m * tiles_n)
    tile_m, tile_n = place_tile(tile % (tiles_m * tiles_n), tiles_m, tiles_n)
    top, left = tile_m * BLOCK_M, tile_n * BLOCK_N
    row, col = top + tl.arange(0, BLOCK_M)[:, None], left + tl.arange(0, BLOCK_N)[None, :]
    steps = tl.cdiv(k, BLOCK_K * SPLITS)
    wait_for_inputs()
    if batch >= batches:
        return
    acc = tl.zeros((BLOCK_M, BLOCK_N), ACC)
    for step in range(steps):
        start = (split * steps + step) * BLOCK_K
        inner = start + tl.arange(0, BLOCK_K)
        if a_blocks is None:
            a = LOAD_A(batch, row, inner[None, :], a_args)
        else:
            a = a_blocks.load([top.to(tl.int32), start.to(tl.int32)])
        if b_blocks is None:
            b = LOAD_B(batch, col, inner[:, None], b_args)
        else:
            b = b_blocks.load([left.to(tl.int32), start.to(tl.int32)]).T
        acc = tl.dot(a.to(DOT), b.to(DOT), acc, input_precision=PRECISION, out_dtype=ACC)
    if SPLITS > 1:
        acc, is_last = _joined(acc, scratch[0] + tile * SPLITS * acc.numel, scratch[1] + tile, split, SPLITS)
        if not is_last:
            return
    result = EPILOGUE(acc, batch, row, col, epilogue_args)
    if out_blocks is None:
        STORE(result, batch, row, col, store_args)
    else:
        out_blocks.store([top.to(tl.int32), left.to(tl.int32)], tl.broadcast_to(result, acc.shape).to(out_blocks.dtype))


@triton.jit
def persistent_matmul_kernel(
    extents, epilogue_args, store_args, a_blocks, b_blocks, out_blocks,
    EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A program for each processor, which loads its next tile while it stores the last."""
    _, m, n, k = fetch_all(extents)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M).to(tl.int32), tl.cdiv(n, BLOCK_N).to(tl.int32)
    batch = tl.zeros((), INDEX)
    wait_for_inputs()
    for tile in tl.range(tl.program_id(0), tiles_m * tiles_n, tl.num_programs(0), flatten=True):
        tile_m, tile_n = place_tile(tl.cast(tile, tl.int32), tiles_m, tiles_n)
        top, left = tile_m * BLOCK_M, tile_n * BLOCK_N
        acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for start in range(0, k, BLOCK_K):
            acc = tl.dot(a_blocks.load([top, start]), b_blocks.load([left, start]).T, acc)
        row = top.to(INDEX) + tl.arange(0, BLOCK_M)[:, None]
        col = left.to(INDEX) + tl.arange(0, BLOCK_N)[None, :]
        result = EPILOGUE(acc, batch, row, col, epilogue_args)
        if out_blocks is None:
            STORE(result, batch, row, col, store_args)
        else:
            out_blocks.store([top, left], tl.broadcast_to(result, acc.shape).to(out_blocks.dtype))


def _suits_tma(stage: Stage, matrix: Operand, cols: Extent, dtype: torch.dtype) -> bool:
    """Its rows must be static: TMA knows only capacities, and would add in whatever lies past a true length."""
    if isinstance(matrix, Hook) or not isinstance(cols, int) or not stage.has_fixed_address(matrix):
        return False
    return stage.target.capability >= 90 and matrix.dtype is dtype and cols > 0 and cols % 8 == 0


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
    extents, how = (batch, m, n, k), DOTS[dot]
    hooks = load_a, load_b, _, store = loader(a, m, k), loader(b, n, k), epilogue, storer(out, m, n)
    if fits_matvec(stage.target, extents, load_b):
        matvec(stage, extents, hooks, how)
        return
    matrices = (a, k), (b, k), (out, n)
    suited = [batch == 1 and how.bytes == 2 and _suits_tma(stage, *matrix, how.storage) for matrix in matrices]
    operands = max(how.bytes, load_a.widest), max(how.bytes, load_b.element_bytes), sum(suited[:2])
    ends, is_gathered = (store.widest, epilogue.streams), isinstance(a, Hook) and capacity(k) % 32 > 0
    problem = Problem(capacity(batch), capacity(m), capacity(n), capacity(k), how, *operands, *ends, is_gathered)
    tile = stage.choose(("matmul", *problem[:4], dot, *hooks), candidates(stage.target, problem))
    tiles, options = tiles_of(problem, tile), {"num_warps": tile.warps, "num_stages": tile.stages}
    shapes = (tile.m, tile.k), (tile.n, tile.k), (tile.m, tile.n)
    described = [
        Blocks(*matrix, shape) if tile.tma and is_suited else None
        for matrix, shape, is_suited in zip(matrices, shapes, suited, strict=True)
    ]
    if tile.persistent:
        arguments = extents, epilogue.args, store.args, *described, epilogue.function, store.function, *tile[:3]
        stage.launch(persistent_matmul_kernel, stage.target.processors, *arguments, **options)
        return
    scratch: tuple[object, ...] = ()
    if tile.splits > 1:
        partials = stage.buffer(tiles * tile.splits * tile.m * tile.n, how.accumulator_storage)
        scratch = partials, stage.counters(MOST_SPLIT_TILES)
    stage.launch(
        matmul_kernel,
        tiles * tile.splits,
        *(extents, *(hook.args for hook in hooks), *described),
        *(worth_prefetching(stage.target, tiles * tile.splits, *hooks), scratch),
        *(*(hook.function for hook in hooks), how.dtype, how.precision, how.accumulator, tile.splits, *tile[:3]),
        **options,
    )
