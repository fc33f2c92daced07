"""What the warp-specialized kernels for sm_90 share. They are written in Gluon, Triton's lower-level language.

One warpgroup, the producer, loads blocks into a ring of stages in shared memory. It has TMA move a plain matrix, and
*gathers* what a hook addresses, with `cp.async`. The others, the consumers, multiply them. A stage has two barriers:
`full` flips when its blocks have arrived, and `empty` when every reader has released it. Each side counts the stages
that it has used, and a count gives both the place in the ring and the lap.

One thread releases a stage for its warpgroup. That counts on the barrier which Triton puts before each arrival.
"""

import functools
from typing import Any

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma
from triton.runtime.jit import JITFunction

from ..specs import VECTOR_BYTES
from .launch import Hook, Target

BARRIER_BYTES = 1024
"""Enough shared memory for a kernel's barriers, and for Triton's own."""
DESCRIPTOR_BYTES = 128
"""The workspace for each call of `describe`."""
GATHERERS = gl.constexpr(128)
"""Each of the producer's threads arrives at `full` for itself."""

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
def _vector(dtype):
    """How many elements make `VECTOR_BYTES`."""
    return 8 * VECTOR_BYTES // dtype.primitive_bitwidth


@gluon.constexpr_function
def result_layout(cols, dtype):
    """How a warpgroup holds a product of operands of this type."""
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, cols, 256 // dtype.primitive_bitwidth])


@gluon.constexpr_function
def consumer_registers(consumers, wanted=256):
    """For each thread. The producer keeps what is left of the SM's, and can have no more than an equal share."""
    least, most = {2: (168, 232), 3: (128, 160)}[consumers]
    return [min(max(wanted // 8 * 8, least), most)] * consumers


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
def buffers_for(DTYPE: gl.constexpr, COUNT: gl.constexpr, ROWS: gl.constexpr, COLS: gl.constexpr):
    LAYOUT: gl.constexpr = gl.NVMMASharedLayout.get_default_for([ROWS, COLS], DTYPE)
    return gl.allocate_shared_memory(DTYPE, [COUNT, ROWS, COLS], LAYOUT)


@gluon.jit
def ring_of(buffers, WRITERS: gl.constexpr, READERS: gl.constexpr):
    """A stage has a block of each of these."""
    ring = buffers, barriers(buffers[0].shape[0], WRITERS), barriers(buffers[0].shape[0], READERS)
    hopper.fence_async_shared()
    return ring


@gluon.jit
def claim(ring, count):
    """The blocks of the next stage once it is empty, as all are in the first lap, and its `full`."""
    buffers, full, empty = ring
    stage, lap = count % full.shape[0], count // full.shape[0]
    mbarrier.wait(empty.index(stage), (lap + 1) & 1)
    return [each.index(stage) for each in buffers], full.index(stage)


@gluon.constexpr_function
def _bytes_in(blocks):
    return sum(each.shape[0] * each.shape[1] * each.element_ty.primitive_bitwidth // 8 for each in blocks.types)


@gluon.jit
def starts(first, operands):
    """The row at which each one's block starts, if they lie one below another."""
    rows = (first,)
    for PLACE in gl.static_range(len(operands) - 1):
        rows += (rows[PLACE] + operands[PLACE].block_shape[-2],)
    return rows


@gluon.jit
def fill(blocks, full, operands, rows, col, outer=None):
    """Start to load the blocks by TMA, each from its operand's row. What `describe` gave has an `outer` axis too."""
    mbarrier.expect(full, _bytes_in(blocks.type))
    for PLACE in gl.static_range(len(operands)):
        corner = (rows[PLACE], col) if outer is None else (outer, rows[PLACE], col)
        getattr(tma, "async_load", tma.async_copy_global_to_shared)(  # The second is its name in Triton 3.6.
            operands[PLACE], corner, full, as_block_of(operands[PLACE], blocks[PLACE])
        )


@gluon.jit
def _offset(LOAD: gl.constexpr, batch, row, args):
    """Of a row's first element, from the start of the deferrable hook's tensor."""
    address = LOAD(batch, batch * 0 + row, batch * 0, args, True)[0]
    return (address.to(gl.int64) - args[0].to(gl.int64)) // (args[0].dtype.element_ty.primitive_bitwidth // 8)


@gluon.jit
def describe(LOAD: gl.constexpr, rows, cols, args, buffers, INDEX: gl.constexpr):
    """A tensor descriptor for all the matrices that the hook loads, whose true sizes and address the host cannot know.

    Its first axis steps through the tensor a vector at a time, so it reaches the start of any of them.
    """
    BLOCK: gl.constexpr = [1, buffers.shape[1], buffers.shape[2]]
    LAYOUT: gl.constexpr = gl.NVMMASharedLayout.get_default_for(BLOCK, buffers.dtype)
    shape = [2**31 - 1, gl.cast(rows, gl.int32), cols]
    stride = _offset(LOAD, gl.cast(0, INDEX), 1, args) - _offset(LOAD, gl.cast(0, INDEX), 0, args)
    return tma.make_tensor_descriptor(args[0], shape, [_vector(buffers.dtype), stride, 1], BLOCK, LAYOUT)


@gluon.jit
def place_of(LOAD: gl.constexpr, batch, args):
    """Where this matrix starts, along the first axis of what `describe` gave."""
    return (_offset(LOAD, batch, 0, args) // _vector(args[0].dtype.element_ty)).to(gl.int32)


@gluon.jit
def in_vectors(block):
    """A tile of its shape, of which each thread holds whole vectors."""
    VECTOR: gl.constexpr = _vector(block.dtype)
    ACROSS: gl.constexpr = block.shape[1] // VECTOR
    return gl.full(block.shape, 0, gl.int1, gl.BlockedLayout([1, VECTOR], [32 // ACROSS, ACROSS], [4, 1], [1, 0]))


@gluon.jit
def gather(blocks, full, LOAD: gl.constexpr, batch, top, left, args):
    """Start to copy what a deferrable hook would load into the blocks, which lie one below another."""
    like = in_vectors(blocks[0])
    VECTOR: gl.constexpr = like.type.layout.size_per_thread[1]
    for PLACE in gl.static_range(len(blocks)):
        row, col = coordinates(like, top + PLACE * like.shape[0], left)
        pointers, mask = LOAD(batch, row, col, args, True)
        pointers = gl.broadcast(pointers.to(gl.pointer_type(blocks[0].dtype)), like)[0]
        pointers = gl.multiple_of(gl.max_contiguous(pointers, [1, VECTOR]), [1, 16])
        getattr(async_copy, "async_load", async_copy.async_copy_global_to_shared)(
            blocks[PLACE], pointers, gl.max_constancy(gl.broadcast(mask, like)[0], [1, VECTOR])
        )
    gathered(full)


@gluon.jit
def gathered(full):
    """Each thread arrives once all that it has gathered is there."""
    async_copy.mbarrier_arrive(full, increment_count=False)


@gluon.jit
def as_block_of(operand, block):
    """The same memory, for a block of this tensor descriptor."""
    return getattr(block, "reinterpret", getattr(block, "_reinterpret", None))(  # The second is before Triton 3.9.
        operand.dtype, operand.block_shape, operand.layout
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
def discard(ring, count):
    """Release a stage unread, once every warp has seen that it is full."""
    take(ring, count)
    tl.debug_barrier()
    release(ring, count)


@gluon.jit
def store_block(blocks, row, col, buffer, tile):
    """Through `buffer`, which TMA goes on reading after this returns."""
    buffer.store(tile)
    hopper.fence_async_shared()
    getattr(tma, "async_store", tma.async_copy_shared_to_global)(blocks, [row.to(gl.int32), col.to(gl.int32)], buffer)
