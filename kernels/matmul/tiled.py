"""Batched matrix products, with a prologue for each operand and an epilogue for the result.

An operand that is a plain matrix at a fixed address may come through TMA, as `*_blocks`, in place of its hook.

Triton's tiles are powers of two, which often leave a quarter of the SMs idle in the last wave. So a tile may have a
second, narrower block of `BLOCK_N_EXTRA` columns beside its first.
"""

from collections.abc import Container

import torch
import triton
import triton.language as tl

from ..core.dense import UNCHANGED, Operand, load_dense, load_dense_e4m3, loader, storer
from ..core.dots import DOTS, Dot, as_operand, plus_product
from ..core.hopper import suits_gluon
from ..core.launch import Blocks, Extent, Hook, Recorder, blocks, capacity
from ..core.prefetch import prefetch, worth_prefetching
from ..core.table import fetch_all, wait_for_inputs
from ..core.tma import TMA_ALIGNMENT, suits_tma
from .matvec import fits_matvec, matvec
from .specialized import specialized_matmul
from .specialized_tiles import SpecializedTile, with_specialized_tiles
from .split_k import reduce_split_k, scratch_for
from .tiles import Problem, candidates, place_tile, tiles_of
from .unaligned import suits_unaligned_kernel, unaligned_matmul


@triton.jit
def _operand(place, first, start, tma, args, LOAD: tl.constexpr, LINES: tl.constexpr, BLOCK_K: tl.constexpr):
    """`LINES` of an operand's rows from `first` on, and a block of the inner axis from `start` on."""
    if tma is None:
        line, inner = first + tl.arange(0, LINES)[:, None], start + tl.arange(0, BLOCK_K)[None, :]
        return LOAD(place, line, inner, args)
    else:
        return tma.load([first.to(tl.int32), start.to(tl.int32)])


@triton.jit
def _finish(
    acc, batch, top, left, tma, epilogue_args, store_args,
    EPILOGUE: tl.constexpr, STORE: tl.constexpr, SHRINK: tl.constexpr,
):  # fmt: skip
    """The epilogue makes one column of each `SHRINK`."""
    left //= SHRINK
    row, col = top + tl.arange(0, acc.shape[0])[:, None], left + tl.arange(0, acc.shape[1] // SHRINK)[None, :]
    result = EPILOGUE(acc, batch, row, col, epilogue_args)
    if tma is None:
        STORE(result, batch, row, col, store_args)
    else:
        tma.store([top.to(tl.int32), left.to(tl.int32)], tl.broadcast_to(result, (row + col).shape).to(tma.dtype))


@triton.jit
def matmul_kernel(
    extents, a_args, b_args, epilogue_args, store_args, weights, scratch,
    a_blocks, b_blocks, out_blocks, b_extra_blocks, extra_out,
    LOAD_A: tl.constexpr, LOAD_B: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, PRECISION: tl.constexpr, ACC: tl.constexpr, SPLIT_K: tl.constexpr, UNROLL: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_N_EXTRA: tl.constexpr,
    SHRINK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A program for each tile or, with split-K, for each of its `SPLIT_K` stretches of the inner axis."""
    prefetch(weights)
    batches, m, n, k = fetch_all(extents)
    a_args, b_args = fetch_all(a_args), fetch_all(b_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N + BLOCK_N_EXTRA)
    tile, split = tl.program_id(0).to(INDEX) // SPLIT_K, tl.program_id(0).to(INDEX) % SPLIT_K
    batch = tile // (tiles_m * tiles_n)
    tile_m, tile_n = place_tile(tile % (tiles_m * tiles_n), tiles_m, tiles_n)
    top, left = tile_m * BLOCK_M, tile_n * (BLOCK_N + BLOCK_N_EXTRA)
    steps = tl.cdiv(k, BLOCK_K * SPLIT_K)
    wait_for_inputs()
    if batch >= batches:
        return
    acc = tl.zeros((BLOCK_M, BLOCK_N), ACC)
    extra = tl.zeros((BLOCK_M, BLOCK_N_EXTRA if BLOCK_N_EXTRA else 1), ACC)
    for step in tl.range(steps, loop_unroll_factor=UNROLL):
        start = (split * steps + step) * BLOCK_K
        a = as_operand(_operand(batch, top, start, a_blocks, a_args, LOAD_A, BLOCK_M, BLOCK_K), DOT)
        b = as_operand(_operand(batch, left, start, b_blocks, b_args, LOAD_B, BLOCK_N, BLOCK_K), DOT)
        if BLOCK_N_EXTRA:  # Loads that come ahead of the first product share one barrier.
            b_extra = _operand(batch, left + BLOCK_N, start, b_extra_blocks, b_args, LOAD_B, BLOCK_N_EXTRA, BLOCK_K)
            extra = plus_product(extra, a, as_operand(b_extra, DOT), PRECISION)
        acc = plus_product(acc, a, b, PRECISION)
    if SPLIT_K > 1:
        acc, is_last = reduce_split_k(acc, scratch, tile, split, SPLIT_K)
        if not is_last:
            return
    _finish(acc, batch, top, left, out_blocks, epilogue_args, store_args, EPILOGUE, STORE, SHRINK)
    if BLOCK_N_EXTRA:
        _finish(extra, batch, top, left + BLOCK_N, extra_out, epilogue_args, store_args, EPILOGUE, STORE, SHRINK)


@triton.jit
def persistent_matmul_kernel(
    extents, epilogue_args, store_args, a_blocks, b_blocks, out_blocks, b_extra_blocks, extra_out,
    EPILOGUE: tl.constexpr, STORE: tl.constexpr, ACC: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_N_EXTRA: tl.constexpr,
    SHRINK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A program for each SM, which loads its next tile while it stores the last."""
    _, m, n, k = fetch_all(extents)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M).to(tl.int32), tl.cdiv(n, BLOCK_N + BLOCK_N_EXTRA).to(tl.int32)
    batch = tl.zeros((), INDEX)
    wait_for_inputs()
    for tile in tl.range(tl.program_id(0), tiles_m * tiles_n, tl.num_programs(0), flatten=True):
        tile_m, tile_n = place_tile(tl.cast(tile, tl.int32), tiles_m, tiles_n)
        top, left = tile_m * BLOCK_M, tile_n * (BLOCK_N + BLOCK_N_EXTRA)
        acc = tl.zeros((BLOCK_M, BLOCK_N), ACC)
        extra = tl.zeros((BLOCK_M, BLOCK_N_EXTRA if BLOCK_N_EXTRA else 1), ACC)
        for start in range(0, k, BLOCK_K):
            a, b = a_blocks.load([top, start]), b_blocks.load([left, start])
            if BLOCK_N_EXTRA:
                extra = plus_product(extra, a, b_extra_blocks.load([left + BLOCK_N, start]))
            acc = plus_product(acc, a, b)
        row, col = top.to(INDEX), left.to(INDEX)
        _finish(acc, batch, row, col, out_blocks, epilogue_args, store_args, EPILOGUE, STORE, SHRINK)
        if BLOCK_N_EXTRA:
            _finish(extra, batch, row, col + BLOCK_N, extra_out, epilogue_args, store_args, EPILOGUE, STORE, SHRINK)


def _tma_types(how: Dot) -> tuple[Container[torch.dtype], ...]:
    """Those in which it is worth moving `a`, `b` and `out`."""
    if how.bytes == 1:
        codes = torch.int8, torch.uint8
        return codes, codes, (*codes, torch.float16, torch.bfloat16)
    return ([how.storage] * (how.bytes == 2),) * 3


def matmul(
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
) -> None:
    """`out[batch, m, n] = epilogue(a[batch, m, k] @ b[batch, n, k].T)`.

    With `pairs`, the epilogue makes one column of two, as a gated unit does, and `out` has `n / 2`.
    """
    if fits_matvec(recorder.target, m, k, loader(b, n, k)):
        matvec(recorder, a=a, b=b, out=out, batch=batch, m=m, n=n, k=k, dot=dot, epilogue=epilogue, pairs=pairs)
        return
    dot = "fp8_in_fp16" if dot == "fp8" and recorder.target.capability < 89 else dot
    extents, how, out_cols = (batch, m, n, k), DOTS[dot], capacity(n) // 2 if pairs else n
    load = load_dense_e4m3 if dot == "fp8" else load_dense
    hooks = load_a, load_b, _, store = loader(a, m, k, load), loader(b, n, k, load), epilogue, storer(out, m, out_cols)
    matrices = (a, k), (b, k), (out, out_cols)
    suited = [
        batch == 1 and suits_tma(recorder, *matrix, dtypes)
        for matrix, dtypes in zip(matrices, _tma_types(how), strict=True)
    ]
    has_plain_operands = how.bytes == 2 and all(suited[:2]) and not (epilogue.streams or pairs)
    if has_plain_operands and not isinstance(out, Hook) and suits_unaligned_kernel(recorder.target, m, n, k):
        unaligned_matmul(recorder, a, b, out, (m, n, k), epilogue)
        return
    problem = Problem(
        *(capacity(batch), capacity(m), capacity(n), capacity(k)),
        dot=how,
        a_bytes=max(how.bytes, load_a.widest),
        b_bytes=max(how.bytes, load_b.element_bytes),
        tma_operands=sum(suited[:2]),
        out_bytes=max(1, store.widest >> pairs),
        streams=epilogue.streams,
        is_hooked=isinstance(a, Hook),
        is_gathered=isinstance(a, Hook) and isinstance(k, int) and k % 32 > 0,
    )
    may_specialize = all(suited) and suits_gluon(recorder.target, epilogue)
    offered = with_specialized_tiles if may_specialize else candidates
    tile = recorder.choose(("matmul", *problem[:4], dot, *hooks), offered(recorder.target, problem))
    if isinstance(tile, SpecializedTile):
        specialized_matmul(recorder, problem, tile, extents, (a, b, out), epilogue, 1 + pairs)
        return
    options = {"num_warps": tile.warps, "num_stages": recorder.target.num_stages(tile.stages)}
    tiles, body = tiles_of(problem, tile), tile.n - tile.extra
    sides = tile.m, body, tile.k, tile.extra, 1 + pairs
    shapes = (0, tile.m, tile.k), (1, body, tile.k), (2, tile.m, body >> pairs)
    extra_shapes = (1, tile.extra, tile.k), (2, tile.m, tile.extra >> pairs)
    widths = how.bytes, how.bytes, store.widest
    described = [
        Blocks(*matrices[which], (rows, cols), how.storage if which < 2 else None)
        if tile.tma and suited[which] and rows and cols * widths[which] >= TMA_ALIGNMENT
        else None
        for which, rows, cols in (*shapes, *extra_shapes)
    ]
    if tile.persistent:
        constants = epilogue.function, store.function, how.accumulator, *sides
        arguments = extents, epilogue.args, store.args, *described, *constants
        recorder.launch(persistent_matmul_kernel, recorder.target.resident, *arguments, **options)
        return
    scratch = scratch_for(recorder, tiles, tile.m * tile.n, tile.split_k, how)
    # Prefetching pays only if all the programs fit on the chip, and so start while the kernel before still runs.
    weights = worth_prefetching(recorder.target, *hooks) if tiles * tile.split_k <= 2 * recorder.target.num_sms else ()
    recorder.launch(
        matmul_kernel,
        tiles * tile.split_k,
        *(extents, *(hook.args for hook in hooks), weights, scratch, *described),
        *(*(hook.function for hook in hooks), how.dtype, how.precision, how.accumulator),
        *(tile.split_k, blocks(k, tile.k) if tile.unrolled else None, *sides),
        **options,
    )
