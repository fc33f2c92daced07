"""The k best of each row, in order, with ties going to the lower index.

A long row is first cut down to its k best by radix selection, which keeps them in their order in
the row. Each survivor then finds its rank by counting those that beat it. NaN counts as largest.
"""

import torch
import triton
import triton.language as tl

from .dense import Operand, loader
from .launch import Extent, Memory, Stage, block_for, blocks, capacity, triton_type
from .table import fetch, fetch_all, wait_for_inputs

SHORT_ROW = 256


@triton.jit
def sort_key(x, DTYPE: tl.constexpr, KEY: tl.constexpr, LARGEST: tl.constexpr):
    """An unsigned integer that is larger for a better value."""
    sign = tl.full((), 1, KEY) << (KEY.primitive_bitwidth - 1)
    if DTYPE.is_floating():
        bits = tl.where(x == 0, 0, x).to(DTYPE).to(KEY, bitcast=True)  # -0.0 ties with 0.0
        key = tl.where(x != x, ~tl.zeros_like(bits), tl.where(bits >= sign, ~bits, bits | sign))
    elif DTYPE.is_int_signed():
        key = x.to(tl.int64).to(KEY) ^ sign
    else:
        key = x.to(KEY)
    return key if LARGEST else ~key


@triton.jit
def select_kernel(
    extents, x_args, places_ptr,
    LOAD: tl.constexpr, DTYPE: tl.constexpr, KEY: tl.constexpr, LARGEST: tl.constexpr,
    BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    rows, length, k = fetch_all(extents)
    x_args = fetch_all(x_args)
    row = tl.program_id(0).to(INDEX)
    lane, digits = tl.arange(0, BLOCK).to(INDEX), tl.arange(0, 256)
    wait_for_inputs()
    if row >= rows:
        return
    # Find the k-th best key a byte at a time, and how many of the keys equal to it are wanted.
    threshold, settled = tl.zeros((), KEY), tl.zeros((), KEY)
    ties_wanted = tl.zeros((), INDEX) + k
    for byte in range(KEY.primitive_bitwidth // 8):
        shift = tl.cast(KEY.primitive_bitwidth - 8 - 8 * byte, KEY)
        counts = tl.zeros((256,), INDEX)
        for start in range(0, length, BLOCK):
            key = sort_key(LOAD(0, row, start + lane, x_args), DTYPE, KEY, LARGEST)
            in_running = (start + lane < length) & (key & settled == threshold)
            counts += tl.histogram((key >> shift & 255).to(tl.int32), 256, in_running)
        digit = tl.max(tl.where(tl.cumsum(counts, 0, reverse=True) >= ties_wanted, digits, 0), 0)
        ties_wanted -= tl.sum(tl.where(digits > digit, counts, 0), 0)
        threshold |= digit.to(KEY) << shift
        settled |= tl.full((), 255, KEY) << shift
    kept = tl.zeros((), INDEX)
    for start in range(0, length, BLOCK):
        col = start + lane
        key = sort_key(LOAD(0, row, col, x_args), DTYPE, KEY, LARGEST)
        ties = ((col < length) & (key == threshold)).to(tl.int32)
        keep = (col < length) & ((key > threshold) | ((ties != 0) & (tl.cumsum(ties, 0) <= ties_wanted)))
        slot = kept + tl.cumsum(keep.to(tl.int32), 0) - 1
        tl.store(places_ptr + row * k + slot, col, keep & (slot < k))
        ties_wanted -= tl.sum(ties, 0)
        kept += tl.sum(keep.to(tl.int32), 0)


@triton.jit
def _places(places_ptr, row, slot, count, length):
    """Where the candidates stand in their row, with `length` for one that is not there."""
    if places_ptr is None:
        return slot
    else:
        return tl.where(slot < count, tl.load(places_ptr + row * count + slot, slot < count, 0), length).to(slot.dtype)


@triton.jit
def rank_kernel(
    extents, x_args, places_ptr, values_ptr, indices_ptr,
    LOAD: tl.constexpr, DTYPE: tl.constexpr, KEY: tl.constexpr, LARGEST: tl.constexpr,
    BLOCK: tl.constexpr, RIVALS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    rows, length, k, count = fetch_all(extents)
    x_args, values_ptr, indices_ptr = fetch_all(x_args), fetch(values_ptr), fetch(indices_ptr)
    program = tl.program_id(0).to(INDEX)
    row = program // tl.cdiv(count, BLOCK)
    slot = program % tl.cdiv(count, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    wait_for_inputs()
    if row >= rows:
        return
    place = _places(places_ptr, row, slot, count, length)
    value = LOAD(0, row, place, x_args)
    key = sort_key(value, DTYPE, KEY, LARGEST)[:, None]
    rank = tl.zeros((BLOCK,), INDEX)
    for start in range(0, count, RIVALS):
        rival = _places(places_ptr, row, start + tl.arange(0, RIVALS).to(INDEX), count, length)
        rival_key = sort_key(LOAD(0, row, rival, x_args), DTYPE, KEY, LARGEST)[None, :]
        wins = (rival_key > key) | ((rival_key == key) & (rival[None, :] < place[:, None]))
        rank += tl.sum((wins & (rival[None, :] < length)).to(tl.int32), 1)
    mask = (slot < count) & (rank < k)
    tl.store(values_ptr + row * k + rank, value, mask)
    tl.store(indices_ptr + row * k + rank, place, mask)


def topk(
    stage: Stage,
    *,
    x: Operand,
    values: Memory,
    indices: Memory,
    rows: Extent,
    length: Extent,
    k: Extent,
    largest: bool,
    dtype: torch.dtype,
) -> None:
    """`x` is [rows, length] and is compared as `dtype`; `values` and `indices` are [rows, k]."""
    if not capacity(k):
        return
    load, huge = loader(x, rows, length), stage.target.interpreted
    order = load.function, triton_type(dtype), tl.uint64 if dtype.itemsize == 8 else tl.uint32, largest
    places, count = None, length
    if capacity(length) > SHORT_ROW:
        places, count = stage.buffer(capacity(rows) * capacity(k), torch.int64), k
        block = block_for(length, 2**18 if huge else 4096)
        stage.launch(select_kernel, capacity(rows), (rows, length, k), load.args, places, *order, block, num_warps=8)
    block, rivals = block_for(count, 512 if huge else 32), block_for(count, 1024 if huge else 256)
    arguments = (rows, length, k, count), load.args, places, values, indices
    stage.launch(rank_kernel, capacity(rows) * blocks(count, block), *arguments, *order, block, rivals)
