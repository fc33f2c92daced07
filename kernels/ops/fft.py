"""Discrete Fourier transforms of any length in O(n log n), computed in float64.

A power of two is a few Stockham passes, each of which does a transform of up to 256 points in
registers. Any other length, and one that changes between calls, becomes a convolution with a chirp
(Bluestein's method), which two such transforms of a padded length compute.
"""

import math

import torch
import triton
import triton.language as tl

from ..core.dense import UNCHANGED, Operand, loader, storer
from ..core.launch import Extent, Hook, Recorder, block_for, blocks, capacity, triton_type
from ..core.table import fetch_all, wait_for_inputs

PI = tl.constexpr(math.pi)
MAX_RADIX_BITS = 8
"""Triton 3.8 gathers within a warp, in code that grows with the square of a line. 1,024 points build for minutes."""


@triton.jit
def _times(re, im, other_re, other_im):
    return re * other_re - im * other_im, re * other_im + im * other_re


@triton.jit
def _turned(re, im, steps, half_turn):
    """Rotate clockwise by `steps`, of which `half_turn` make half a turn."""
    angle = steps.to(tl.float64) / half_turn * -PI
    return _times(re, im, tl.cos(angle), tl.sin(angle))


@triton.jit
def _chirped(re, im, place, length):
    """The square is reduced as an integer, which keeps the angle exact."""
    place = place.to(tl.int64)
    return _turned(re, im, place * place % (2 * length), length)


@triton.jit
def _transform_lines(re, im, BITS: tl.constexpr):
    """The transform of each row of a tile that is 2**BITS wide."""
    lane, half = tl.arange(0, 1 << BITS)[None, :], (1 << BITS) // 2
    for level in range(BITS):
        pair = lane >> (level + 1) << level
        near = tl.broadcast_to(pair + (lane & ((1 << level) - 1)), re.shape)
        odd = lane >> level & 1
        re = tl.gather(re, near, 1) + (1 - 2 * odd) * tl.gather(re, near + half, 1)
        im = tl.gather(im, near, 1) + (1 - 2 * odd) * tl.gather(im, near + half, 1)
        re, im = _turned(re, im, pair * odd, half)
    return re, im


@triton.jit
def _load_complex(row, col, args, LOAD: tl.constexpr):
    part = tl.zeros((), row.dtype)
    return LOAD(part, row, col, args).to(tl.float64), LOAD(part + 1, row, col, args).to(tl.float64)


@triton.jit
def fft_kernel(
    extents, x_args, epilogue_args, store_args,
    LOAD: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr, BEFORE: tl.constexpr, UNCHIRP: tl.constexpr,
    PARTS: tl.constexpr, DTYPE: tl.constexpr, SPARE_ROWS: tl.constexpr,
    SIZE: tl.constexpr, DONE: tl.constexpr, BITS: tl.constexpr, LINES: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """One pass, which joins transforms of `DONE` points into ones 2**BITS times as long."""
    rows, length = fetch_all(extents)
    x_args, epilogue_args, store_args = fetch_all(x_args), fetch_all(epilogue_args), fetch_all(store_args)
    stride = SIZE >> BITS
    first_line = tl.program_id(0).to(INDEX) * LINES
    line, lane = first_line + tl.arange(0, LINES)[:, None], tl.arange(0, 1 << BITS)[None, :]
    row, start = line // stride, line % stride
    wait_for_inputs()
    if first_line >= (rows + SPARE_ROWS) * stride:
        return
    col = start + lane * stride
    re, im = _load_complex(row, col, x_args, LOAD)
    if BEFORE == "chirp":
        # The row after the last is the filter: the chirp's conjugate, wrapped round.
        is_filter, distance = row == rows, tl.minimum(col, SIZE - col)
        re = tl.where(is_filter, (distance < length).to(tl.float64), re)
        re, im = _chirped(re, im, tl.where(is_filter, distance, col), length)
        im = tl.where(is_filter, -im, im)
    elif BEFORE == "filter":
        # The transform of a conjugate is the conjugate of the inverse.
        filter_re, filter_im = _load_complex(tl.zeros_like(row) + rows, col, x_args, LOAD)
        re, im = _times(re, im, filter_re / SIZE, filter_im / SIZE)
        im = -im
    phase = start % DONE
    if DONE > 1:
        re, im = _turned(re, im, phase * lane, (DONE << BITS) // 2)
    re, im = _transform_lines(re, im, BITS)
    col = ((start - phase) << BITS) + phase + lane * DONE
    if UNCHIRP:
        re, im = _chirped(re, -im, col, length)
    part = tl.zeros((), INDEX)
    STORE(EPILOGUE(re.to(DTYPE), part, row, col, epilogue_args), part, row, col, store_args)
    if PARTS == 2:
        STORE(EPILOGUE(im.to(DTYPE), part + 1, row, col, epilogue_args), part + 1, row, col, store_args)


def _radix_bits(size: int) -> list[int]:
    """The fewest passes that make up `size`, as even as can be."""
    bits = size.bit_length() - 1
    passes = max(1, -(-bits // MAX_RADIX_BITS))
    return [(bits + place) // passes for place in range(passes)]


def fft(
    recorder: Recorder,
    *,
    x: Operand,
    out: Operand,
    rows: Extent,
    length: Extent,
    bins: Extent,
    parts: int,
    dtype: torch.dtype,
    epilogue: Hook = UNCHANGED,
) -> None:
    """`x` is [2, rows, length], real part first. `out` is its transform's first [parts, rows, bins], as `dtype`."""
    is_direct = isinstance(length, int) and length.bit_count() == 1
    size = capacity(length) if is_direct else block_for(2 * capacity(length) - 1, 4 * capacity(length))
    transforms, radixes = ("",) if is_direct else ("chirp", "filter"), _radix_bits(size)
    source, scratch_rows = loader(x, rows, length), capacity(rows) + 1
    for before in transforms:
        spare_rows, done = int(before == "chirp"), 1
        for bits in radixes:
            is_last = before != "chirp" and done << bits == size
            if is_last:
                after, store, written = epilogue, storer(out, rows, bins), (parts, triton_type(dtype))
            else:
                scratch = recorder.scratch(2 * scratch_rows * size, torch.float64)
                after, store, written = UNCHANGED, storer(scratch, scratch_rows, size), (2, tl.float64)
            lines = (capacity(rows) + spare_rows) * (size >> bits)
            block = block_for(lines, (2**18 if recorder.target.interpreted else 1024) >> bits)
            recorder.launch(
                fft_kernel,
                blocks(lines, block),
                *((rows, length), source.args, after.args, store.args, source.function, after.function, store.function),
                *(
                    before if done == 1 else "",
                    is_last and not is_direct,
                    *written,
                    spare_rows,
                    size,
                    done,
                    bits,
                    block,
                ),
                reach=scratch_rows * size,
                num_warps=8,
            )
            if not is_last:
                source, done = loader(scratch, scratch_rows, size), done << bits
