"""Flash attention: `weigh(softmax(score(q @ k.T))) @ v`, with no matrix of scores in memory."""

from typing import NamedTuple

import triton
import triton.language as tl

from ..core.deferred import deferrable_loader
from ..core.dense import UNCHANGED, Operand, loader, storer
from ..core.dots import DOTS, Dot
from ..core.launch import Extent, Hook, Recorder, Target, block_for, blocks, capacity
from ..core.table import fetch_all, wait_for_inputs
from ..specs import MIN_SKIPPING_KEYS
from . import few_queries, specialized, specialized_tiles
from .softmax import attend, less_max, logits_of, no_keys, normalized, quick_exp, sees_nothing, times, visible_tiles
from .specialized_tiles import SpecializedTile


@triton.jit
def scaled(scores, batch, query, key, args):
    return scores * args[0]


@triton.jit
def attention_kernel(
    extents, diagonal, q_args, k_args, v_args, first_args, end_args, visible_args,
    score_args, weigh_args, epilogue_args, store_args,
    LOAD_Q: tl.constexpr, LOAD_K: tl.constexpr, LOAD_V: tl.constexpr,
    LOAD_FIRST: tl.constexpr, LOAD_END: tl.constexpr, LOAD_VISIBLE: tl.constexpr,
    SCORE: tl.constexpr, WEIGH: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr,
    DOT: tl.constexpr, PRECISION: tl.constexpr, ZEROED: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, DEPTH: tl.constexpr, VALUE_DEPTH: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    batches, queries, keys = fetch_all(extents)
    q_args, k_args, v_args = fetch_all(q_args), fetch_all(k_args), fetch_all(v_args)
    first_args, end_args, visible_args = fetch_all(first_args), fetch_all(end_args), fetch_all(visible_args)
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
    state, tiles = no_keys(QUERIES, VALUE_DEPTH), tl.cdiv(keys, KEYS)
    first, last = visible_tiles(
        batch, row, first_row + QUERIES, queries, keys, diagonal, first_args, end_args, visible_args,
        LOAD_FIRST, LOAD_END, LOAD_VISIBLE, KEYS,
    )  # fmt: skip
    HAS_SPAN: tl.constexpr = LOAD_FIRST is not None or LOAD_VISIBLE is not None
    # Triton 3.6 drops a variable that a loop carries only for an inner loop's bounds, so each lap works out its own.
    for lap in range(3 if HAS_SPAN else 1 if diagonal is None else 2):
        begin, end = 0, tiles
        if diagonal is not None or HAS_SPAN:
            # The visible keys, and then if need be those after them, and those before.
            needs_all = sees_nothing(state, row < queries)
            begin = tl.where(lap == 0, first, tl.where(lap == 1, last, 0))
            end = tl.where(lap == 0, last, tl.where(needs_all, tl.where(lap == 1, tiles, first), 0))
        state = attend(
            state, q, batch, row, batch, begin, end, keys, k_args, v_args, score_args,
            LOAD_K, LOAD_V if WEIGH is None else None, SCORE, PRECISION, KEYS,
        )  # fmt: skip
    if WEIGH is None:
        acc = normalized(state, keys, ZEROED)
    else:
        row_max, total, acc = state
        # A hook on the weights needs them normalized, which takes a second pass. It may round them.
        for start in range(0, keys, KEYS):
            key = start + tl.arange(0, KEYS).to(INDEX)
            k = LOAD_K(batch, key[None, :], depth[:, None], k_args)
            logits = logits_of(q, k, batch, row, key[None, :], keys, score_args, SCORE, PRECISION)
            if tl.float32 == DOT:
                weights = tl.div_rn(tl.exp(less_max(logits, row_max)), total)
            else:
                weights = quick_exp(less_max(logits, row_max)) * tl.div_rn(1.0, total)
            weights = WEIGH(weights, batch, row, key[None, :], weigh_args)
            weights = tl.where(key[None, :] < keys, weights, 0.0)
            v = LOAD_V(batch, key[:, None], col, v_args)
            acc = times(weights.to(DOT), v, acc, PRECISION)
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

    lone_keys = block_for(keys, few_queries.held_keys(row_bytes), 16)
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
    visible: Operand | None = None,
    score: Hook | None = None,
    scale: float | None = None,
    weigh: Hook | None = None,
    zeroed: str = "",
    diagonal: Extent | None = None,
    group: int = 1,
    epilogue: Hook = UNCHANGED,
) -> None:
    """`q` is [batch, queries, depth], `k` is [batch, keys, depth] and `v` is [batch, keys, value_depth].

    A `scale` is positive, and says that a logit is just the product times that: everywhere if there is no `score`, and
    else up to a `diagonal` that is not negative. `zeroed` names the rows that give zeros: "nan" for any whose softmax
    is NaN, and "masked" for those whose logits are all -inf. That is free, while a `weigh` doubles the work.

    A `diagonal` says that `score` masks every key that is more than that many places after its query, and `first_key`
    and `end_key` that it masks all but that range. They are [batch, queries, 1]. In their place, `visible` is
    [batch, 1, keys], and false where it masks a key for all queries. Whole tiles of masked keys are skipped.

    Each `group` of neighbours in the batch has the same keys and values. A deferrable hook must load a
    plain matrix for each head, with its rows evenly apart.
    """
    if score is None:
        score, scale = (UNCHANGED, 1) if scale is None else (Hook(scaled, scale), scale)
    elif diagonal is None:
        scale = None
    operands = (q, queries, depth), (k, keys, depth), (v, keys, value_depth)
    loads = [loader(*each) for each in operands]
    may_skip = capacity(keys) >= MIN_SKIPPING_KEYS
    masks = (first_key, queries, 1), (end_key, queries, 1), (visible, 1, keys)
    span = [loader(each, rows, cols) if each is not None and may_skip else Hook(None) for each, rows, cols in masks]
    store = storer(out, queries, value_depth)
    rest = score, weigh or Hook(None), epilogue, store
    hooks = (*loads, *span, *rest)
    extents, how = (batch, queries, keys), DOTS[dot]
    depths = block_for(depth, 2 * depth, 16), block_for(value_depth, 2 * value_depth, 16)
    row_bytes = max(depths) * max(how.bytes, *(load.widest for load in loads[1:]))
    sizes = [*map(capacity, extents)]
    problem = *sizes, *depths, dot, *loads, *rest
    if weigh is None and few_queries.suits(recorder.target, sizes, group, row_bytes):
        taken = (*loads, *span, score, epilogue, store)
        few_queries.attention(recorder, problem, extents, diagonal, taken, how, zeroed, group, depths, row_bytes)
        return
    tiles: list[Tile | SpecializedTile] = [*candidates(recorder.target, sizes[0], sizes[1], sizes[2], row_bytes, how)]
    taken = *(deferrable_loader(*each, how.storage) for each in operands), epilogue, store
    if scale and weigh is None and how.bytes == 2 and specialized.suits(recorder.target, taken):
        is_causal = diagonal is not None
        others, is_better = specialized_tiles.candidates(recorder.target, sizes, depths, is_causal=is_causal)
        tiles = [*others, *tiles] if is_better else [*tiles, *others]
    if isinstance(tile := recorder.choose(("attention", *problem), tiles), SpecializedTile):
        bounds = extents if diagonal is None else (*extents, diagonal)
        specialized.attention(recorder, tile, bounds, (depth, value_depth), taken, how, scale or 1, zeroed, group)
        return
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
