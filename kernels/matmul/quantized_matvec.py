"""One row times a quantized weight, at the speed of memory.

A thread takes a quarter of a stripe from each of a few columns. A code costs it a mask and a multiply-add, and the zero
point and the scale are applied once to each eight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from ..core.dots import Dot
from ..core.launch import Extent, Hook, Recorder, block_for, blocks, capacity
from ..core.table import fetch_all, wait_for_inputs
from ..specs import RUN
from .stripes import Quantized, first_line, load_per_block, of_run, unstacked

_RUN = tl.constexpr(RUN)
PARTS = 4
"""How many threads share a stripe. Each loads 16 bytes of it."""
_PARTS = tl.constexpr(PARTS)


@triton.jit
def _load(weights, line, part, STRIPES: tl.constexpr, BITS: tl.constexpr, BLOCK: tl.constexpr):
    """The words, scales and zero points of these parts. One past the end repeats the last, and meets only zeros.

    Lines and parts share an axis while they load. Given two, Triton's versions differ in which gets the threads.
    """
    line, part = tl.broadcast(line, tl.minimum(part, STRIPES * _PARTS - 1))
    SHAPE: tl.constexpr = line.shape
    line, part = line.reshape(line.numel, 1), part.reshape(part.numel, 1)
    words_ptr = weights[0].to(tl.pointer_type(tl.int32)) + (line * STRIPES * _PARTS + part) * 4 + tl.arange(0, 4)
    words = tl.load(words_ptr, eviction_policy="evict_first")  # As in `load_dense_once`.
    scales = load_per_block(weights[1], line, part // _PARTS, STRIPES, BITS, BLOCK)
    if len(weights) == 2:
        zeros = tl.full(scales.shape, 1 << BITS - 1, tl.float32)
    else:
        zeros = load_per_block(weights[2], line, part // _PARTS, STRIPES, BITS, BLOCK)
    return [tile.reshape(SHAPE[0], SHAPE[1], tile.shape[1]) for tile in (words, scales, zeros)]


@triton.jit
def quantized_matvec_kernel(
    extents, weights, a_args, matrix_args, epilogue_args, store_args,
    LOAD_A: tl.constexpr, LOAD_MATRIX: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr, DOT: tl.constexpr,
    STRIPES: tl.constexpr, BITS: tl.constexpr, BLOCK: tl.constexpr, COLS: tl.constexpr, THREADS: tl.constexpr,
    SHRINK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Read as a float32, a masked code is a subnormal, which saves converting it.

    The row is scaled up to keep the products from underflowing, and only float16's range leaves room for that.
    """
    AS_SUBNORMAL: tl.constexpr = tl.float16 == DOT
    GAIN: tl.constexpr = 100 if AS_SUBNORMAL else 0
    UNIT: tl.constexpr = 2.0 ** (GAIN - 149) if AS_SUBNORMAL else 1.0
    batches, n = fetch_all(extents)
    a_args, matrix_args = fetch_all(a_args), fetch_all(matrix_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    batch = tl.program_id(0).to(INDEX) // tl.cdiv(n, COLS)
    left = tl.program_id(0).to(INDEX) % tl.cdiv(n, COLS) * COLS
    if batch >= batches:
        wait_for_inputs()
        return
    if LOAD_MATRIX is not None:
        wait_for_inputs()
    line = first_line(batch, n, matrix_args, LOAD_MATRIX) + tl.minimum(left + tl.arange(0, COLS), n - 1)[:, None]
    thread, row = tl.arange(0, THREADS).to(INDEX), tl.zeros((1, 1), INDEX)
    following = _load(weights, line, thread[None, :], STRIPES, BITS, BLOCK)
    if LOAD_MATRIX is None:
        wait_for_inputs()
    acc = tl.zeros((COLS, THREADS), tl.float32)
    for start in tl.range(0, STRIPES * _PARTS, THREADS, loop_unroll_factor=2):
        pairs, scales, zeros = [unstacked(tile) for tile in following]
        following = _load(weights, line, thread[None, :] + start + THREADS, STRIPES, BITS, BLOCK)
        stripe, lane = (thread + start) // _PARTS, thread % _PARTS * 8
        for FIELD in tl.static_range(16 // BITS):
            inner = ((stripe * (16 // BITS) + FIELD) * _RUN + lane)[:, None] + tl.arange(0, 8)[None, :]
            a = unstacked(LOAD_A(batch, row, inner, a_args).to(DOT).to(tl.float32)[None, :, :])
            total = a[0] + a[1] + a[2] + a[3] + a[4] + a[5] + a[6] + a[7]
            total *= -UNIT * of_run(zeros, lane, FIELD, BLOCK).to(tl.float32)
            for PLACE in tl.static_range(8):
                code = pairs[PLACE // 2] >> PLACE % 2 * 16 & (1 << BITS) - 1 << BITS * FIELD
                total += code.to(tl.float32, bitcast=AS_SUBNORMAL) * (a[PLACE] * 2.0 ** (GAIN - BITS * FIELD))
            acc += total * of_run(scales, lane, FIELD, BLOCK).to(tl.float32)
    col = left // SHRINK + tl.arange(0, COLS // SHRINK)[None, :]
    STORE(EPILOGUE(tl.sum(acc, 1)[None, :] * (1 / UNIT), batch, row, col, epilogue_args), batch, row, col, store_args)


class Tile(NamedTuple):
    cols: int
    warps: int


def candidates(stripes: int) -> list[Tile]:
    """The best first. A row that takes several steps holds two of them in registers, and so has room for fewer."""
    warps = block_for(stripes * PARTS // 32, 4)
    cols = 8 if stripes * PARTS <= 32 * warps else 4
    return [Tile(each, threads) for threads in (warps, max(1, warps // 2), 2 * warps) for each in (cols, 12 - cols)]


def quantized_matvec(
    recorder: Recorder, weight: Quantized, hooks: Sequence[Hook], batch: Extent, n: int, dot: Dot, pairs: bool
) -> None:
    """`hooks` load the row, choose the matrix, transform the result and store it."""
    tile = recorder.choose(("quantized_matvec", capacity(batch), n, *weight[1:], *hooks), candidates(weight.stripes))
    recorder.launch(
        quantized_matvec_kernel,
        capacity(batch) * blocks(n, tile.cols),
        *((batch, n), weight.tensors, *(hook.args for hook in hooks), *(hook.function for hook in hooks), dot.dtype),
        *(weight.stripes, weight.bits, weight.block, tile.cols, 32 * tile.warps, 1 + pairs),
        num_warps=tile.warps,
    )
