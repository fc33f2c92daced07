"""Attention on sm_90, by warp specialization (FlashAttention-3). Its plain twin is in `flash.py`.

Each consumer takes 64 queries, and all share the producer's loads. A consumer works out one tile's softmax while the
tensor cores sum the values of the tile before. The scores are only scaled, and masked beyond a causal diagonal.
"""

import math
from collections.abc import Sequence

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper

from ..core.bands import place_tile
from ..core.deferred import is_deferrable
from ..core.dots import Dot
from ..core.hopper import (
    DESCRIPTOR_BYTES,
    buffers_for,
    claim,
    consumer_registers,
    coordinates,
    describe,
    fill,
    in_vectors,
    place_of,
    release,
    result_layout,
    ring_of,
    starts,
    suits_gluon,
    take,
)
from ..core.launch import Extent, Hook, Recorder, Target, block_for, blocks, capacity, triton_type
from ..core.numerics import column_pairs
from ..core.table import fetch_all, wait_for_inputs
from ..core.tma import NARROW_TYPES
from .softmax import finite_max, less_max, normalized
from .specialized_tiles import KEYS, QUERIES, SpecializedTile, padded_depth

L2_BYTES = 2**25
"""How much of keys and values can stay in the cache."""
_QUERIES, _KEYS = gl.constexpr(QUERIES), gl.constexpr(KEYS)


@gluon.jit
def _lane(turn):
    """Programs take tiles from first to last and then back, which evens out the work under a causal mask."""
    return gl.where(turn % 2 == 0, gl.program_id(0), gl.num_programs(0) - 1 - gl.program_id(0))


@gluon.jit
def _turns(extents, ROWS: gl.constexpr):
    """How many tiles this program has."""
    tiles = gl.cast(extents[0] * gl.cdiv(extents[1], ROWS), gl.int32)
    rounds = tiles // gl.num_programs(0)
    return rounds + (_lane(rounds) < tiles % gl.num_programs(0))


@gluon.jit
def _end_of_keys(query, extents):
    """Of those that it sees."""
    return gl.minimum(extents[2], query + extents[3] + 1) if len(extents) > 3 else extents[2]


@gluon.jit
def _work(turn, extents, ROWS: gl.constexpr, BAND: gl.constexpr, INDEX: gl.constexpr):
    """A tile's head, first query and steps. The last queries go first, and with no keys there is still one step."""
    batches, tiles = gl.cast(extents[0], gl.int32), gl.cast(gl.cdiv(extents[1], ROWS), gl.int32)
    batch, later = place_tile(turn * gl.num_programs(0) + _lane(turn), batches, tiles, BAND)
    top = (tiles - 1 - later).to(INDEX) * ROWS
    return batch.to(INDEX), top, gl.maximum(gl.cdiv(_end_of_keys(top + ROWS - 1, extents), _KEYS), 1).to(gl.int32)


@gluon.jit
def _produce(
    extents, depths, rings, q_args, k_args, v_args, LOAD_Q: gl.constexpr, LOAD_K: gl.constexpr, LOAD_V: gl.constexpr,
    ROWS: gl.constexpr, BAND: gl.constexpr, INDEX: gl.constexpr,
):  # fmt: skip
    q_ring, k_ring, v_ring = rings
    if len(q_ring):
        q = (describe(LOAD_Q, extents[1], depths[0], q_args, q_ring[0][0], INDEX),) * len(q_ring[0])
    k = (describe(LOAD_K, extents[2], depths[0], k_args, k_ring[0][0], INDEX),)
    v = (describe(LOAD_V, extents[2], depths[1], v_args, v_ring[0][0], INDEX),)
    count = 0
    wait_for_inputs()
    for turn in range(_turns(extents, ROWS)):
        batch, top, steps = _work(turn, extents, ROWS, BAND, INDEX)
        if len(q_ring):
            fill(*claim(q_ring, turn), q, starts(top.to(gl.int32), q), 0, place_of(LOAD_Q, batch, q_args))
        for step in range(steps):
            first = ((steps - 1 - step) * _KEYS,)
            fill(*claim(k_ring, count + step), k, first, 0, place_of(LOAD_K, batch, k_args))
            fill(*claim(v_ring, count + step), v, first, 0, place_of(LOAD_V, batch, v_args))
        count += steps


@gluon.constexpr_function
def _power_of_two_above(x):
    return 2.0 ** math.ceil(math.log2(x))


@gluon.jit
def _weighed(scores, state, FACTOR: gl.constexpr):
    """A step of the online softmax, with one multiply-add for each score. `peak` is the greatest, times the factor.

    The rounding of a huge peak could make its weight overflow. A power of two rounds nothing, and at that size it moves
    the weights no more than the rounding of the scores does.
    """
    row_max, peak, total = state
    row_max = gl.maximum(row_max, gl.max(scores, 1)[:, None])
    factor = gl.where(gl.abs(row_max) < 2**24 / FACTOR, FACTOR, _power_of_two_above(FACTOR))
    new_peak = row_max * factor
    weights = gl.exp2(gl.fma(scores, factor, finite_max(new_peak) * -1.0))
    decay = gl.exp2(less_max(peak, finite_max(new_peak)))
    return weights, decay, (row_max, new_peak, total * decay + gl.sum(weights, 1)[:, None])


@gluon.jit
def _in_pairs(weights, DOT: gl.constexpr):
    """Rounded, two to a word. A loop would carry each half in a register of its own."""
    CODE: gl.constexpr = "cvt.rn.f16x2.f32 $0, $2, $1;" if gl.float16 == DOT else "cvt.rn.bf16x2.f32 $0, $2, $1;"
    return gl.inline_asm_elementwise(CODE, "=r,r,r", column_pairs(weights), gl.int32, is_pure=False, pack=1)


@gluon.jit
def _plus_values(acc, pairs, v):
    """It only starts the product."""
    halves = gl.join(pairs.to(gl.int16), (pairs >> 16).to(gl.int16)).to(v.dtype, bitcast=True)
    weights = gl.convert_layout(gl.reshape(halves, (_QUERIES, _KEYS)), gl.DotOperandLayout(0, acc.type.layout, 2))
    return hopper.warpgroup_mma(weights, v, acc, is_async=True)


@gluon.jit
def _masked(scores, ends, step):
    """`ends` has the end of each query's keys."""
    _, key = coordinates(scores, 0, 0)
    return gl.where(key < ends - step * _KEYS, scores, float("-inf"))


@gluon.jit
def _attend(q, rings, turn, first, steps, top, extents, FACTOR: gl.constexpr):
    """The state of `softmax.py` after all the keys, which come in the stages from `first` on, last step first."""
    q_ring, k_ring, v_ring = rings
    blank = gl.full((_QUERIES, _KEYS), 0, gl.float32, result_layout(_KEYS, q.dtype))
    acc = gl.full((_QUERIES, q.shape[1]), 0, gl.float32, result_layout(q.shape[1], q.dtype))
    scores = hopper.warpgroup_mma(q, take(k_ring, first)[0].permute((1, 0)), blank, use_acc=False)
    release(k_ring, first)
    ends = _end_of_keys(coordinates(scores, top, 0)[0], extents)
    none = gl.full((_QUERIES, 1), float("-inf"), gl.float32, blank.type.layout)
    weights, _, state = _weighed(_masked(scores, ends, steps - 1), (none, none, gl.full_like(none, 0)), FACTOR)
    pairs, last = _in_pairs(weights, q.dtype), first + steps - 1
    # Steps that cross the diagonal have a loop of their own, as with a branch ptxas waits for both products at once.
    IS_CAUSAL: gl.constexpr = len(extents) > 3
    clear = gl.maximum(last - gl.cast(_end_of_keys(top, extents) // _KEYS, gl.int32), first) if IS_CAUSAL else first
    for IS_CLEAR in gl.static_range(1 - IS_CAUSAL, 2):
        for count in range(clear if IS_CLEAR else first, last if IS_CLEAR else clear):
            k, v = take(k_ring, count + 1)[0], take(v_ring, count)[0]
            scoring = hopper.warpgroup_mma(q, k.permute((1, 0)), blank, use_acc=False, is_async=True)
            summing = _plus_values(acc, pairs, v)
            scores = hopper.warpgroup_mma_wait(1, (scoring,))
            release(k_ring, count + 1)
            logits = scores if IS_CLEAR else _masked(scores, ends, last - count - 1)
            weights, decay, state = _weighed(logits, state, FACTOR)
            take(v_ring, count)  # This waits for nothing, but its branch keeps ptxas from moving the softmax below.
            acc = hopper.warpgroup_mma_wait(0, (summing,))
            release(v_ring, count)
            acc, pairs = acc * gl.convert_layout(decay, acc.type.layout), _in_pairs(weights, q.dtype)
    if len(q_ring):
        release(q_ring, turn)
    acc = hopper.warpgroup_mma_wait(0, (_plus_values(acc, pairs, take(v_ring, last)[0]),))
    release(v_ring, last)
    return state[0], gl.convert_layout(state[2], acc.type.layout), acc


@gluon.jit
def _computed(q, LOAD_Q: gl.constexpr, batch, top, q_args):
    """The buffer, with the queries of a hook that does more than copy them, such as a rotary embedding."""
    like = in_vectors(q)
    row, col = coordinates(like, top, gl.cast(0, top.dtype))
    q.store(gl.broadcast(LOAD_Q(batch, row, col, q_args).to(q.dtype), like)[0])
    hopper.fence_async_shared()
    return q


@gluon.jit
def _consume(
    extents, rings, q_args, epilogue_args, store_args,
    LOAD_Q: gl.constexpr, EPILOGUE: gl.constexpr, STORE: gl.constexpr, FACTOR: gl.constexpr, ZEROED: gl.constexpr,
    OUT: gl.constexpr, ROWS: gl.constexpr, BAND: gl.constexpr, CONSUMER: gl.constexpr, INDEX: gl.constexpr,
):  # fmt: skip
    count, k = 0, rings[1][0][0]
    q = () if len(rings[0]) else buffers_for(k.dtype, 1, _QUERIES, k.shape[2]).index(0)
    wait_for_inputs()
    for turn in range(_turns(extents, ROWS)):
        batch, top, steps = _work(turn, extents, ROWS, BAND, INDEX)
        top += CONSUMER * _QUERIES
        queries = take(rings[0], turn)[CONSUMER] if len(rings[0]) else _computed(q, LOAD_Q, batch, top, q_args)
        acc = normalized(_attend(queries, rings, turn, count, steps, top, extents, FACTOR), extents[2], ZEROED)
        row, col = coordinates(acc, top, gl.cast(0, INDEX))
        result = gl.broadcast(EPILOGUE(acc, batch, row, col, epilogue_args), acc)[0]
        if OUT is not None:  # A trip through shared memory takes less time than narrow stores would.
            result = gl.convert_layout(result.to(OUT), in_vectors(result.to(OUT)).type.layout)
        STORE(result, batch, *coordinates(result, top, gl.cast(0, INDEX)), store_args)
        count += steps


@gluon.jit
def specialized_attention_kernel(
    extents, depths, q_args, k_args, v_args, epilogue_args, store_args,
    LOAD_Q: gl.constexpr, LOAD_K: gl.constexpr, LOAD_V: gl.constexpr, EPILOGUE: gl.constexpr, STORE: gl.constexpr,
    DOT: gl.constexpr, OUT: gl.constexpr, FACTOR: gl.constexpr, ZEROED: gl.constexpr, DEPTH: gl.constexpr,
    BAND: gl.constexpr, COPIES_Q: gl.constexpr, CONSUMERS: gl.constexpr, STAGES: gl.constexpr, INDEX: gl.constexpr,
):  # fmt: skip
    """A program for each SM. `extents` end with the diagonal, if any. A score times `FACTOR` is its logit in base 2."""
    ROWS: gl.constexpr = CONSUMERS * _QUERIES
    extents, q_args, k_args, v_args = fetch_all(extents), fetch_all(q_args), fetch_all(k_args), fetch_all(v_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    q = [buffers_for(DOT, 128 // DEPTH, _QUERIES, DEPTH) for _ in (0, 1, 2)[: CONSUMERS * COPIES_Q]]
    k, v = (buffers_for(DOT, STAGES, _KEYS, DEPTH),), (buffers_for(DOT, STAGES, _KEYS, DEPTH),)
    rings = [ring_of(buffers, 1, CONSUMERS) if len(buffers) else () for buffers in (q, k, v)]
    gl.warp_specialize(
        [
            (_produce, (extents, depths, rings, q_args, k_args, v_args, LOAD_Q, LOAD_K, LOAD_V, ROWS, BAND, INDEX))
            if ROLE == 0 else (_consume, (
                extents, rings, q_args, epilogue_args, store_args,
                LOAD_Q, EPILOGUE, STORE, FACTOR, ZEROED, OUT, ROWS, BAND, gl.constexpr(ROLE - 1), INDEX,
            ))
            for ROLE in (0, 1, 2, 3)[: 1 + CONSUMERS]
        ],
        (4, 4, 4)[:CONSUMERS],
        consumer_registers(CONSUMERS),
    )  # fmt: skip


def suits(target: Target, hooks: Sequence[Hook]) -> bool:
    """Given those of `attention`. The consumers can compute their queries, but TMA must load the keys and values."""
    return suits_gluon(target, *hooks) and all(map(is_deferrable, hooks[1:3]))


def attention(
    recorder: Recorder,
    tile: SpecializedTile,
    extents: tuple[Extent, ...],
    depths: tuple[int, int],
    hooks: Sequence[Hook],
    dot: Dot,
    scale: float,
    zeroed: str,
    group: int,
) -> None:
    """The hooks are those of `q`, `k`, `v`, the epilogue and the result."""
    batch, queries, keys, *diagonal = map(capacity, extents)
    # Under a causal mask, all heads' longest tiles go first, unless their keys would then be loaded again and again.
    fits_l2 = blocks(batch, group) * keys * sum(depths) * dot.bytes <= L2_BYTES
    band = block_for(batch, 2 * batch) if diagonal and (fits_l2 or 2 * batch <= recorder.target.num_sms) else 1
    out = hooks[-1].tensors[-1].dtype
    recorder.launch(
        specialized_attention_kernel,
        min(batch * blocks(queries, tile.consumers * QUERIES), recorder.target.resident),
        *(extents, depths, *(hook.args for hook in hooks), *(hook.function for hook in hooks)),
        *(dot.dtype, triton_type(out) if out in NARROW_TYPES else None, scale * math.log2(math.e), zeroed),
        *(padded_depth(depths), band, is_deferrable(hooks[0]), *tile),
        workspace=3 * DESCRIPTOR_BYTES,
    )
