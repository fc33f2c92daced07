"""What the warp-specialized kernels for sm_90 share. They are written in Gluon, Triton's lower-level language.

One warpgroup, the producer, has TMA load blocks into a ring of stages in shared memory. The others, the consumers,
multiply them. A stage has two barriers: `full` flips when its blocks have arrived, and `empty` when every reader has
released it. Each side counts the stages that it has used, and a count gives both the place in the ring and the lap.
"""

import functools
from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.runtime.jit import JITFunction

from .launch import Hook, Target

BARRIER_BYTES = 1024
"""Enough shared memory for a kernel's barriers, and for Triton's own."""

_NEEDING_A_LAYOUT = frozenset({"arange", "full", "zeros", "zeros_like"})


def suits_gluon(target: Target, *hooks: Hook) -> bool:
    """Gluon can call a hook whose every tile derives from its arguments, which have layouts. A new one has none."""
    return target.has_gluon and not any(_makes_tiles(hook.function.fn) for hook in hooks)


@functools.cache
def _makes_tiles(function: Any) -> bool:
    names = function.__code__.co_names
    callees = {each.fn for name in names if isinstance(each := function.__globals__.get(name), JITFunction)}
    return not _NEEDING_A_LAYOUT.isdisjoint(names) or any(map(_makes_tiles, callees - {function}))


@gluon.constexpr_function
def result_layout(cols, dtype):
    """How a warpgroup holds a product of operands of this type."""
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, cols, 256 // dtype.primitive_bitwidth])


@gluon.constexpr_function
def consumer_registers(consumers):
    """For each thread. The producer keeps what is left of the SM's."""
    return [232 if consumers == 2 else 160] * consumers


@gluon.jit
def coordinates(tile, top, left):
    """The `row` and `col` that a hook takes, in the layout of this tile."""
    row = top + gl.arange(0, tile.shape[0], gl.SliceLayout(1, tile.type.layout))[:, None]
    return row, left + gl.arange(0, tile.shape[1], gl.SliceLayout(0, tile.type.layout))[None, :]


@gluon.jit
def barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr):
    """They must be used, or Triton gives their memory to a buffer, and their state may later land in its data."""
    made = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for PLACE in gl.static_range(COUNT):
        mbarrier.init(made.index(PLACE), count=ARRIVALS)
    return made


@gluon.jit
def buffers_for(blocks, COUNT: gl.constexpr):
    return gl.allocate_shared_memory(blocks.dtype, [COUNT, blocks.block_shape[0], blocks.block_shape[1]], blocks.layout)


@gluon.jit
def ring_for(operands, STAGES: gl.constexpr, READERS: gl.constexpr):
    """A stage has a block of each of these tensor descriptors."""
    ring = [buffers_for(blocks, STAGES) for blocks in operands], barriers(STAGES, 1), barriers(STAGES, READERS)
    hopper.fence_async_shared()
    return ring


@gluon.constexpr_function
def _bytes_in(buffers):
    return sum(each.shape[1] * each.shape[2] * each.element_ty.primitive_bitwidth // 8 for each in buffers.types)


@gluon.jit
def fill(ring, count, operands, rows, col):
    """Start to load the next stage, with each operand's block at its row. In the first lap, all are empty."""
    buffers, full, empty = ring
    stage, lap = count % full.shape[0], count // full.shape[0]
    mbarrier.wait(empty.index(stage), (lap + 1) & 1)
    mbarrier.expect(full.index(stage), _bytes_in(buffers.type))
    for PLACE in gl.static_range(len(operands)):
        getattr(tma, "async_load", tma.async_copy_global_to_shared)(  # The second is its name in Triton 3.6.
            operands[PLACE], [rows[PLACE], col], full.index(stage), buffers[PLACE].index(stage)
        )


@gluon.jit
def take(ring, count):
    """The blocks of the next stage, once they are there. The stage before it must have been full."""
    buffers, full, _ = ring
    stage, lap = count % full.shape[0], count // full.shape[0]
    mbarrier.wait(full.index(stage), lap & 1)
    return [each.index(stage) for each in buffers]


@gluon.jit
def release(ring, count, is_due=True):
    _, _, empty = ring
    mbarrier.arrive(empty.index((count + empty.shape[0]) % empty.shape[0]), pred=is_due)


@gluon.jit
def store_block(blocks, row, col, buffer, tile):
    """Through `buffer`, which TMA goes on reading after this returns."""
    buffer.store(tile)
    hopper.fence_async_shared()
    getattr(tma, "async_store", tma.async_copy_shared_to_global)(blocks, [row.to(gl.int32), col.to(gl.int32)], buffer)
