"""The k best of each row, in order, with ties going to the lower index.

A long row is cut into parts, each of which keeps its k best in their order in the row, and so on until
few are left. Each survivor then finds its rank by counting those that beat it. Where that would take longer, they are
sorted. NaN counts as largest.
"""

import torch
import triton
import triton.language as tl

from ..core.dense import Operand, loader
from ..core.launch import Extent, Recorder, TensorRef, block_for, blocks, capacity, triton_type
from ..core.table import fetch, fetch_all, wait_for_inputs
from ..costs import LAUNCH, Grid, Work, busy_time, kernel_time
from .merge_sort import RUN, WAYS, levels, merge_runs_kernel, sort_time

SHORT_ROW = 256
"""A row of no more candidates than this is ranked directly."""
PART = 4096
"""How many candidates one program selects from, unless k is large."""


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
def _candidates(slot, source, LOAD: tl.constexpr, DTYPE: tl.constexpr, KEY: tl.constexpr, LARGEST: tl.constexpr):
    """Their places in the row and their keys. One that is not there is past the end, and has the least key.

    They are the whole row, unless lists of `count` places and keys are `given`.
    """
    given, row, count, length, x_args = source
    if len(given) > 0:
        place = tl.load(given[0] + row * count + slot, slot < count, 0).to(slot.dtype)
        key = tl.load(given[1] + row * count + slot, slot < count, 0).to(KEY, bitcast=True)
        return tl.where(slot < count, place, length).to(slot.dtype), key
    else:
        return slot, tl.where(slot < length, sort_key(LOAD(0, row, slot, x_args), DTYPE, KEY, LARGEST), 0).to(KEY)


@triton.jit
def select_kernel(
    extents, x_args, given, places_ptr, keys_ptr,
    LOAD: tl.constexpr, DTYPE: tl.constexpr, KEY: tl.constexpr, LARGEST: tl.constexpr,
    PARTS: tl.constexpr, ROOM: tl.constexpr, BLOCKS: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Each program fills `ROOM` slots with the places and keys of the k best in one part of a row's candidates."""
    rows, length, k, count = fetch_all(extents)
    program = tl.program_id(0).to(INDEX)
    source = given, program // PARTS, count, length, fetch_all(x_args)
    slot = program % PARTS * BLOCKS * BLOCK + tl.arange(0, BLOCK)
    wait_for_inputs()
    if program // PARTS >= rows:
        return
    place, key = _candidates(slot, source, LOAD, DTYPE, KEY, LARGEST)
    # Radix select: find the k-th best key a bit at a time, and how many are better. It ends if exactly k reach it.
    threshold, better = tl.zeros((), KEY), 0
    bit = tl.full((), 1, KEY) << (KEY.primitive_bitwidth - 1)
    while bit != 0:
        reached = tl.sum((key >= threshold | bit).to(tl.int32))
        for block in range(1, BLOCKS):
            _, other = _candidates(slot + block * BLOCK, source, LOAD, DTYPE, KEY, LARGEST)
            reached += tl.sum((other >= threshold | bit).to(tl.int32))
        threshold, better = tl.where(reached >= k, threshold | bit, threshold), tl.where(reached >= k, better, reached)
        bit = tl.where(reached == k, 0, bit >> 1).to(KEY)
    kept, ties_wanted = 0, (k - better).to(tl.int32)
    for block in range(BLOCKS):
        if BLOCKS > 1:
            place, key = _candidates(slot + block * BLOCK, source, LOAD, DTYPE, KEY, LARGEST)
        # One scan counts both: the better in the low half of a word, and the ties in the high half.
        WORD: tl.constexpr = tl.int32 if BLOCK < 2**15 else tl.int64
        HALF: tl.constexpr = WORD.primitive_bitwidth // 2
        is_tie = (place < length) & (key == threshold)
        marks = (key > threshold).to(WORD) + (is_tie.to(WORD) << HALF)
        counts = tl.cumsum(marks, 0)
        keep = (key > threshold) | (is_tie & (counts >> HALF <= ties_wanted))
        at = program * ROOM + kept + counts % 2**HALF + tl.minimum(counts >> HALF, ties_wanted) - 1
        tl.store(places_ptr + at, place, keep)
        tl.store(keys_ptr + at, key.to(keys_ptr.dtype.element_ty, bitcast=True), keep)
        total = tl.sum(marks)
        ties = tl.minimum(total >> HALF, ties_wanted).to(tl.int32)
        kept, ties_wanted = kept + (total % 2**HALF).to(tl.int32) + ties, ties_wanted - ties
    for start in range(kept, ROOM, BLOCK):
        spare = start + tl.arange(0, BLOCK)
        tl.store(places_ptr + program * ROOM + spare, length, spare < ROOM)
        tl.store(keys_ptr + program * ROOM + spare, 0, spare < ROOM)


@triton.jit
def rank_kernel(
    extents, x_args, given, values_ptr, indices_ptr,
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
    source = given, row, count, length, x_args
    place, key = _candidates(slot, source, LOAD, DTYPE, KEY, LARGEST)
    wins = tl.zeros((BLOCK, RIVALS), tl.int32)
    for start in range(0, count, RIVALS):
        rival, rival_key = _candidates(start + tl.arange(0, RIVALS).to(INDEX), source, LOAD, DTYPE, KEY, LARGEST)
        is_earlier = rival[None, :] < place[:, None]
        wins += ((rival_key[None, :] > key[:, None]) | ((rival_key[None, :] == key[:, None]) & is_earlier)).to(tl.int32)
    rank, value = tl.sum(wins, 1), LOAD(0, row, place, x_args)
    mask = (place < length) & (rank < k)
    tl.store(values_ptr + row * k + rank, value, mask)
    tl.store(indices_ptr + row * k + rank, place, mask)


@triton.jit
def sort_runs_kernel(
    extents, x_args, given, runs,
    LOAD: tl.constexpr, DTYPE: tl.constexpr, KEY: tl.constexpr, LARGEST: tl.constexpr,
    RUN: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Fill lists of `span` places and keys with sorted runs of the candidates. Those that are not there come last."""
    rows, length, count, span = fetch_all(extents)
    first = tl.program_id(0).to(INDEX) * BLOCK
    source = given, first // span, count, length, fetch_all(x_args)
    start = first % span // RUN * RUN
    slot, rival = first % span + tl.arange(0, BLOCK), start + tl.arange(0, RUN)
    wait_for_inputs()
    if first // span >= rows:
        return
    place, key = _candidates(slot, source, LOAD, DTYPE, KEY, LARGEST)
    _, rival_key = _candidates(rival, source, LOAD, DTYPE, KEY, LARGEST)
    is_earlier = rival[:, None] < slot[None, :]
    wins = (rival_key[:, None] > key[None, :]) | ((rival_key[:, None] == key[None, :]) & is_earlier)
    at = first // span * span + start + tl.sum(wins.to(tl.int32), 0)
    tl.store(runs[0] + at, place)
    tl.store(runs[1] + at, key.to(runs[1].dtype.element_ty, bitcast=True))


@triton.jit
def take_best_kernel(
    extents, x_args, places_ptr, values_ptr, indices_ptr, LOAD: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr
):
    rows, k, span = fetch_all(extents)
    x_args, values_ptr, indices_ptr = fetch_all(x_args), fetch(values_ptr), fetch(indices_ptr)
    first = tl.program_id(0).to(INDEX) * BLOCK
    row, rank = first // span, first % span + tl.arange(0, BLOCK)
    wait_for_inputs()
    if row >= rows:
        return
    place = tl.load(places_ptr + row * span + rank, rank < k, 0).to(INDEX)
    tl.store(values_ptr + row * k + rank, LOAD(0, row, place, x_args), rank < k)
    tl.store(indices_ptr + row * k + rank, place, rank < k)


def _ranking_time(rows: int, count: int) -> float:
    return LAUNCH + busy_time(Work(additions=4 * rows * count * count))


def _is_worth_selecting(rows: int, length: int, k: int) -> bool:
    """A part is several times k. For each bit of a key, its program passes over all of it."""
    if (span := block_for(4 * k, 8 * k)) <= 2 * PART:
        return True
    grid = Grid(rows * blocks(length, span), 16, 32 * blocks(min(span, length), 2 * PART))
    return kernel_time(Work(additions=128 * rows * length), grid) + sort_time(rows, k) < sort_time(rows, length)


def topk(
    recorder: Recorder,
    *,
    x: Operand,
    values: TensorRef,
    indices: TensorRef,
    rows: Extent,
    length: Extent,
    k: Extent,
    largest: bool,
    dtype: torch.dtype,
) -> None:
    """`x` is [rows, length] and is compared as `dtype`; `values` and `indices` are [rows, k]."""
    if not capacity(k):
        return
    load, huge = loader(x, rows, length), recorder.target.interpreted
    order = load.function, triton_type(dtype), tl.uint64 if dtype.itemsize == 8 else tl.uint32, largest
    place_type, key_type = (
        torch.int64 if is_wide else torch.int32 for is_wide in (capacity(length) >= 2**31, dtype.itemsize == 8)
    )

    def lists(count: int) -> tuple[TensorRef, ...]:
        return tuple(recorder.scratch(capacity(rows) * count, each) for each in (place_type, key_type))

    given: tuple[TensorRef, ...] = ()
    count, room = length, capacity(k)
    selects = _is_worth_selecting(capacity(rows), capacity(length), room)
    while selects and capacity(count) > max(SHORT_ROW, room):
        span = block_for(count, max(2**18 if huge else PART, block_for(4 * room, 8 * room)))
        parts, block = blocks(count, span), min(span, 2**18 if huge else 2 * PART)
        kept = lists(parts * room)
        recorder.launch(
            select_kernel,
            capacity(rows) * parts,
            *((rows, length, k, count), load.args, given, *kept, *order),
            *(parts, room, span // block, block),
            num_warps=block_for(block // 512, 16),
        )
        given, count = kept, parts * room
    if _ranking_time(capacity(rows), capacity(count)) <= sort_time(capacity(rows), capacity(count)):
        rivals = block_for(count, 1024)
        block = block_for(count, 512 if huge else min(32, 8192 // rivals))
        arguments = (rows, length, k, count), load.args, given, values, indices
        recorder.launch(rank_kernel, capacity(rows) * blocks(count, block), *arguments, *order, block, rivals)
        return
    run, block = (1024, 1024) if huge else (RUN, 128)
    span = blocks(count, run) * run
    programs, runs = capacity(rows) * span // block, lists(span)
    recorder.launch(sort_runs_kernel, programs, (rows, length, count, span), load.args, given, runs, *order, run, block)
    for level in levels(span, run):
        merged = lists(span)
        recorder.launch(
            merge_runs_kernel, programs, (rows, span), runs, merged, level, order[2], WAYS, block, steps=level
        )
        runs = merged
    recorder.launch(take_best_kernel, programs, (rows, k, span), load.args, runs[0], values, indices, order[0], block)
