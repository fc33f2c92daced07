"""What every kernel does first: read the call's table, and wait for the kernel before it.

One CUDA graph serves calls with different sizes and different inputs, so an argument that changes
is a reference into a table in device memory. It is one of:

    (slot, factor)    a size, `factor` times the integer in the slot
    (slot, dtype)     a pointer to elements of `dtype`, at the address in the slot

The second item is a constexpr. Triton 3.6 names a helper's variants by their flattened arguments
and the places of their constexprs, so it would confuse a bare `(slot,)` with a plain pointer.
It can also lose that item when a tuple of arguments is passed on, so a kernel fetches them first.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.language.target_info import cuda_capability_geq

SLOT_WORDS = 2
"""Each entry has 16 bytes to itself, so that kernels see every one as equally aligned."""
RING = 128
"""How many calls' tables can be on their way."""
_SLOT_WORDS, _RING = tl.constexpr(SLOT_WORDS), tl.constexpr(RING)


@triton.jit
def fetch(argument):
    """The value of an argument, whether it is a reference or not."""
    if not isinstance(argument, tl.tuple):
        return argument
    elif isinstance(argument[1], tl.dtype):
        # The runtime copies an input that is not aligned. Without this hint, loads are narrow.
        return tl.multiple_of(tl.load(argument[0]).to(tl.pointer_type(argument[1])), 16)
    else:
        return tl.load(argument[0]) * argument[1]


@triton.jit
def fetch_all(arguments):
    return [fetch(argument) for argument in arguments]


@triton.jit
def wait_for_inputs():
    """Programmatic dependent launch: from sm_90 on, a kernel starts while the one before is still running.

    Until this call it may read only weights and the table. Every program must make the call, even one with nothing to
    do, or a later kernel could overtake an earlier one.
    """
    if cuda_capability_geq(9, 0):
        gdc_wait()
        gdc_launch_dependents()


@triton.jit(do_not_specialize=["entries"])
def upload_kernel(ring_ptr, table_ptr, entries, BLOCK: tl.constexpr):
    """Copy the next turn of a ring in pinned memory. In a graph, a kernel is quicker at this than a copy engine."""
    turn = tl.load(table_ptr + entries * _SLOT_WORDS)
    for start in range(0, entries, BLOCK):
        entry = start + tl.arange(0, BLOCK)
        value = tl.load(ring_ptr + 1 + turn % _RING * entries + entry, entry < entries, volatile=True)
        tl.store(table_ptr + entry * _SLOT_WORDS, value, entry < entries)
    tl.debug_barrier()
    tl.store(table_ptr + entries * _SLOT_WORDS, turn + 1)


@triton.jit(do_not_specialize=["entries"])
def report_kernel(ring_ptr, table_ptr, entries):
    """Tell the host that the kernels before this one are done. The fence keeps any bad index ahead of the news."""
    turn = tl.load(table_ptr + entries * _SLOT_WORDS)
    wait_for_inputs()
    tl.inline_asm_elementwise("fence.acq_rel.sys; mov.u32 $0, 0;", "=r", [], tl.int32, is_pure=False, pack=1)
    tl.store(ring_ptr, turn)
