"""Running sums and products along rows.

Rows too few to fill the GPU are cut into stretches. One launch totals each stretch, and a second starts each from the
totals before it.
"""

import torch
import triton
import triton.language as tl

from ..core.dense import UNCHANGED, Operand, loader, storer
from ..core.launch import Extent, Hook, Recorder, block_for, blocks, capacity, triton_type
from ..core.numerics import prod_of
from ..core.reductions import walking_tile
from ..core.table import fetch_all, wait_for_inputs

MIN_STRETCH = 8
"""A stretch of fewer tiles than this does not pay for the second launch."""


@triton.jit
def _total(terms, IS_SUM: tl.constexpr):
    return tl.sum(terms, 1, keep_dims=True) if IS_SUM else prod_of(terms)


@triton.jit
def scan_kernel(
    extents, totals_ptr, x_args, epilogue_args, store_args,
    LOAD: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr, IS_SUM: tl.constexpr, DTYPE: tl.constexpr,
    STRETCHES: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    rows, length = fetch_all(extents)
    x_args, epilogue_args, store_args = fetch_all(x_args), fetch_all(epilogue_args), fetch_all(store_args)
    stretch, first_row = tl.program_id(0).to(INDEX) % STRETCHES, tl.program_id(0).to(INDEX) // STRETCHES * ROWS
    row = first_row + tl.arange(0, ROWS)[:, None]
    lane = tl.arange(0, COLS)[None, :].to(INDEX)
    wait_for_inputs()
    if first_row >= rows:
        return
    carry = tl.full((ROWS, 1), 0 if IS_SUM else 1, DTYPE)
    steps = tl.cdiv(length, COLS * STRETCHES)
    if STORE is None:
        terms = tl.broadcast_to(carry, (ROWS, COLS))
        for step in range(steps):
            x = LOAD(0, row, (stretch * steps + step) * COLS + lane, x_args).to(DTYPE)
            terms = terms + x if IS_SUM else terms * x
        tl.store(totals_ptr + row * STRETCHES + stretch, _total(terms, IS_SUM), row < rows)
    else:
        if STRETCHES > 1:
            earlier = tl.arange(0, STRETCHES)[None, :]
            carry = _total(
                tl.load(totals_ptr + row * STRETCHES + earlier, (row < rows) & (earlier < stretch), carry), IS_SUM
            )
        for step in range(steps):
            col = (stretch * steps + step) * COLS + lane
            x = LOAD(0, row, col, x_args).to(DTYPE)
            running = carry + tl.cumsum(x, 1) if IS_SUM else carry * tl.cumprod(x, 1)
            STORE(EPILOGUE(running, 0, row, col, epilogue_args), 0, row, col, store_args)
            carry = tl.sum(tl.where(lane == COLS - 1, running, 0), 1, keep_dims=True)


def scan(
    recorder: Recorder,
    *,
    x: Operand,
    out: Operand,
    rows: Extent,
    length: Extent,
    kind: str,
    dtype: torch.dtype,
    strided: bool,
    epilogue: Hook = UNCHANGED,
) -> None:
    """`kind` is "sum" or "prod", computed in `dtype`. `strided` is as for generated reductions."""
    load, tile = loader(x, rows, length), walking_tile(recorder.target, rows, length, strided)
    programs, stretches, totals = blocks(rows, tile.rows), 1, None
    passes = [(load, epilogue, storer(out, rows, length))]
    if programs < recorder.target.num_sms and (most := blocks(length, tile.cols) // MIN_STRETCH) > 1:
        stretches = block_for(min(most, 16 * recorder.target.num_sms // max(programs, 1)), 8192 // tile.rows)
        totals = recorder.scratch(capacity(rows) * stretches, dtype)
        passes.insert(0, (load, Hook(None), Hook(None)))
    for hooks in passes:
        recorder.launch(
            scan_kernel,
            programs * stretches,
            *((rows, length), totals, *(hook.args for hook in hooks), *(hook.function for hook in hooks)),
            *(kind == "sum", triton_type(dtype), stretches, tile.rows, tile.cols),
            reach=2 * capacity(length),
            num_warps=tile.warps,
        )
