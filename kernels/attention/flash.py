"""Flash attention: `weigh(softmax(score(q @ k.T))) @ v`, with no matrix of scores in memory.

It is an online softmax: each tile of keys updates a running maximum and sum, and rescales the accumulator.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..core.dense import UNCHANGED, Operand, loader, storer
from ..core.dots import DOTS, Dot
from ..core.launch import Extent, Hook, Recorder, Target, block_for, blocks, capacity
from ..core.table import fetch, fetch_all, wait_for_inputs
from ..specs import MASKED, MIN_SKIPPING_KEYS

_MASKED = tl.constexpr(MASKED)


@triton.jit
def _times(a, b, acc, PRECISION: tl.constexpr):
    """A single row, as in decoding, is quicker without tensor cores and the trips through shared memory to them."""
    if a.shape[0] > 1:
        return tl.dot(a, b.to(a.dtype), acc, input_precision=PRECISION)
    else:
        return acc + tl.sum(a.T.to(tl.float32) * b.to(a.dtype).to(tl.float32), 0, keep_dims=True)


@triton.jit
def _logits(q, k, batch, row, key, keys, score_args, SCORE: tl.constexpr, PRECISION: tl.constexpr):
    scores = SCORE(_times(q, k, tl.zeros((q.shape[0], k.shape[1]), tl.float32), PRECISION), batch, row, key, score_args)
    # Where whole tiles cover a static number of keys, the first term is a constant, and the selection folds away.
    return tl.where((keys % k.shape[1] == 0) | (key < keys), scores, float("-inf"))


@triton.jit
def _exp(x):
    """`tl.exp` takes three more instructions, to give results below 1e-38."""
    return tl.exp2(x * 1.4426950408889634)


@triton.jit
def _less_max(logits, row_max):
    """A plain `-` could merge with the product that gave a logit, and a huge logit would then exceed its maximum."""
    return libdevice.sub_rn(logits, row_max)


@triton.jit
def _shift(row_max):
    """A row that is masked out so far has a maximum of -inf, and subtracting that would make NaNs."""
    return tl.where(row_max == float("-inf"), 0.0, row_max)


@triton.jit
def _visible_tiles(
    batch, row, first_row, queries, tiles, diagonal, first_args, end_args,
    LOAD_FIRST: tl.constexpr, LOAD_END: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """The range of key tiles outside of which all is masked for these queries."""
    begin, end = tl.zeros_like(first_row), tiles + tl.zeros_like(first_row)
    if diagonal is not None:
        end = tl.minimum(end, tl.cdiv(tl.maximum(first_row + row.shape[0] + fetch(diagonal), 0), KEYS))
    if LOAD_FIRST is not None:
        live_row, col = tl.minimum(row, queries - 1), tl.zeros((1, 1), row.dtype)
        end = tl.minimum(end, tl.cdiv(tl.max(LOAD_END(batch, live_row, col, fetch_all(end_args))), KEYS))
        begin = tl.minimum(end, tl.min(LOAD_FIRST(batch, live_row, col, fetch_all(first_args))) // KEYS)
    return begin, end


@triton.jit
def attention_kernel(
    extents, diagonal, q_args, k_args, v_args, first_args, end_args, score_args, weigh_args, epilogue_args, store_args,
    LOAD_Q: tl.constexpr, LOAD_K: tl.constexpr, LOAD_V: tl.constexpr, LOAD_FIRST: tl.constexpr, LOAD_END: tl.constexpr,
    SCORE: tl.constexpr, WEIGH: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, PRECISION: tl.constexpr, ZEROED: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, DEPTH: tl.constexpr, VALUE_DEPTH: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    batches, queries, keys = fetch_all(extents)
    q_args, k_args, v_args = fetch_all(q_args), fetch_all(k_args), fetch_all(v_args)
    score_args, weigh_args = fetch_all(score_args), fetch_all(weigh_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    program = tl.program_id(0).to(INDEX)
    batch = program // tl.cdiv(queries, QUERIES)
    # Under a causal mask the last queries have the most work, so they go first.
    first_row = (tl.cdiv(queries, QUERIES) - 1 - program % tl.cdiv(queries, QUERIES)) * QUERIES
    row = first_row + tl.arange(0, QUERIES)[:, None]
    depth = tl.arange(0, DEPTH).to(INDEX)
    col = tl.arange(0, VALUE_DEPTH)[None, :].to(INDEX)
    wait_for_inputs()
    if batch >= batches:
        return
    q = LOAD_Q(batch, row, depth[None, :], q_args).to(DOT)
    row_max = tl.full((QUERIES, 1), float("-inf"), tl.float32)
    total = tl.zeros((QUERIES, 1), tl.float32)
    acc = tl.zeros((QUERIES, VALUE_DEPTH), tl.float32)
    tiles = tl.cdiv(keys, KEYS)
    first, last = _visible_tiles(
        batch, row, first_row, queries, tiles, diagonal, first_args, end_args, LOAD_FIRST, LOAD_END, KEYS
    )
    # Triton 3.6 drops a variable that a loop carries only for an inner loop's bounds, so each lap works out its own.
    for lap in range(3 if LOAD_FIRST is not None else 1 if diagonal is None else 2):
        begin, end = 0, tiles
        if diagonal is not None or LOAD_FIRST is not None:
            # The keys after the visible ones, and those before, count only for a query that has seen nothing.
            sees_nothing = tl.max(((row_max < _MASKED / 2) & (row < queries)).to(tl.int32)) != 0
            begin = tl.where(lap == 0, first, tl.where(lap == 1, last, 0))
            end = tl.where(lap == 0, last, tl.where(sees_nothing, tl.where(lap == 1, tiles, first), 0))
        for step in range(begin, end):
            key = step * KEYS + tl.arange(0, KEYS).to(INDEX)
            k = LOAD_K(batch, key[None, :], depth[:, None], k_args)
            if WEIGH is None:
                v = LOAD_V(batch, key[:, None], col, v_args)
            logits = _logits(q, k, batch, row, key[None, :], keys, score_args, SCORE, PRECISION)
            new_max = tl.maximum(row_max, tl.max(logits, 1, keep_dims=True))
            weights, decay = _exp(_less_max(logits, _shift(new_max))), _exp(row_max - _shift(new_max))
            if WEIGH is None:
                # Summed as the product will round them, the weights add up to 1 and their errors mostly cancel.
                weights = weights.to(DOT).to(tl.float32)
            row_max, total = new_max, total * decay + tl.sum(weights, 1, keep_dims=True)
            if WEIGH is None:
                acc = _times(weights.to(DOT), v, acc * decay, PRECISION)
    if WEIGH is None:
        # With no keys the sum is empty, and a guard turns the NaNs of a fully masked row into zeros.
        if ZEROED == "nan":
            is_zero = ~(total > 0)
        elif ZEROED == "masked":
            is_zero = total == 0
        else:
            is_zero = tl.zeros_like(row) + keys == 0
        acc = tl.where(is_zero, 0.0, acc * (1 / total))
    else:
        # A hook on the weights needs them normalized, which takes a second pass. It may round them.
        for start in range(0, keys, KEYS):
            key = start + tl.arange(0, KEYS).to(INDEX)
            k = LOAD_K(batch, key[None, :], depth[:, None], k_args)
            logits = _logits(q, k, batch, row, key[None, :], keys, score_args, SCORE, PRECISION)
            weights = WEIGH(tl.div_rn(tl.exp(_less_max(logits, row_max)), total), batch, row, key[None, :], weigh_args)
            weights = tl.where(key[None, :] < keys, weights, 0.0)
            v = LOAD_V(batch, key[:, None], col, v_args)
            acc = _times(weights.to(DOT), v, acc, PRECISION)
    STORE(EPILOGUE(acc, batch, row, col, epilogue_args), batch, row, col, store_args)


class Tile(NamedTuple):
    queries: int
    keys: int
    warps: int = 4
    stages: int = 1


def candidates(target: Target, batch: int, queries: int, keys: int, row_bytes: int, dot: Dot) -> list[Tile]:
    """The best first. `row_bytes` is the size of one key, or of one value if that is wider."""
    if target.interpreted:
        return [Tile(block_for(queries, 512), block_for(keys, 512))]
    is_small = batch * blocks(queries, 64) < target.num_sms or row_bytes > 512
    if is_small and dot.bytes == 2 and row_bytes == 512:
        tiles = [Tile(64, 32, 4, 3), Tile(32, 32, 4, 3), Tile(16, 32, 4, 3), Tile(16, 64, 8), Tile(16, 32)]
    elif dot.bytes > 2 or row_bytes > 256:
        tiles = [Tile(16, 32)] if is_small else [Tile(64, 32, 4, 2), Tile(64, 64, 4, 2), Tile(128, 32, 8, 2)]
    elif is_small:
        usual = Tile(16, 128, 8) if keys <= 128 else Tile(64 if queries > 128 else 16, 128, 4, 3)
        tiles = [usual, *(Tile(rows, 128, warps, 3) for rows, warps in ((16, 4), (16, 8), (32, 4), (64, 4)))]
        tiles += [Tile(16, 256), Tile(16, 512, 8), Tile(16, 64, 4, 4), Tile(64, 64, 4, 4)]
    else:
        is_ragged = 0 < keys % 64 <= 32 and keys < 256
        usual = Tile(64, 32, 4, 3) if is_ragged or row_bytes <= 64 else Tile(64, 64, 4, 2 if keys <= 512 else 3)
        tiles = [Tile(128, 32, 4, 3) if keys <= 128 and queries > 96 else usual, Tile(64, 64, 4, 2), Tile(64, 64, 4, 3)]
        tiles += [Tile(64, 128, 4, 2), Tile(64, 32, 4, 3), Tile(128, 128, 8, 2), Tile(128, 64, 8, 3)]
        tiles += [Tile(128, 64, 4, 3), Tile(128, 32, 4, 3)]

    def fitted(tile: Tile) -> Tile:
        room = max(16, target.shared_bytes // (4 * row_bytes * tile.stages))
        tile_keys = block_for(keys, min(tile.keys, 1 << room.bit_length() - 1), 16)
        stages = tile.stages if keys > tile_keys else 1
        return Tile(block_for(queries, tile.queries, 16), tile_keys, tile.warps, stages)

    # A lone query holds as many keys in registers as they have room for.
    lone_keys = block_for(keys, min(512, 2**16 // row_bytes), 16)
    lone = [Tile(1, lone_keys, block_for(lone_keys * row_bytes // each, 8)) for each in (2**13, 2**14)]
    return [*(lone if queries == 1 else ()), *map(fitted, tiles)]


def attention(
    recorder: Recorder,
    *,
    q: Operand,
    k: Operand,
    v: Operand,
    out: Operand,
    batch: Extent,
    queries: Extent,
    keys: Extent,
    depth: int,
    value_depth: int,
    dot: str,
    first_key: Operand | None = None,
    end_key: Operand | None = None,
    score: Hook = UNCHANGED,
    weigh: Hook | None = None,
    zeroed: str = "",
    diagonal: Extent | None = None,
    epilogue: Hook = UNCHANGED,
) -> None:
    """`q` is [batch, queries, depth], `k` is [batch, keys, depth] and `v` is [batch, keys, value_depth].

    `zeroed` names the rows that give zeros: "nan" for any whose softmax is NaN, and "masked" for those
    whose logits are all -inf. That is free, while a `weigh` doubles the work. A `diagonal` says that `score` masks
    every key that is more than that many places after its query, and `first_key` and `end_key` that it masks all but
    that range. They are [batch, queries, 1]. Whole tiles of masked keys are skipped.
    """
    loads = loader(q, queries, depth), loader(k, keys, depth), loader(v, keys, value_depth)
    may_skip = capacity(keys) >= MIN_SKIPPING_KEYS
    span = [loader(each, queries, 1) if each is not None and may_skip else Hook(None) for each in (first_key, end_key)]
    rest = score, weigh or Hook(None), epilogue, storer(out, queries, value_depth)
    hooks = (*loads, *span, *rest)
    extents, how = (batch, queries, keys), DOTS[dot]
    depths = block_for(depth, 2 * depth, 16), block_for(value_depth, 2 * value_depth, 16)
    row_bytes = max(depths) * max(how.bytes, *(load.widest for load in loads[1:]))
    sizes = [*map(capacity, extents)]
    tile = recorder.choose(
        ("attention", *sizes, *depths, dot, *loads, *rest),
        candidates(recorder.target, sizes[0], sizes[1], sizes[2], row_bytes, how),
    )
    recorder.launch(
        attention_kernel,
        capacity(batch) * blocks(queries, tile.queries),
        *(
            extents,
            diagonal if capacity(keys) > tile.keys else None,
            *(hook.args for hook in hooks),
            *(hook.function for hook in hooks),
        ),
        *(how.dtype, how.precision, zeroed, tile.queries, tile.keys, *depths),
        num_warps=tile.warps,
        # Where shared memory is small, float32 queries leave no room for another buffer.
        num_stages=recorder.target.num_stages(tile.stages) if how.bytes <= 2 else tile.stages,
    )
