"""Large products on sm_90, by warp specialization. The plain twin is `persistent_matmul_kernel`, in `tiled.py`.

There is a program for each SM. In the *ping-pong* schedule two consumers take its tiles in turn, so that one runs the
epilogue while the other has the tensor cores. In the *cooperative* one, two or three each take 64 rows of one tile.
That gives heights such as 192, which fill the last wave where no power of two does.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from ..core.dense import Operand, loader
from ..core.hopper import (
    barriers,
    buffers_for,
    consumer_registers,
    coordinates,
    fill,
    release,
    result_layout,
    ring_for,
    store_block,
    take,
)
from ..core.launch import Blocks, Extent, Hook, Recorder
from ..core.numerics import column_pairs
from ..core.prefetch import prefetch, worth_prefetching
from ..core.table import fetch_all, wait_for_inputs
from .specialized_tiles import STEP_BYTES, STRIP_COLUMNS, SpecializedTile, column_blocks
from .tiles import Problem, place_tile, tiles_of


@gluon.jit
def _turns(extents, M: gl.constexpr, N: gl.constexpr):
    """How many tiles this program has."""
    _, m, n, _ = extents
    return gl.cdiv(gl.cast(gl.cdiv(m, M) * gl.cdiv(n, N), gl.int32) - gl.program_id(0), gl.num_programs(0))


@gluon.jit
def _steps(extents, ring):
    """How many stages each tile takes."""
    return gl.cast(gl.cdiv(extents[3], ring[0][0].shape[2]), gl.int32)


@gluon.jit
def _corner(turn, extents, M: gl.constexpr, N: gl.constexpr):
    _, m, n, _ = extents
    tiles_m, tiles_n = gl.cast(gl.cdiv(m, M), gl.int32), gl.cast(gl.cdiv(n, N), gl.int32)
    tile_m, tile_n = place_tile(gl.program_id(0) + turn * gl.num_programs(0), tiles_m, tiles_n)
    return tile_m * M, tile_n * N


@gluon.jit
def _starts(first, operands):
    """Where each one's block starts, if they lie one after another."""
    starts = (first,)
    for PLACE in gl.static_range(len(operands) - 1):
        starts += (starts[PLACE] + operands[PLACE].block_shape[0],)
    return starts


@gluon.jit
def _produce(extents, ring, a_blocks, b_blocks, M: gl.constexpr, N: gl.constexpr):
    steps = _steps(extents, ring)
    wait_for_inputs()
    for turn in range(_turns(extents, M, N)):
        top, left = _corner(turn, extents, M, N)
        rows = _starts(top, a_blocks) + _starts(left, b_blocks)
        for step in range(steps):
            fill(ring, turn * steps + step, a_blocks + b_blocks, rows, step * a_blocks[0].block_shape[1])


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
def _strips(acc, COLS: gl.constexpr):
    """Its columns in blocks of this many. No value leaves its thread."""
    if acc.shape[1] > COLS:
        first, second = gl.split(gl.permute(gl.reshape(acc, (acc.shape[0], 2, acc.shape[1] // 2)), (0, 2, 1)))
        return _strips(first, COLS) + _strips(second, COLS)
    else:
        return (gl.convert_layout(acc, result_layout(COLS, gl.float16), assert_trivial=True),)


@gluon.jit
def _finish(sums, top, left, out_blocks, buffers, epilogue_args, EPILOGUE: gl.constexpr, SHRINK: gl.constexpr):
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
        result = gl.broadcast(EPILOGUE(strips[0], top * 0, row, col, epilogue_args), like)[0].to(buffers.dtype)
        tma.store_wait(buffers.shape[0] - 1)
        store_block(out_blocks, top, start, buffers.index(number % buffers.shape[0]), result)
        strips = strips[1:] + strips[len(strips) - 1 :]


@gluon.jit
def _consume(
    extents, ring, go_ahead, out_blocks, epilogue_args, EPILOGUE: gl.constexpr, SHRINK: gl.constexpr,
    M: gl.constexpr, N: gl.constexpr, OUT_BUFFERS: gl.constexpr, SHARERS: gl.constexpr, CONSUMER: gl.constexpr,
    INDEX: gl.constexpr,
):  # fmt: skip
    SHARE: gl.constexpr = CONSUMER % SHARERS
    steps, buffers = _steps(extents, ring), buffers_for(out_blocks, OUT_BUFFERS)
    wait_for_inputs()
    for turn in range(CONSUMER // SHARERS, _turns(extents, M, N), 2 if SHARERS == 1 else 1):
        top, left = _corner(turn, extents, M, N)
        if SHARERS == 1:  # Each barrier flips once in two turns, and the first turn waits for nothing.
            mbarrier.wait(go_ahead.index(CONSUMER), (turn + 3) // 2 & 1)
        sums = _multiply(ring, turn * steps, steps, SHARE, SHARERS)
        if SHARERS == 1:
            mbarrier.arrive(go_ahead.index(1 - CONSUMER))
        sums = _awaited(sums, 0)
        release(ring, (turn + 1) * steps - 1)
        top, left = (top + SHARE * (M // SHARERS)).to(INDEX), left.to(INDEX)
        _finish(sums, top, left, out_blocks, buffers, epilogue_args, EPILOGUE, SHRINK)
    tma.store_wait(0)


@gluon.jit
def specialized_matmul_kernel(
    extents, epilogue_args, weights, a_blocks, b_blocks, out_blocks,
    EPILOGUE: gl.constexpr, SHRINK: gl.constexpr, M: gl.constexpr, N: gl.constexpr,
    STAGES: gl.constexpr, OUT_BUFFERS: gl.constexpr, INDEX: gl.constexpr,
):  # fmt: skip
    """`a_blocks` has a descriptor for each sharer of a tile, and `b_blocks` one for each block of its columns."""
    SHARERS: gl.constexpr = len(a_blocks)
    CONSUMERS: gl.constexpr = max(SHARERS, 2)
    prefetch(weights)
    extents, epilogue_args = fetch_all(extents), fetch_all(epilogue_args)
    go_ahead = barriers(2, 1) if SHARERS == 1 else ()
    ring = ring_for(a_blocks + b_blocks, STAGES, SHARERS)
    gl.warp_specialize(
        [
            (_produce, (extents, ring, a_blocks, b_blocks, M, N)) if ROLE == 0 else (_consume, (
                extents, ring, go_ahead, out_blocks, epilogue_args,
                EPILOGUE, SHRINK, M, N, OUT_BUFFERS, SHARERS, gl.constexpr(ROLE - 1), INDEX,
            ))
            for ROLE in (0, 1, 2, 3)[: 1 + CONSUMERS]
        ],
        (4, 4, 4)[:CONSUMERS],
        consumer_registers(CONSUMERS),
    )  # fmt: skip


def specialized_matmul(
    recorder: Recorder,
    problem: Problem,
    tile: SpecializedTile,
    extents: tuple[Extent, Extent, Extent, Extent],
    matrices: tuple[Operand, Operand, Operand],
    epilogue: Hook,
    shrink: int,
) -> None:
    """`matrices` are the operands and the result, which all suit TMA."""
    (a, b, out), rows, depth = matrices, tile.m // tile.sharers, STEP_BYTES // problem.dot.bytes
    a_blocks = (Blocks(a, problem.k, (rows, depth), problem.dot.storage, for_gluon=True),) * tile.sharers
    b_blocks = tuple(
        Blocks(b, problem.k, (cols, depth), problem.dot.storage, for_gluon=True) for cols in column_blocks(tile.n)
    )
    out_shape = rows, min(STRIP_COLUMNS, column_blocks(tile.n)[-1] // shrink)
    out_blocks = Blocks(out, problem.n // shrink, out_shape, for_gluon=True)
    weights = worth_prefetching(recorder.target, loader(b, problem.n, problem.k), epilogue)
    recorder.launch(
        specialized_matmul_kernel,
        min(tiles_of(problem, tile), recorder.target.resident),
        *(extents, epilogue.args, weights, a_blocks, b_blocks, out_blocks),
        *(epilogue.function, shrink, tile.m, tile.n, tile.stages, tile.out_buffers),
    )
