"""Copying slices of a table, chosen by checked indices."""

import triton
import triton.language as tl

from ..core.generated import INTERPRETED_TILE
from ..core.indices import checked_index
from ..core.launch import Extent, Recorder, TensorRef, block_for, blocks, capacity
from ..core.table import fetch_all, wait_for_inputs


@triton.jit
def gather_kernel(pointers, extents, ROWS: tl.constexpr, COLS: tl.constexpr, INDEX: tl.constexpr):
    table_ptr, indices_ptr, out_ptr, fault_ptr = fetch_all(pointers)
    outer, length, count, inner = fetch_all(extents)
    program = tl.program_id(0).to(INDEX)
    row = program // tl.cdiv(inner, COLS) * ROWS + tl.arange(0, ROWS)[:, None]
    col = program % tl.cdiv(inner, COLS) * COLS + tl.arange(0, COLS)[None, :]
    row_mask = row // count < outer
    wait_for_inputs()
    picked = checked_index(tl.load(indices_ptr + row % count, row_mask, 0), length, row_mask, fault_ptr).to(INDEX)
    mask = row_mask & (col < inner)
    slices = tl.load(table_ptr + (row // count * length + picked) * inner + col, mask)
    tl.store(out_ptr + row * inner + col, slices, mask)


def gather(
    recorder: Recorder,
    *,
    table: TensorRef,
    indices: TensorRef,
    out: TensorRef,
    outer: Extent,
    length: Extent,
    count: Extent,
    inner: Extent,
    node: TensorRef,
) -> None:
    """`out[outer, count, inner] = table[outer, indices[count], inner]`. A bad index is reported against `node`."""
    rows = capacity(outer) * capacity(count)
    elements = INTERPRETED_TILE if recorder.target.interpreted else 2048
    tile_cols = block_for(inner, elements)
    tile_rows = block_for(rows // recorder.target.num_sms, elements // tile_cols)
    programs = blocks(rows, tile_rows) * blocks(inner, tile_cols)
    pointers, extents = (table, indices, out, node), (outer, length, count, inner)
    recorder.launch(gather_kernel, programs, pointers, extents, tile_rows, tile_cols, num_warps=4)
