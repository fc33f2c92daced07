"""Products by a quantized weight, which is decoded in registers on its way to the tensor cores.

The tensor cores take only their left operand from registers, so the kernel computes the transpose, `weight @ a.T`.
A few rows then fill their narrow side, and many rows share the cost of decoding.
"""

import functools
from itertools import product
from typing import NamedTuple

import triton
import triton.language as tl
from triton.language.target_info import cuda_capability_geq

from ..core.arrival import MAX_SHARED_RESULTS
from ..core.dense import UNCHANGED, Operand, loader, storer
from ..core.dots import DOTS, Dot
from ..core.launch import Blocks, Extent, Hook, Recorder, Target, TensorRef, block_for, blocks, capacity
from ..core.table import fetch_all, wait_for_inputs
from ..core.tma import suits_tma
from ..specs import RUN
from .quantized_matvec import quantized_matvec
from .split_k import reduce_split_k, scratch_for
from .stripes import Quantized, first_line, load_per_block, of_run, unstacked

_RUN = tl.constexpr(RUN)


@triton.constexpr_function
def _to_biased_halves(bits, field):
    """PTX that puts two words' codes under the exponent of 1024, where a float16's last place is worth 1."""
    mask = (2**bits - 1) * 0x10001
    return f"{{ .reg .b32 low; shr.b32 low, $1, {bits * field}; lop3.b32 $0, low, {mask}, 0x64006400, 0xEA; }}"


@triton.jit
def _decoded(words, zero, scale, BITS: tl.constexpr, FIELD: tl.constexpr, DOT: tl.constexpr):
    """In float16 the difference is exact and the product is rounded once, so both ways give the same bits."""
    if cuda_capability_geq(8, 0) and tl.float16 == DOT and scale.dtype == DOT and zero.dtype.is_int():
        PTX: tl.constexpr = _to_biased_halves(BITS, FIELD)
        biased = tl.inline_asm_elementwise(PTX, "=r,r", [words], tl.float16, is_pure=True, pack=2)
        return (biased - (zero.to(DOT) + 1024)) * scale
    else:
        code = words.to(tl.int32) >> BITS * FIELD & (1 << BITS) - 1
        return ((code.to(tl.float32) - zero.to(tl.float32)) * scale.to(tl.float32)).to(DOT)


@triton.jit
def _columns(tile):
    return [column[:, None] for column in unstacked(tile)]


@triton.jit
def _side_by_side(tiles):
    if len(tiles) == 1:
        return tiles[0]
    else:
        left, right = _side_by_side(tiles[: len(tiles) // 2]), _side_by_side(tiles[len(tiles) // 2 :])
        return tl.join(left, right).permute(0, 2, 1).reshape(left.shape[0], 2 * left.shape[1])


@triton.jit
def quantized_matmul_kernel(
    extents, weights, scratch, a_blocks, a_args, matrix_args, epilogue_args, store_args,
    LOAD_A: tl.constexpr, LOAD_MATRIX: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, PRECISION: tl.constexpr, STRIPES: tl.constexpr, BITS: tl.constexpr, BLOCK: tl.constexpr,
    ROWS: tl.constexpr, COLS: tl.constexpr, RUNS: tl.constexpr, SPLIT_K: tl.constexpr, SHRINK: tl.constexpr,
    INDEX: tl.constexpr,
):  # fmt: skip
    """Each step takes one stripe of the tile's columns, and each product `RUNS` of its runs.

    Tiles of the same columns run together, to share the stripe in L2.
    """
    batches, m, n = fetch_all(extents)
    codes_ptr, scales_ptr = weights[0], weights[1]
    a_args, matrix_args = fetch_all(a_args), fetch_all(matrix_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    tiles_m, tiles_n = tl.cdiv(m, ROWS), tl.cdiv(n, COLS)
    tile, split = tl.program_id(0).to(INDEX) // SPLIT_K, tl.program_id(0).to(INDEX) % SPLIT_K
    batch, left, top = tile // (tiles_m * tiles_n), tile // tiles_m % tiles_n * COLS, tile % tiles_m * ROWS
    wait_for_inputs()
    if batch >= batches:
        return
    line = first_line(batch, n, matrix_args, LOAD_MATRIX) + tl.minimum(left + tl.arange(0, COLS), n - 1)[:, None]
    row, lane = top + tl.arange(0, ROWS), tl.arange(0, _RUN)
    acc = tl.zeros((COLS, ROWS), tl.float32)
    STEPS: tl.constexpr = (STRIPES + SPLIT_K - 1) // SPLIT_K
    for stripe in range(split * STEPS, tl.minimum(split * STEPS + STEPS, STRIPES)):
        words = tl.load(codes_ptr + (line * STRIPES + stripe) * _RUN + lane[None, :])
        scales = _columns(load_per_block(scales_ptr, line, stripe, STRIPES, BITS, BLOCK))
        if len(weights) == 3:
            zeros = _columns(load_per_block(weights[2], line, stripe, STRIPES, BITS, BLOCK))
        for FIRST in tl.static_range(0, 16 // BITS, RUNS):
            start, runs = (stripe * (16 // BITS) + FIRST) * _RUN, ()
            if a_blocks is None:
                inner = (tl.arange(0, RUNS * _RUN) + start).to(INDEX)
                a = LOAD_A(batch, row[None, :], inner[:, None], a_args).to(DOT)
            else:
                a = a_blocks.load([top.to(tl.int32), tl.cast(start, tl.int32)]).T
            for FIELD in tl.static_range(FIRST, FIRST + RUNS):
                zero = tl.full((), 1 << BITS - 1, tl.int32)
                if len(weights) == 3:
                    zero = of_run(zeros, lane[None, :], FIELD, BLOCK)
                scale = of_run(scales, lane[None, :], FIELD, BLOCK)
                runs += (_decoded(words, zero, scale, BITS, FIELD, DOT),)  # type: ignore[assignment]
            acc = tl.dot(_side_by_side(runs), a, acc, input_precision=PRECISION)
    if SPLIT_K > 1:
        acc, is_last = reduce_split_k(acc, scratch, tile, split, SPLIT_K)
        if not is_last:
            return
    col = left // SHRINK + tl.arange(0, COLS // SHRINK)[None, :]
    STORE(EPILOGUE(acc.T, batch, row[:, None], col, epilogue_args), batch, row[:, None], col, store_args)


class Problem(NamedTuple):
    batch: int
    m: int
    n: int
    stripes: int
    bits: int
    dot: Dot


class Tile(NamedTuple):
    rows: int
    cols: int
    warps: int = 4
    stages: int = 1
    split_k: int = 1


def _tiles(problem: Problem, tile: Tile) -> int:
    return problem.batch * blocks(problem.m, tile.rows) * blocks(problem.n, tile.cols)


def _time(target: Target, problem: Problem, tile: Tile) -> float:
    """In microseconds, fitted to 4 bits on Hopper."""
    turns, area = blocks(_tiles(problem, tile) * tile.split_k, target.num_sms), tile.rows * tile.cols
    if tile.rows >= 64:
        turns += turns % (8 // tile.warps)  # Four warps alone leave the tensor cores idle while they decode.
    step = turns * (0.05 * tile.warps + 4e-5 * area * problem.dot.cost) * 4 / problem.bits + 0.13
    return blocks(problem.stripes, tile.split_k) * step + (tile.split_k > 1) * (1.9 + 1.7e-4 * area * tile.split_k)


@functools.lru_cache(4096)
def candidates(target: Target, problem: Problem) -> list[Tile]:
    """The best first."""
    if target.interpreted:
        rows = block_for(problem.m, 512)
        return [Tile(rows, block_for(problem.n, 2**20 // max(rows, RUN), 2))]
    tiles = []
    shapes = (16, 64, 4), (64, 64, 4), (128, 64, 4), (128, 128, 8), (256, 128, 8)
    for (rows, cols, warps), split_k in product(shapes, (1, 2, 4, 8)):
        if cols > 64 and problem.m <= rows // 2:
            continue
        rows, cols = block_for(problem.m, rows, 8), block_for(problem.n, cols, 16)
        stage_bytes = RUN * (2 * cols + rows * 16 // problem.bits * problem.dot.bytes)
        # Operands of 32 bits are converted, which takes room for two more.
        stages = min(4 if rows <= 64 else 3, target.shared_bytes // stage_bytes - problem.dot.bytes // 4 * 2)
        tile = Tile(rows, cols, warps if cols > 64 else 4, stages, split_k)
        may_split = split_k <= problem.stripes // 2 and _tiles(problem, tile) <= MAX_SHARED_RESULTS
        if stages >= 2 and (split_k == 1 or may_split):
            tiles.append(tile)
    return sorted(dict.fromkeys(tiles), key=functools.partial(_time, target, problem))


def _runs_at_once(target: Target, problem: Problem, tile: Tile) -> int:
    """On Hopper, Triton waits for the end of each product in a step. A long one overlaps its own decoding."""
    return min(4, 16 // problem.bits) if target.capability == 90 and problem.dot.bytes == 2 and tile.rows >= 64 else 1


def quantized_matmul(
    recorder: Recorder,
    *,
    a: Operand,
    codes: TensorRef,
    scales: TensorRef,
    out: Operand,
    batch: Extent,
    m: Extent,
    n: int,
    k: int,
    bits: int,
    block: int,
    dot: str,
    zeros: TensorRef | None = None,
    matrix: Operand | None = None,
    epilogue: Hook = UNCHANGED,
    pairs: bool = False,
) -> None:
    """As `matmul`, for a `b` of `(codes - zeros) * scales`. Those are weights, as `stripes.py` describes them.

    With `matrix`, of shape [batch, 1, 1], they hold several, such as a mixture's experts, and it says which to take.
    """
    tensors = (codes, scales) if zeros is None else (codes, scales, zeros)
    weight, how = Quantized(tensors, bits, block, blocks(k * bits, 16 * RUN)), DOTS[dot]
    chooser = Hook(None) if matrix is None else loader(matrix, 1, 1)
    hooks = loader(a, m, k), chooser, epilogue, storer(out, m, n // 2 if pairs else n)
    if capacity(m) == 1 and not recorder.target.interpreted:
        quantized_matvec(recorder, weight, hooks, batch, n, how, pairs)
        return
    problem = Problem(capacity(batch), capacity(m), n, weight.stripes, bits, how)
    tile = recorder.choose(("quantized_matmul", *problem[:5], block, dot, *hooks), candidates(recorder.target, problem))
    tiles, runs = _tiles(problem, tile), _runs_at_once(recorder.target, problem, tile)
    by_tma = runs > 1 and batch == 1 and suits_tma(recorder, a, k, [how.storage])
    recorder.launch(
        quantized_matmul_kernel,
        tiles * tile.split_k,
        *((batch, m, n), weight.tensors, scratch_for(recorder, tiles, tile.rows * tile.cols, tile.split_k, how)),
        Blocks(a, k, (tile.rows, runs * RUN)) if by_tma else None,
        *(*(hook.args for hook in hooks), *(hook.function for hook in hooks), how.dtype, how.precision),
        *(weight.stripes, bits, block, tile.rows, tile.cols, runs, tile.split_k, 1 + pairs),
        num_warps=tile.warps,
        num_stages=tile.stages,
        # Ten such small programs fit on an SM. Started early, they crowd the idle SMs and take up to thrice as long.
        launch_pdl=tile.rows > 16,
    )
