"""Attention for a few queries and many keys, as in decoding, which is bound by reading the cache.

The heads of a group are the rows of one tile, so they share their loads. The visible keys are split among programs
(flash-decoding), and the last of those to finish merges their states in a fixed order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from ..core.arrival import MAX_SHARED_RESULTS, arrives_last
from ..core.dots import Dot
from ..core.launch import Extent, Hook, Recorder, Target, block_for, blocks, capacity
from ..core.table import fetch_all, wait_for_inputs
from .softmax import attend, finite_max, no_keys, normalized, quick_exp, sees_nothing, visible_tiles

MAX_ROWS = 32
MAX_SPLITS = 64
MERGED_AT_ONCE = 2**13
"""How many elements of the accumulators a program has registers for."""


@triton.jit
def _store_state(state, states_ptr, split):
    """A row of a split's state is its accumulator, and then 4 words that start with its maximum and sum."""
    row_max, total, acc = state
    line_ptr = states_ptr + (split * acc.shape[0] + tl.arange(0, acc.shape[0])[:, None]) * (acc.shape[1] + 4)
    tl.store(line_ptr + tl.arange(0, acc.shape[1])[None, :], acc)
    tl.store(line_ptr + acc.shape[1], row_max)
    tl.store(line_ptr + acc.shape[1] + 1, total)


@triton.jit
def _merged(states_ptr, splits, ROWS: tl.constexpr, VALUE_DEPTH: tl.constexpr, AT_ONCE: tl.constexpr):
    row_max, total, acc = no_keys(ROWS, VALUE_DEPTH)
    for start in tl.range(0, splits, AT_ONCE, num_stages=1):
        for STEP in tl.static_range(AT_ONCE):
            line_ptr = states_ptr + (tl.arange(0, ROWS)[:, None] + (start + STEP) * ROWS) * (VALUE_DEPTH + 4)
            is_split = splits > start + STEP
            other_acc = tl.load(line_ptr + tl.arange(0, VALUE_DEPTH)[None, :], is_split, 0, cache_modifier=".cg")
            other_max = tl.load(line_ptr + VALUE_DEPTH, is_split, float("-inf"), cache_modifier=".cg")
            other_total = tl.load(line_ptr + VALUE_DEPTH + 1, is_split, 0, cache_modifier=".cg")
            new_max = tl.maximum(row_max, other_max)
            share, decay = quick_exp(other_max - finite_max(new_max)), quick_exp(row_max - finite_max(new_max))
            row_max, total, acc = new_max, total * decay + other_total * share, acc * decay + other_acc * share
    return row_max, total, acc


@triton.jit
def few_queries_kernel(
    extents, diagonal, scratch, q_args, k_args, v_args, first_args, end_args, visible_args,
    score_args, epilogue_args, store_args,
    LOAD_Q: tl.constexpr, LOAD_K: tl.constexpr, LOAD_V: tl.constexpr,
    LOAD_FIRST: tl.constexpr, LOAD_END: tl.constexpr, LOAD_VISIBLE: tl.constexpr,
    SCORE: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, PRECISION: tl.constexpr, ZEROED: tl.constexpr, GROUP: tl.constexpr, ROWS: tl.constexpr,
    KEYS: tl.constexpr, DEPTH: tl.constexpr, VALUE_DEPTH: tl.constexpr, SPLITS: tl.constexpr, AT_ONCE: tl.constexpr,
    INDEX: tl.constexpr,
):  # fmt: skip
    batches, queries, keys = fetch_all(extents)
    q_args, k_args, v_args = fetch_all(q_args), fetch_all(k_args), fetch_all(v_args)
    first_args, end_args, visible_args = fetch_all(first_args), fetch_all(end_args), fetch_all(visible_args)
    score_args, epilogue_args, store_args = fetch_all(score_args), fetch_all(epilogue_args), fetch_all(store_args)
    group, split = tl.program_id(0).to(INDEX) // SPLITS, tl.program_id(0).to(INDEX) % SPLITS
    place, leader = tl.arange(0, ROWS)[:, None].to(INDEX), group * GROUP
    batch, row = leader + place % GROUP, place // GROUP
    wait_for_inputs()
    if leader >= batches:
        return
    q = LOAD_Q(batch, row, tl.arange(0, DEPTH)[None, :].to(INDEX), q_args).to(DOT)
    tiles, end_row = tl.cdiv(keys, KEYS), tl.zeros_like(leader) + queries
    first, last = visible_tiles(
        batch, row, end_row, queries, keys, diagonal, first_args, end_args, visible_args,
        LOAD_FIRST, LOAD_END, LOAD_VISIBLE, KEYS,
    )  # fmt: skip
    share = tl.maximum(tl.cdiv(last - first, SPLITS), 1)
    splits = tl.maximum(tl.cdiv(last - first, share), 1)
    if split >= splits:
        return
    begin = first + split * share
    state = attend(
        no_keys(ROWS, VALUE_DEPTH), q, batch, row, leader, begin, tl.minimum(begin + share, last), keys,
        k_args, v_args, score_args, LOAD_K, LOAD_V, SCORE, PRECISION, KEYS,
    )  # fmt: skip
    if SPLITS > 1:
        states_ptr = scratch[0] + group * SPLITS * ROWS * (VALUE_DEPTH + 4)
        _store_state(state, states_ptr, split)
        if not arrives_last(scratch[1] + group, splits.to(tl.int32)):
            return
        state = _merged(states_ptr, splits, ROWS, VALUE_DEPTH, AT_ONCE)
    if diagonal is not None or LOAD_FIRST is not None or LOAD_VISIBLE is not None:
        for lap in range(tl.where(sees_nothing(state, row < queries), 2, 0)):
            state = attend(
                state, q, batch, row, leader, tl.where(lap == 0, last, 0), tl.where(lap == 0, tiles, first), keys,
                k_args, v_args, score_args, LOAD_K, LOAD_V, SCORE, PRECISION, KEYS,
            )  # fmt: skip
    col = tl.arange(0, VALUE_DEPTH)[None, :].to(INDEX)
    STORE(EPILOGUE(normalized(state, keys, ZEROED), batch, row, col, epilogue_args), batch, row, col, store_args)


class Tile(NamedTuple):
    keys: int
    splits: int
    warps: int = 4
    stages: int = 3


def held_keys(row_bytes: int) -> int:
    """How many keys a program has registers for, if it has a single query."""
    return min(512, 2**16 // row_bytes)


def suits(target: Target, sizes: Sequence[int], group: int, row_bytes: int) -> bool:
    """Keys that fit one step need no splitting. Sharing their loads then pays only once every SM has a head."""
    batch, queries, keys = sizes
    gains = keys > held_keys(row_bytes) or (group > 1 and batch > target.num_sms)
    return gains and 0 < queries * group <= MAX_ROWS and not target.interpreted


def _splits(target: Target, groups: int, steps: int, sharers: int) -> int:
    """One for each step if all can run at once, with `sharers` on an SM. Otherwise, as evenly as they fill the SMs."""
    most = min(max(1, sharers * target.num_sms // groups), MAX_SPLITS) if groups <= MAX_SHARED_RESULTS else 1
    if steps <= most:
        return max(steps, 1)  # With no keys, it still stores its zeros.
    return max(range(1, most + 1), key=lambda splits: splits / blocks(groups * splits, target.num_sms))


def candidates(target: Target, groups: int, keys: int, row_bytes: int, loaded_bytes: int) -> list[Tile]:
    """The best first. A key takes `row_bytes` in the product's type, and at most `loaded_bytes` as it is loaded."""

    def tile(tile_bytes: int, sharers: int, warps: int = 4) -> Tile:
        step = block_for(keys, min(tile_bytes // row_bytes, target.shared_bytes // 6 // loaded_bytes), 16)
        step = 1 << step.bit_length() - 1
        splits = _splits(target, groups, blocks(keys, step), sharers)
        return Tile(step, splits, warps, 3 if keys > splits * step else 1)

    return [tile(2**14, 2), tile(2**13, 2), tile(2**14, 1), tile(2**15, 1), tile(2**15, 1, 8), tile(2**13, 4, 2)]


def attention(
    recorder: Recorder,
    problem: Sequence[object],
    extents: tuple[Extent, Extent, Extent],
    diagonal: Extent | None,
    hooks: Sequence[Hook],
    dot: Dot,
    zeroed: str,
    group: int,
    depths: tuple[int, int],
    loaded_bytes: int,
) -> None:
    """The hooks are in the kernel's order."""
    batch, queries, keys = map(capacity, extents)
    groups, rows = blocks(batch, group), block_for(queries * group, MAX_ROWS, 2)
    tiles = candidates(recorder.target, groups, keys, max(depths) * dot.bytes, loaded_bytes)
    tile = recorder.choose(("few_queries", group, *problem), tiles)
    scratch: tuple[object, ...] = ()
    if tile.splits > 1:
        states = recorder.scratch(groups * tile.splits * rows * (depths[1] + 4), torch.float32)
        scratch = states, recorder.counters(MAX_SHARED_RESULTS)
    recorder.launch(
        few_queries_kernel,
        groups * tile.splits,
        *(extents, diagonal, scratch, *(hook.args for hook in hooks), *(hook.function for hook in hooks)),
        *(dot.dtype, dot.precision, zeroed, group, rows, tile.keys, *depths, tile.splits),
        min(tile.splits, max(1, MERGED_AT_ONCE // max(rows * depths[1], 512))),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
