"""Large products and convolutions on sm_90, by warp specialization. The plain twins are in `tiled.py`.

There is a program for each SM. In the *ping-pong* schedule two consumers take its tiles in turn, so that one runs the
epilogue while the other has the tensor cores. In the *cooperative* one, two or three each take 64 rows of one tile.
That gives heights such as 192, which fill the last wave where no power of two does.
"""

from collections.abc import Sequence

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from ..core.arrival import arrives_last
from ..core.bands import place_tile
from ..core.deferred import deferrable_loader, is_deferrable
from ..core.dots import DOTS
from ..core.hopper import (
    GATHERERS,
    as_block_of,
    barriers,
    buffers_for,
    claim,
    consumer_registers,
    coordinates,
    discard,
    fill,
    gather,
    gathered,
    release,
    result_layout,
    ring_of,
    starts,
    store_block,
    suits_gluon,
    take,
)
from ..core.launch import Blocks, Hook, Recorder
from ..core.numerics import column_pairs
from ..core.prefetch import prefetch, worth_prefetching
from ..core.table import fetch_all, wait_for_inputs
from ..core.tma import NARROW_TYPES, suits_tma
from .product import Product
from .specialized_tiles import STEP_BYTES, SpecializedTile, column_blocks, strip_columns
from .split_k import scratch_for, sum_of_splits
from .tiles import Problem, tiles_of


@gluon.jit
def _turns(extents, M: gl.constexpr, N: gl.constexpr, SPLIT_K: gl.constexpr):
    """How many tiles, or splits of one, this program has."""
    m, n, _ = extents
    return gl.cdiv(gl.cast(gl.cdiv(m, M) * gl.cdiv(n, N) * SPLIT_K, gl.int32) - gl.program_id(0), gl.num_programs(0))


@gluon.jit
def _steps(extents, ring, SPLIT_K: gl.constexpr):
    """How many stages the operands of each take."""
    return gl.cast(gl.cdiv(extents[2], ring[0][0].shape[2] * SPLIT_K), gl.int32)


@gluon.jit
def _work(turn, extents, M: gl.constexpr, N: gl.constexpr, SPLIT_K: gl.constexpr):
    """The tile's number, the split, and the tile's corner."""
    m, n, _ = extents
    number = gl.program_id(0) + turn * gl.num_programs(0)
    tile_m, tile_n = place_tile(number // SPLIT_K, gl.cast(gl.cdiv(m, M), gl.int32), gl.cast(gl.cdiv(n, N), gl.int32))
    return number // SPLIT_K, number % SPLIT_K, tile_m * M, tile_n * N


@gluon.jit
def _produce(
    extents, ring, a_args, a_blocks, b_blocks, residual_blocks, LOAD_A: gl.constexpr, M: gl.constexpr, N: gl.constexpr,
    SHARERS: gl.constexpr, SPLIT_K: gl.constexpr, RESIDUAL_STEPS: gl.constexpr, INDEX: gl.constexpr,
):  # fmt: skip
    """After a tile's operands comes its residual, with a stage for each strip, in the place of `a`."""
    steps = _steps(extents, ring, SPLIT_K)
    wait_for_inputs()
    for turn in range(_turns(extents, M, N, SPLIT_K)):
        _, split, top, left = _work(turn, extents, M, N, SPLIT_K)
        first = turn * (steps + RESIDUAL_STEPS)
        for step in range(steps):
            blocks, full = claim(ring, first + step)
            start = (split * steps + step) * b_blocks[0].block_shape[1]
            if LOAD_A is None:
                fill(blocks, full, a_blocks + b_blocks, starts(top, a_blocks) + starts(left, b_blocks), start)
            else:
                fill(blocks[SHARERS:], full, b_blocks, starts(left, b_blocks), start)
                gather(blocks[:SHARERS], full, LOAD_A, gl.cast(0, INDEX), top.to(INDEX), start.to(INDEX), a_args)
        for STRIP in gl.static_range(RESIDUAL_STEPS):
            places, filled = claim(ring, first + steps + STRIP)
            strip_left = left + STRIP * N // RESIDUAL_STEPS
            fill(places[:SHARERS], filled, residual_blocks, starts(top, residual_blocks), strip_left)
            if LOAD_A is not None:
                gathered(filled)


@gluon.jit
def _awaited(sums, LEFT_RUNNING: gl.constexpr):
    done = hopper.warpgroup_mma_wait(LEFT_RUNNING, sums)
    return done if len(sums) > 1 else (done,)


@gluon.jit
def _zero_sums(a, b):
    """For the buffers of two operands."""
    ACC: gl.constexpr = gl.int32 if a.dtype.is_int() else gl.float32
    return gl.full((a.shape[1], b.shape[1]), 0, ACC, result_layout(b.shape[1], a.dtype))


@gluon.jit
def _multiply(ring, first, steps, SHARE: gl.constexpr, SHARERS: gl.constexpr):
    """The sum for each block of columns. The last step's products are still running, and its stage is not released."""
    sums = [_zero_sums(ring[0][0], buffers) for buffers in ring[0][SHARERS:]]
    for count in range(first, first + steps):
        stage, more = take(ring, count), ()
        for PLACE in gl.static_range(len(sums)):
            a, b = stage[SHARE], stage[SHARERS + PLACE].permute((1, 0))
            if a.dtype == gl.float8e4nv:  # As in `plus_product`.
                more += (sums[PLACE] + hopper.warpgroup_mma(a, b, gl.zeros_like(sums[PLACE]), use_acc=False),)
            else:
                more += (hopper.warpgroup_mma(a, b, sums[PLACE], is_async=True),)
        sums = _awaited(more, len(sums))
        release(ring, count - 1, count > first)
    return sums


@gluon.jit
def _reduce_split_k(sums, scratch, tile, split, AREA: gl.constexpr, SPLIT_K: gl.constexpr):
    """As `reduce_split_k`, for a consumer's blocks of columns."""
    pointers = ()
    for PLACE in gl.static_range(len(sums)):
        row, col = coordinates(sums[PLACE], 0, 0)
        lanes = (col // 8 * row.numel + row) * 8 + col % 8  # What a warp stores at once then lies together.
        pointers += (scratch[0] + tile * SPLIT_K * AREA + PLACE * sums[0].numel + lanes,)
        gl.store(pointers[PLACE] + split * AREA, sums[PLACE])
    is_last = arrives_last(scratch[1] + tile, SPLIT_K)
    if is_last:
        sums = [sum_of_splits(each, AREA, SPLIT_K) for each in pointers]
    return sums, is_last


@gluon.jit
def _strips(acc, COLS: gl.constexpr):
    """Its columns in blocks of this many. No value leaves its thread."""
    if acc.shape[1] > COLS:
        first, second = gl.split(gl.permute(gl.reshape(acc, (acc.shape[0], 2, acc.shape[1] // 2)), (0, 2, 1)))
        return _strips(first, COLS) + _strips(second, COLS)
    else:
        return (gl.convert_layout(acc, result_layout(COLS, gl.float16), assert_trivial=True),)


@gluon.jit
def _finish(
    sums, top, left, ring, first, residual_blocks, out_blocks, buffers, epilogue_args,
    EPILOGUE: gl.constexpr, SHRINK: gl.constexpr, SHARE: gl.constexpr,
):  # fmt: skip
    """A strip at a time, through the buffers in turn. The epilogue makes one column of each `SHRINK`.

    Unrolled, a long epilogue would spill. A loop cannot index registers, so the strips move up instead.
    """
    COLS: gl.constexpr = buffers.shape[2]
    strips = ()
    for PLACE in gl.static_range(len(sums)):
        strips += _strips(sums[PLACE], COLS * SHRINK)
    tma.store_wait(0)
    for number in range(len(strips)):
        start, like = left // SHRINK + number * COLS, column_pairs(strips[0])[0] if SHRINK > 1 else strips[0]
        row, col = coordinates(like, top, start)
        stages = [as_block_of(each, take(ring, first + number)[SHARE]) for each in residual_blocks[:1]]
        residual = [each.slice(0, COLS, 1).load(like.type.layout) for each in stages]
        result = EPILOGUE(strips[0], *residual, top * 0, row, col, epilogue_args)
        result = gl.broadcast(result, like)[0].to(buffers.dtype)
        tma.store_wait(buffers.shape[0] - 1)
        store_block(out_blocks, top, start, buffers.index(number % buffers.shape[0]), result)
        if len(residual):
            release(ring, first + number)
        strips = strips[1:] + strips[len(strips) - 1 :]


@gluon.jit
def _consume(
    extents, ring, go_ahead, scratch, residual_blocks, out_blocks, epilogue_args,
    EPILOGUE: gl.constexpr, SHRINK: gl.constexpr, M: gl.constexpr, N: gl.constexpr, OUT_BUFFERS: gl.constexpr,
    SHARERS: gl.constexpr, SPLIT_K: gl.constexpr, RESIDUAL_STEPS: gl.constexpr, CONSUMER: gl.constexpr,
    INDEX: gl.constexpr,
):  # fmt: skip
    SHARE: gl.constexpr = CONSUMER % SHARERS
    steps, buffers = _steps(extents, ring, SPLIT_K), buffers_for(out_blocks.dtype, OUT_BUFFERS, *out_blocks.block_shape)
    wait_for_inputs()
    for turn in range(CONSUMER // SHARERS, _turns(extents, M, N, SPLIT_K), 2 if SHARERS == 1 else 1):
        tile, split, top, left = _work(turn, extents, M, N, SPLIT_K)
        if SHARERS == 1:  # Each barrier flips once in two turns, and the first turn waits for nothing.
            mbarrier.wait(go_ahead.index(CONSUMER), (turn + 3) // 2 & 1)
        first = turn * (steps + RESIDUAL_STEPS)
        sums = _multiply(ring, first, steps, SHARE, SHARERS)
        if SHARERS == 1:
            for STRIP in gl.static_range(RESIDUAL_STEPS):  # The other consumer counts on all earlier stages being full.
                take(ring, first + steps + STRIP)
            mbarrier.arrive(go_ahead.index(1 - CONSUMER))
        sums = _awaited(sums, 0)
        release(ring, first + steps - 1)
        top, left = (top + SHARE * (M // SHARERS)).to(INDEX), left.to(INDEX)
        is_last = True
        if SPLIT_K > 1:
            sums, is_last = _reduce_split_k(sums, scratch, tile * SHARERS + SHARE, split, M * N // SHARERS, SPLIT_K)
        if is_last:
            _finish(
                sums, top, left, ring, first + steps, residual_blocks, out_blocks, buffers, epilogue_args,
                EPILOGUE, SHRINK, SHARE,
            )  # fmt: skip
        else:
            for STRIP in gl.static_range(RESIDUAL_STEPS):
                discard(ring, first + steps + STRIP)
    tma.store_wait(0)


@gluon.jit
def specialized_matmul_kernel(
    extents, a_args, epilogue_args, weights, scratch, a_blocks, b_blocks, residual_blocks, out_blocks,
    LOAD_A: gl.constexpr, EPILOGUE: gl.constexpr, SHRINK: gl.constexpr, M: gl.constexpr, N: gl.constexpr,
    SHARERS: gl.constexpr, STAGES: gl.constexpr, OUT_BUFFERS: gl.constexpr, SPLIT_K: gl.constexpr, INDEX: gl.constexpr,
):  # fmt: skip
    """`b_blocks` has a descriptor for each block of columns. `a_blocks` and `residual_blocks` have one for each sharer.

    With a `LOAD_A`, the producer gathers `a` instead. It then keeps the registers that the consumers' sums leave.
    """
    CONSUMERS: gl.constexpr = max(SHARERS, 2)
    DOT: gl.constexpr = b_blocks[0].dtype
    RESIDUAL_STEPS: gl.constexpr = N // out_blocks.block_shape[1] if len(residual_blocks) else 0
    prefetch(weights)
    extents, a_args, epilogue_args = fetch_all(extents), fetch_all(a_args), fetch_all(epilogue_args)
    go_ahead = barriers(2, 1) if SHARERS == 1 else ()
    a = [buffers_for(DOT, STAGES, M // SHARERS, b_blocks[0].block_shape[1]) for _ in (0, 1, 2)[:SHARERS]]
    b = [buffers_for(DOT, STAGES, *each.block_shape) for each in b_blocks]
    ring = ring_of(a + b, 1 if LOAD_A is None else 1 + GATHERERS, SHARERS)
    gl.warp_specialize(
        [
            (_produce, (
                extents, ring, a_args, a_blocks, b_blocks, residual_blocks,
                LOAD_A, M, N, SHARERS, SPLIT_K, RESIDUAL_STEPS, INDEX,
            )) if ROLE == 0 else (_consume, (
                extents, ring, go_ahead, scratch, residual_blocks, out_blocks, epilogue_args,
                EPILOGUE, SHRINK, M, N, OUT_BUFFERS, SHARERS, SPLIT_K, RESIDUAL_STEPS, gl.constexpr(ROLE - 1), INDEX,
            ))
            for ROLE in (0, 1, 2, 3)[: 1 + CONSUMERS]
        ],
        (4, 4, 4)[:CONSUMERS],
        consumer_registers(CONSUMERS, 256 if LOAD_A is None else M * N // SHARERS // 128 + 56),
    )  # fmt: skip


def _gatherer(product: Product) -> Hook:
    _, m, _, k = product.extents
    return deferrable_loader(product.a, m, k, DOTS[product.dot].storage)


def suits_specialized_kernel(recorder: Recorder, product: Product, moved: Sequence[bool]) -> bool:
    """TMA must move the result, `b` and any residual. The producer can also gather `a`."""
    if not (all(moved[1:]) and suits_gluon(recorder.target, product.epilogue)):
        return False
    residual, n = product.residual, product.extents[2]
    if residual is not None and not suits_tma(recorder, residual, n, NARROW_TYPES):
        return False
    return moved[0] or (suits_gluon(recorder.target, load_a := _gatherer(product)) and is_deferrable(load_a))


def specialized_matmul(recorder: Recorder, product: Product, problem: Problem, tile: SpecializedTile) -> None:
    rows, depth, how = tile.m // tile.sharers, STEP_BYTES // problem.dot.bytes, problem.dot
    load_a = _gatherer(product) if problem.tma_operands < 2 else Hook(None)
    a = [] if load_a.function else [Blocks(product.a, problem.k, (rows, depth), how.storage, for_gluon=True)]
    b = [Blocks(product.b, problem.k, (cols, depth), how.storage, for_gluon=True) for cols in column_blocks(tile.n)]
    residual = []
    if (matrix := product.residual) is not None:
        residual = [Blocks(matrix, problem.n, (rows, STEP_BYTES // matrix.dtype.itemsize), for_gluon=True)]
    out = Blocks(*product.matrices[2], (rows, strip_columns(tile.n, product.shrink)), for_gluon=True)
    tiles, weights = tiles_of(problem, tile), worth_prefetching(recorder.target, *product.hooks[1:3])
    recorder.launch(
        specialized_matmul_kernel,
        min(tiles * tile.split_k, recorder.target.resident),
        *(product.extents[1:], load_a.args, product.epilogue.args, weights),
        scratch_for(recorder, tiles, tile.m * tile.n, tile.split_k, how),
        *(tuple(a * tile.sharers), tuple(b), tuple(residual * tile.sharers), out),
        *(load_a.function, product.epilogue.function, product.shrink, *tile),
    )
