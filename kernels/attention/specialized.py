"""Long attention with no mask on sm_90, by warp specialization (FlashAttention-3). Its plain twin is in `flash.py`.

TMA cannot call a hook, so a first launch packs the keys and values. Then each consumer takes 64 queries, and all share
the producer's loads. A consumer works out one tile's softmax while the tensor cores sum the values of the tile before.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper

from ..core.dots import Dot
from ..core.hopper import consumer_registers, coordinates, fill, release, result_layout, ring_for, take
from ..core.launch import Blocks, Extent, Hook, Recorder, Target, blocks, capacity
from ..core.numerics import column_pairs
from ..core.table import fetch_all, wait_for_inputs
from .softmax import finite_max, less_max, normalized

QUERIES, KEYS, PACKED_KEYS = 64, 128, 32
"""For a consumer, for a step, and for a program of the first launch."""
_QUERIES, _KEYS, _PACKED_KEYS = map(tl.constexpr, (QUERIES, KEYS, PACKED_KEYS))


@triton.jit
def _steps(keys):
    """With no keys there is still one, all of which is masked."""
    return tl.cast(tl.maximum(tl.cdiv(keys, _KEYS), 1), tl.int32)


@triton.jit
def pack_keys_kernel(
    extents, k_args, v_args, k_ptr, v_ptr, LOAD_K: tl.constexpr, LOAD_V: tl.constexpr,
    GROUP: tl.constexpr, SPAN: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Each group of heads gets `SPAN` rows of `WIDTH`, with zeros from its last key to the end of that step."""
    batches, _, keys = fetch_all(extents)
    k_args, v_args = fetch_all(k_args), fetch_all(v_args)
    first = tl.program_id(0).to(INDEX) * _PACKED_KEYS
    leader, place = first // SPAN * GROUP, tl.arange(0, _PACKED_KEYS)[:, None]
    col = tl.arange(0, DEPTH)[None, :].to(INDEX)
    wait_for_inputs()
    if (leader >= batches) | (first % SPAN >= _steps(keys) * _KEYS):
        return
    k, v = LOAD_K(leader, first % SPAN + place, col, k_args), LOAD_V(leader, first % SPAN + place, col, v_args)
    tl.store(k_ptr + (first + place) * WIDTH + col, k, col < WIDTH)
    tl.store(v_ptr + (first + place) * WIDTH + col, v, col < WIDTH)


@gluon.jit
def _produce(extents, rings, packed, GROUP: gl.constexpr, SPAN: gl.constexpr, CONSUMERS: gl.constexpr):
    """The last step's keys go first, so that the loop over the others needs no mask."""
    batches, queries, keys = extents
    tiles, steps, count = gl.cast(gl.cdiv(queries, CONSUMERS * _QUERIES), gl.int32), _steps(keys), 0
    wait_for_inputs()
    for tile in range(gl.program_id(0), gl.cast(batches, gl.int32) * tiles, gl.num_programs(0)):
        for step in range(steps):
            row = tile // tiles // GROUP * SPAN + (steps - 1 - step) * _KEYS
            fill(rings[0], count + step, packed[:1], (row,), 0)
            fill(rings[1], count + step, packed[1:], (row,), 0)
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
def _attend(q, rings, first, keys, FACTOR: gl.constexpr):
    """The state of `softmax.py` after all the keys, which come in the stages from `first` on."""
    k_ring, v_ring = rings
    blank = gl.full((_QUERIES, _KEYS), 0, gl.float32, result_layout(_KEYS, q.dtype))
    acc = gl.full((_QUERIES, q.shape[1]), 0, gl.float32, result_layout(q.shape[1], q.dtype))
    scores = hopper.warpgroup_mma(q, take(k_ring, first)[0].permute((1, 0)), blank, use_acc=False)
    release(k_ring, first)
    _, key = coordinates(scores, 0, (_steps(keys) - 1) * _KEYS)
    none = gl.full((_QUERIES, 1), float("-inf"), gl.float32, blank.type.layout)
    state = none, none, gl.full_like(none, 0)
    weights, _, state = _weighed(gl.where(key < keys, scores, float("-inf")), state, FACTOR)
    pairs, last = _in_pairs(weights, q.dtype), first + _steps(keys) - 1
    for count in range(first, last):
        k, v = take(k_ring, count + 1)[0], take(v_ring, count)[0]
        scoring = hopper.warpgroup_mma(q, k.permute((1, 0)), blank, use_acc=False, is_async=True)
        summing = _plus_values(acc, pairs, v)
        scores = hopper.warpgroup_mma_wait(1, (scoring,))
        release(k_ring, count + 1)
        weights, decay, state = _weighed(scores, state, FACTOR)
        take(v_ring, count)  # This waits for nothing, but its branch keeps ptxas from moving the softmax below.
        acc = hopper.warpgroup_mma_wait(0, (summing,))
        release(v_ring, count)
        acc, pairs = acc * gl.convert_layout(decay, acc.type.layout), _in_pairs(weights, q.dtype)
    acc = hopper.warpgroup_mma_wait(0, (_plus_values(acc, pairs, take(v_ring, last)[0]),))
    release(v_ring, last)
    return state[0], gl.convert_layout(state[2], acc.type.layout), acc


@gluon.jit
def _consume(
    extents, rings, q_args, epilogue_args, store_args,
    LOAD_Q: gl.constexpr, EPILOGUE: gl.constexpr, STORE: gl.constexpr, FACTOR: gl.constexpr, ZEROED: gl.constexpr,
    CONSUMERS: gl.constexpr, CONSUMER: gl.constexpr, INDEX: gl.constexpr,
):  # fmt: skip
    batches, queries, keys = extents
    k = rings[0][0][0]
    DEPTH: gl.constexpr = k.shape[2]
    q = gl.allocate_shared_memory(k.dtype, [_QUERIES, DEPTH], k.layout)
    BY_ROWS: gl.constexpr = gl.BlockedLayout([1, 8], [256 // DEPTH, DEPTH // 8], [4, 1], [1, 0])
    loaded = gl.full((_QUERIES, DEPTH), 0, k.dtype, BY_ROWS)
    tiles, count = gl.cast(gl.cdiv(queries, CONSUMERS * _QUERIES), gl.int32), 0
    wait_for_inputs()
    for tile in range(gl.program_id(0), gl.cast(batches, gl.int32) * tiles, gl.num_programs(0)):
        batch, top = (tile // tiles).to(INDEX), (tile % tiles * CONSUMERS + CONSUMER).to(INDEX) * _QUERIES
        token, depth = coordinates(loaded, top, gl.cast(0, INDEX))
        q.store(gl.broadcast(LOAD_Q(batch, token, depth, q_args).to(k.dtype), loaded)[0])
        hopper.fence_async_shared()
        state = _attend(q, rings, count, keys, FACTOR)
        row, col = coordinates(state[2], top, gl.cast(0, INDEX))
        if ZEROED == "":  # `normalized` would make a tile that has no layout.
            acc = gl.where(keys == 0, 0.0, state[2] * (1 / state[1]))
        else:
            acc = normalized(state, row, keys, ZEROED)
        STORE(EPILOGUE(acc, batch, row, col, epilogue_args), batch, row, col, store_args)
        count += _steps(keys)


@gluon.jit
def specialized_attention_kernel(
    extents, q_args, epilogue_args, store_args, packed,
    LOAD_Q: gl.constexpr, EPILOGUE: gl.constexpr, STORE: gl.constexpr, FACTOR: gl.constexpr, ZEROED: gl.constexpr,
    GROUP: gl.constexpr, SPAN: gl.constexpr, CONSUMERS: gl.constexpr, STAGES: gl.constexpr, INDEX: gl.constexpr,
):  # fmt: skip
    """A program for each SM. A score times `FACTOR` is its logit in base 2."""
    extents, q_args = fetch_all(extents), fetch_all(q_args)
    epilogue_args, store_args = fetch_all(epilogue_args), fetch_all(store_args)
    rings = ring_for(packed[:1], STAGES, CONSUMERS), ring_for(packed[1:], STAGES, CONSUMERS)
    gl.warp_specialize(
        [
            (_produce, (extents, rings, packed, GROUP, SPAN, CONSUMERS)) if ROLE == 0 else (_consume, (
                extents, rings, q_args, epilogue_args, store_args, LOAD_Q, EPILOGUE, STORE,
                FACTOR, ZEROED, CONSUMERS, gl.constexpr(ROLE - 1), INDEX,
            ))
            for ROLE in (0, 1, 2, 3)[: 1 + CONSUMERS]
        ],
        (4, 4, 4)[:CONSUMERS],
        consumer_registers(CONSUMERS),
    )  # fmt: skip


class SpecializedTile(NamedTuple):
    consumers: int
    stages: int


def _width(depths: tuple[int, int]) -> int:
    """Of a packed row. TMA wants a multiple of 16 bytes, and fills the rest of a block with zeros."""
    return 8 * blocks(max(depths), 8)


def _depth(depths: tuple[int, int]) -> int:
    return 64 * blocks(max(depths), 64)


class Costs(NamedTuple):
    """In microseconds on an H100, for heads of one size."""

    plain_step: float
    """For 64 queries and as many keys as a step has here."""
    steps: dict[int, float]
    """By the number of consumers."""


_COSTS = {64: Costs(0.78, {2: 1.27, 3: 1.5}), 128: Costs(1.2, {2: 1.62})}
_TILE_TIME, _PACKING_TIME, _PACKED_BYTES_RATE = 3.4, 2.5, 3e6


def candidates(
    target: Target, sizes: Sequence[int], depths: tuple[int, int], group: int
) -> tuple[list[SpecializedTile], bool]:
    """The best first, and whether that should beat the plain kernel."""
    (batch, queries, keys), costs = sizes, _COSTS.get(_depth(depths))
    if costs is None or keys <= 2 * KEYS:
        return [], False

    def time(rows: int, step: float, ends: float) -> float:
        return blocks(batch * blocks(queries, rows), target.num_sms) * (blocks(keys, KEYS) * step + ends)

    times = {consumers: time(consumers * QUERIES, step, _TILE_TIME) for consumers, step in costs.steps.items()}
    packing = _PACKING_TIME + 8 * blocks(batch, group) * keys * _width(depths) / _PACKED_BYTES_RATE
    tiles = [SpecializedTile(consumers, 3) for consumers in sorted(times, key=times.__getitem__)]
    return tiles, min(times.values()) + packing < time(QUERIES, costs.plain_step, 1)


def attention(
    recorder: Recorder,
    choose: Callable[[], Any],
    extents: tuple[Extent, Extent, Extent],
    hooks: Sequence[Hook],
    dot: Dot,
    scale: float,
    zeroed: str,
    group: int,
    depths: tuple[int, int],
) -> None:
    """The hooks are those of `q`, `k`, `v`, the epilogue and the result."""
    (batch, queries, keys), (q, k, v, epilogue, store) = extents, hooks
    span, width, depth = KEYS * blocks(keys, KEYS), _width(depths), _depth(depths)
    rows = blocks(batch, group) * span
    packed = [recorder.scratch(rows * width, dot.storage) for _ in (k, v)]
    arguments = extents, k.args, v.args, *packed, k.function, v.function
    recorder.launch(pack_keys_kernel, rows // PACKED_KEYS, *arguments, group, span, width, depth)
    tile = choose()  # Tuning then counts both launches towards the tile.
    described = tuple(Blocks(each, width, (KEYS, depth), for_gluon=True) for each in packed)
    recorder.launch(
        specialized_attention_kernel,
        min(capacity(batch) * blocks(queries, tile.consumers * QUERIES), recorder.target.resident),
        *(extents, q.args, epilogue.args, store.args, described, q.function, epilogue.function, store.function),
        *(scale * math.log2(math.e), zeroed, group, span, *tile),
    )
