"""The running log-sum-exp along rows. No one shift suits every prefix, so partial results are combined in pairs."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..core.dense import Operand, loader, store_dense
from ..core.launch import Extent, Recorder, TensorRef, block_for, blocks, capacity, triton_type
from ..core.numerics import maximum, minimum
from ..core.table import fetch, fetch_all, wait_for_inputs

TILE, WARPS = 512, 8
"""Few elements for each thread, as each has its own copy of a long `log1p`, which is slow to compile."""


@triton.jit
def _log_add_exp(x, y):
    high, low = maximum(x, y), minimum(x, y)
    # Two equal infinities have no difference.
    return high + libdevice.log1p(tl.exp(tl.where(low == high, 0, low - high)))


@triton.jit
def log_scan_kernel(
    extents, out_ptr, x_args,
    LOAD: tl.constexpr, DTYPE: tl.constexpr, ROWS: tl.constexpr, LEVELS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    COLS: tl.constexpr = 1 << LEVELS
    rows, length = fetch_all(extents)
    out_ptr, x_args = fetch(out_ptr), fetch_all(x_args)
    first_row = tl.program_id(0).to(INDEX) * ROWS
    row, lane = first_row + tl.arange(0, ROWS)[:, None], tl.arange(0, COLS)[None, :]
    wait_for_inputs()
    if first_row >= rows:
        return
    carry = tl.full((ROWS, 1), float("-inf"), DTYPE)
    for step in range(tl.cdiv(length, COLS)):
        col = step * COLS + lane.to(INDEX)
        running = tl.broadcast_to(LOAD(0, row, col, x_args).to(DTYPE), (ROWS, COLS))
        # A Hillis-Steele scan, as the interpreter would run `tl.associative_scan` an element at a time.
        for level in range(LEVELS):
            source = tl.broadcast_to(tl.maximum(lane - (1 << level), 0), (ROWS, COLS))
            running = tl.where(lane >= (1 << level), _log_add_exp(running, tl.gather(running, source, 1)), running)
        running = _log_add_exp(running, carry)
        store_dense(running, 0, row, col, (out_ptr, rows, length))
        carry = tl.sum(tl.where(lane == COLS - 1, running, 0), 1, keep_dims=True)


def log_scan(
    recorder: Recorder, *, x: Operand, out: TensorRef, rows: Extent, length: Extent, dtype: torch.dtype
) -> None:
    """`x` and `out` are [rows, length], and the scan is computed in `dtype`."""
    load, area = loader(x, rows, length), 2**16 if recorder.target.interpreted else TILE
    cols = block_for(length, area, least=16)
    tile_rows = block_for(rows, area // cols)
    recorder.launch(
        log_scan_kernel,
        blocks(rows, tile_rows),
        *((rows, length), out, load.args, load.function, triton_type(dtype), tile_rows, cols.bit_length() - 1),
        reach=2 * capacity(length),
        num_warps=WARPS,
    )
