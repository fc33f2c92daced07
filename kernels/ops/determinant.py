"""Determinants of any size, by Gaussian elimination with partial pivoting.

A program takes a few matrices through every step. A step reads one copy of them and writes the
other, so a row swap is only a change of address and one barrier between steps is enough.
"""

import torch
import triton
import triton.language as tl

from ..core.dense import Operand, loader
from ..core.launch import Extent, Recorder, TensorRef, block_for, blocks, capacity
from ..core.table import fetch, fetch_all, wait_for_inputs


@triton.jit
def _pivot_row(matrix_ptr, live, step, n, down):
    """The first row from `step` on with the largest entry in that column. NaN wins, so that it spreads."""
    best = tl.full(live.shape, -1, matrix_ptr.dtype.element_ty)
    best_row = tl.zeros(live.shape, down.dtype) + step
    for start in range(step, n, down.shape[1]):
        row = start + down
        entry = tl.load(matrix_ptr + row * n + step, live & (row < n), 0)
        magnitude = tl.where(entry != entry, float("inf"), tl.abs(entry))
        largest = tl.max(magnitude, 1, keep_dims=True)
        first = tl.min(tl.where(magnitude == largest, row, n), 1, keep_dims=True)
        best, best_row = tl.maximum(largest, best), tl.where(largest > best, first, best_row)
    return best_row


@triton.jit
def determinant_kernel(
    extents, x_args, scratch_ptr, out_ptr,
    LOAD: tl.constexpr, MATRICES: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    count, n = fetch_all(extents)
    x_args, out_ptr = fetch_all(x_args), fetch(out_ptr)
    first_matrix = tl.program_id(0).to(INDEX) * MATRICES
    matrix = first_matrix + tl.arange(0, MATRICES)[:, None, None]
    down, across = tl.arange(0, BLOCK)[None, :, None].to(INDEX), tl.arange(0, BLOCK)[None, None, :].to(INDEX)
    live, copies_ptr = matrix < count, scratch_ptr + matrix * 2 * n * n
    wait_for_inputs()
    if first_matrix >= count:
        return
    for top in range(0, n, BLOCK):
        for left in range(0, n, BLOCK):
            row, col = top + down, left + across
            tl.store(copies_ptr + row * n + col, LOAD(0, matrix, row * n + col, x_args), live & (row < n) & (col < n))
    product = tl.full(live.shape, 1, tl.float64)
    for step in range(n):
        tl.debug_barrier()
        old_ptr, new_ptr = copies_ptr + step % 2 * n * n, copies_ptr + (step + 1) % 2 * n * n
        pivot_row = _pivot_row(old_ptr, live, step, n, down)
        pivot = tl.load(old_ptr + pivot_row * n + step, live, 0)
        product *= tl.where(pivot_row == step, pivot, -pivot)
        for top in range(step + 1, n, BLOCK):
            row = top + down
            row_ptr, is_row = old_ptr + tl.where(row == pivot_row, step, row) * n, live & (row < n)
            factor = tl.load(row_ptr + step, is_row, 0).to(tl.float64) / tl.where(pivot == 0, 1, pivot)
            for left in range(step + 1, n, BLOCK):
                col = left + across
                above = tl.load(old_ptr + pivot_row * n + col, live & (col < n), 0)
                entry = tl.load(row_ptr + col, is_row & (col < n), 0)
                tl.store(new_ptr + row * n + col, entry - factor.to(entry.dtype) * above, is_row & (col < n))
    tl.store(out_ptr + matrix, product.to(scratch_ptr.dtype.element_ty), live)


def determinant(
    recorder: Recorder, *, x: Operand, out: TensorRef, count: Extent, n: Extent, area: Extent, dtype: torch.dtype
) -> None:
    """`x` is [count, area], where `area` is `n * n`, and is eliminated in `dtype`."""
    huge = recorder.target.interpreted
    block = block_for(n, 256 if huge else 64)
    matrices = block_for(count, max(1, (2**18 if huge else 1024) // block**2))
    load, scratch = loader(x, count, area), recorder.scratch(max(1, 2 * capacity(count) * capacity(n) ** 2), dtype)
    arguments = (count, n), load.args, scratch, out, load.function, matrices, block
    # One pipeline stage, as a pipelined loop would load the next step's matrix before this step has stored it.
    recorder.launch(determinant_kernel, blocks(count, matrices), *arguments, num_stages=1)
