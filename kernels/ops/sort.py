"""A stable sort of rows in dictionary order, by merging runs that double in length.

Each row finds its place in a merge by a binary search of the other run, so all rows move at once.
"""

import torch
import triton
import triton.language as tl

from ..core.dense import Operand, loader
from ..core.generated import INTERPRETED_TILE
from ..core.launch import Extent, Recorder, TensorRef, block_for, blocks, capacity, triton_type
from ..core.table import fetch, fetch_all, wait_for_inputs
from .topk import sort_key


@triton.jit
def _row_at(order_ptr, place, mask):
    """Before the first pass, the rows stand in their own order."""
    if order_ptr is None:
        return place
    else:
        return tl.load(order_ptr + place, mask, 0).to(place.dtype)


@triton.jit
def _precedes(row, other, cols, x_args, LOAD: tl.constexpr, DTYPE: tl.constexpr):
    KEY: tl.constexpr = tl.uint64 if DTYPE.primitive_bitwidth == 64 else tl.uint32
    verdict = row < other
    col = tl.zeros_like(row) + cols
    for _ in range(cols):
        col -= 1
        key = sort_key(LOAD(0, row, col, x_args), DTYPE, KEY, True)
        other_key = sort_key(LOAD(0, other, col, x_args), DTYPE, KEY, True)
        verdict = tl.where(key == other_key, verdict, key < other_key)
    return verdict


@triton.jit(do_not_specialize=["level"])
def merge_kernel(
    extents, x_args, order_ptr, merged_ptr, level,
    LOAD: tl.constexpr, DTYPE: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    rows, cols = fetch_all(extents)
    x_args, merged_ptr = fetch_all(x_args), fetch(merged_ptr)
    place = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    mask = place < rows
    run = tl.full((), 1, INDEX) << level
    own_start = place & -run
    other_start = own_start ^ run
    wait_for_inputs()
    row = _row_at(order_ptr, place, mask)
    ahead, step = tl.zeros_like(place), run
    for _ in range(level + 1):
        probe = other_start + ahead + step - 1
        exists = mask & (ahead + step <= run) & (probe < rows)
        ahead += tl.where(
            exists & _precedes(_row_at(order_ptr, probe, exists), row, cols, x_args, LOAD, DTYPE), step, 0
        )
        step >>= 1
    tl.store(merged_ptr + tl.minimum(own_start, other_start) + (place - own_start) + ahead, row, mask)


def sort_rows(
    recorder: Recorder, *, x: Operand, order: TensorRef, rows: Extent, cols: Extent, dtype: torch.dtype
) -> None:
    """`order` lists the rows of `x` from the least up, compared as `dtype`. NaN counts as largest."""
    load = loader(x, rows, cols)
    block = block_for(rows, INTERPRETED_TILE if recorder.target.interpreted else 128)
    levels = max(capacity(rows) - 1, 1).bit_length()
    runs = None
    for level in range(levels):
        merged = order if level == levels - 1 else recorder.scratch(rows, torch.int64)
        arguments = (rows, cols), load.args, runs, merged, level
        recorder.launch(merge_kernel, blocks(rows, block), *arguments, load.function, triton_type(dtype), block)
        runs = merged
