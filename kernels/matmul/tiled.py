"""Batched matrix products, with a prologue for each operand and an epilogue for the result.

An operand that is a plain matrix at a fixed address may come through TMA, as `*_blocks`, in place of its hook.

Triton's tiles are powers of two, which often leave a quarter of the SMs idle in the last wave. So a tile may have a
second, narrower block of `BLOCK_N_EXTRA` columns beside its first.
"""

from collections.abc import Sequence

import triton
import triton.language as tl

from ..core.bands import place_tile
from ..core.dense import UNCHANGED, Operand, load_residual, loader, residual_of
from ..core.dots import Dot, as_operand, plus_product
from ..core.launch import Blocks, Extent, Hook, Recorder, TensorRef, blocks
from ..core.prefetch import prefetch, worth_prefetching
from ..core.table import fetch_all, wait_for_inputs
from ..core.tma import TMA_ALIGNMENT
from .matvec import fits_matvec, matvec
from .norms import FoldedNorm, load_moments, load_terms, norm_options, standardized, store_moments
from .product import Product
from .specialized import specialized_matmul, suits_specialized_kernel
from .specialized_tiles import SpecializedTile, with_specialized_tiles
from .split_k import reduce_split_k, scratch_for
from .tiles import Problem, Tile, candidates, tiles_of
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
    acc, residual, batch, top, left, tma, epilogue_args, store_args, moments_args,
    EPILOGUE: tl.constexpr, STORE: tl.constexpr, SHRINK: tl.constexpr,
):  # fmt: skip
    """The epilogue makes one column of each `SHRINK`."""
    left //= SHRINK
    row, col = top + tl.arange(0, acc.shape[0])[:, None], left + tl.arange(0, acc.shape[1] // SHRINK)[None, :]
    result = EPILOGUE(acc, *residual, batch, row, col, epilogue_args)
    if tma is None:
        STORE(result, batch, row, col, store_args)
    else:
        tma.store([top.to(tl.int32), left.to(tl.int32)], tl.broadcast_to(result, (row + col).shape).to(tma.dtype))
    if len(moments_args):
        stored = tl.broadcast_to(result, (row + col).shape).to(store_args[0].dtype.element_ty)
        store_moments(stored, top, left, moments_args)


@triton.jit
def matmul_kernel(
    extents, a_args, b_args, epilogue_args, store_args, residual_args, norm_args, moments_args, weights, scratch,
    a_blocks, b_blocks, out_blocks, b_extra_blocks, extra_out,
    LOAD_A: tl.constexpr, LOAD_B: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, PRECISION: tl.constexpr, ACC: tl.constexpr, SPLIT_K: tl.constexpr, UNROLL: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_N_EXTRA: tl.constexpr,
    SHRINK: tl.constexpr, NORM: tl.constexpr, NORM_GROUPS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A program for each tile or, with split-K, for each of its `SPLIT_K` stretches of the inner axis."""
    prefetch(weights)
    batches, m, n, k = fetch_all(extents)
    a_args, b_args, residual_args = fetch_all(a_args), fetch_all(b_args), fetch_all(residual_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N + BLOCK_N_EXTRA)
    tile, split = tl.program_id(0).to(INDEX) // SPLIT_K, tl.program_id(0).to(INDEX) % SPLIT_K
    batch = tile // (tiles_m * tiles_n)
    tile_m, tile_n = place_tile(tile % (tiles_m * tiles_n), tiles_m, tiles_n)
    top, left = tile_m * BLOCK_M, tile_n * (BLOCK_N + BLOCK_N_EXTRA)
    steps = tl.cdiv(k, BLOCK_K * SPLIT_K)
    terms = load_terms(left, n, norm_args, BLOCK_N) if len(norm_args) else ()
    wait_for_inputs()
    if batch >= batches:
        return
    # These arrive while the loop runs.
    moments = load_moments(top, m, k, norm_args, BLOCK_M, NORM_GROUPS) if len(norm_args) else ()
    residual = load_residual(batch, top, left, residual_args, BLOCK_M, BLOCK_N)
    rest = load_residual(batch, top, left + BLOCK_N, residual_args, BLOCK_M, BLOCK_N_EXTRA) if BLOCK_N_EXTRA else ()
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
    if len(scratch):  # Splits that are left apart need none.
        acc, is_last = reduce_split_k(acc, scratch, tile, split, SPLIT_K)
        if not is_last:
            return
    elif SPLIT_K > 1:
        batch = split  # Each part of the sum is a result.
    if len(norm_args):
        acc = standardized(acc, moments, terms, k, norm_args, NORM)
    _finish(
        acc, residual, batch, top, left, out_blocks, epilogue_args, store_args, moments_args, EPILOGUE, STORE, SHRINK
    )
    if BLOCK_N_EXTRA:
        left += BLOCK_N
        _finish(extra, rest, batch, top, left, extra_out, epilogue_args, store_args, (), EPILOGUE, STORE, SHRINK)


@triton.jit
def persistent_matmul_kernel(
    extents, epilogue_args, store_args, residual_args, a_blocks, b_blocks, out_blocks, b_extra_blocks, extra_out,
    EPILOGUE: tl.constexpr, STORE: tl.constexpr, ACC: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_N_EXTRA: tl.constexpr,
    SHRINK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A program for each SM, which loads its next tile while it stores the last."""
    _, m, n, k = fetch_all(extents)
    epilogue_args, store_args, residual_args = fetch_all(epilogue_args), fetch_all(store_args), fetch_all(residual_args)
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
        residual = load_residual(batch, row, col, residual_args, BLOCK_M, BLOCK_N)
        _finish(acc, residual, batch, row, col, out_blocks, epilogue_args, store_args, (), EPILOGUE, STORE, SHRINK)
        if BLOCK_N_EXTRA:
            col += BLOCK_N
            rest = load_residual(batch, row, col, residual_args, BLOCK_M, BLOCK_N_EXTRA)
            _finish(extra, rest, batch, row, col, extra_out, epilogue_args, store_args, (), EPILOGUE, STORE, SHRINK)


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
    residual: TensorRef | None = None,
    parts: int = 1,
    norm: str = "",
    a_moments: TensorRef | None = None,
    norm_terms: TensorRef | None = None,
    epsilon: float = 0,
    moments: TensorRef | None = None,
) -> None:
    """`out[batch, m, n] = epilogue(a[batch, m, k] @ b[batch, n, k].T)`.

    With `pairs`, the epilogue makes one column of two, as a gated unit does, and `out` has `n / 2`. A `residual`
    has the shape of the result. The kernel loads it ahead of time, and the epilogue takes its tile after the sums.

    With several `parts` and a batch of 1, `out[parts, m, n]` has the sums over as many stretches of the inner axis.

    With a `norm`, "layer" or "rms", the rows of `a` count as normalized. `a_moments` are then the `moments` that
    another product has stored with them. `norms.py` explains both, and the `norm_terms`.
    """
    if fits_matvec(recorder.target, m, k, loader(b, n, k)):
        sizes = {"batch": batch, "m": m, "n": n, "k": k}
        matvec(recorder, a=a, b=b, out=out, **sizes, dot=dot, epilogue=epilogue, pairs=pairs, residual=residual)
        return
    dot = "fp8_in_fp16" if dot == "fp8" and recorder.target.capability < 89 else dot
    folded = None
    if a_moments is not None and norm_terms is not None:
        folded = FoldedNorm(norm, a_moments, norm_terms, epsilon)
    product = Product(a, b, out, residual, (batch, m, n, k), dot, epilogue, 1 + pairs, parts, folded, moments)
    moved = product.moved_by_tma(recorder)
    problem = product.problem(sum(moved[:2]))
    is_bare = parts == 1 and not problem.folds_norm  # Only the kernels of this file do either.
    is_plain = problem.dot.bytes == problem.tma_operands == 2 and not (problem.side_inputs or pairs)
    if is_bare and is_plain and not isinstance(out, Hook) and suits_unaligned_kernel(recorder.target, m, n, k):
        unaligned_matmul(recorder, a, b, out, (m, n, k), epilogue)
        return
    may_specialize = is_bare and suits_specialized_kernel(recorder, product, moved)
    offered = (with_specialized_tiles if may_specialize else candidates)(recorder.target, problem)
    tile = recorder.choose(("matmul", *problem[:4], dot, *product.hooks, *product.kinds), offered)
    if isinstance(tile, SpecializedTile):
        specialized_matmul(recorder, product, problem, tile)
    else:
        _tiled_matmul(recorder, product, problem, tile, _descriptors(product, problem.dot, tile, moved))


def _descriptors(product: Product, how: Dot, tile: Tile, moved: Sequence[bool]) -> list[Blocks | None]:
    """The kernels' `*_blocks`, in order."""
    body, widths = tile.n - tile.extra, (how.bytes, how.bytes, product.hooks[3].widest)
    shapes = (0, tile.m, tile.k), (1, body, tile.k), (2, tile.m, body // product.shrink)
    extra_shapes = (1, tile.extra, tile.k), (2, tile.m, tile.extra // product.shrink)
    return [
        Blocks(*product.matrices[which], (rows, cols), how.storage if which < 2 else None)
        if tile.tma and moved[which] and rows and cols * widths[which] >= TMA_ALIGNMENT
        else None
        for which, rows, cols in (*shapes, *extra_shapes)
    ]


def _tiled_matmul(
    recorder: Recorder, product: Product, problem: Problem, tile: Tile, described: Sequence[Blocks | None]
) -> None:
    (_, m, n, k), hooks, how = product.extents, product.hooks, problem.dot
    args, functions = [hook.args for hook in hooks], [hook.function for hook in hooks]
    options = {"num_warps": tile.warps, "num_stages": recorder.target.num_stages(tile.stages)}
    residual = residual_of(product.residual, m, n)
    sides = tile.m, tile.n - tile.extra, tile.k, tile.extra, product.shrink
    if tile.persistent:
        arguments = product.extents, *args[2:], residual, *described, *functions[2:], how.accumulator, *sides
        recorder.launch(persistent_matmul_kernel, recorder.target.resident, *arguments, **options)
        return
    tiles = tiles_of(problem, tile)
    scratch = () if product.parts > 1 else scratch_for(recorder, tiles, tile.m * tile.n, tile.split_k, how)
    norm_args = product.norm[1:] if product.norm else ()
    moments_args = () if product.moments is None else (product.moments, m, n)
    # Prefetching pays only if all the programs fit on the chip, and so start while the kernel before still runs.
    weights = worth_prefetching(recorder.target, *hooks) if tiles * tile.split_k <= 2 * recorder.target.num_sms else ()
    recorder.launch(
        matmul_kernel,
        tiles * tile.split_k,
        *(product.extents, *args, residual, norm_args, moments_args, weights, scratch, *described),
        *(*functions, how.dtype, how.precision, how.accumulator),
        *(tile.split_k, blocks(k, tile.k) if tile.unrolled else None, *sides),
        **norm_options(product.norm, k),
        **options,
    )
