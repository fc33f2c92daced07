"""Listing the places where flags are set."""

import triton
import triton.language as tl

from ..core.dense import Operand, loader
from ..core.launch import Extent, Recorder, TensorRef, blocks, capacity
from ..core.table import fetch_all, wait_for_inputs


@triton.jit
def nonzero_kernel(
    arguments, flags_args, starts_args,
    LOAD_FLAGS: tl.constexpr, LOAD_STARTS: tl.constexpr, CHUNK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    out_ptr, found = fetch_all(arguments)
    flags_args, starts_args = fetch_all(flags_args), fetch_all(starts_args)
    chunk = tl.program_id(0).to(INDEX) + tl.zeros((1,), INDEX)
    place = chunk * CHUNK + tl.arange(0, CHUNK)
    row = tl.zeros_like(chunk)
    wait_for_inputs()
    is_set = LOAD_FLAGS(0, row, place, flags_args) != 0
    slot = LOAD_STARTS(0, row, chunk, starts_args) + tl.cumsum(is_set.to(tl.int32), 0) - 1
    tl.store(out_ptr + slot, place, is_set & (slot < found))


def nonzero(
    recorder: Recorder,
    *,
    flags: Operand,
    starts: Operand,
    out: TensorRef,
    length: Extent,
    found: Extent,
    chunks: Extent,
    chunk: int,
) -> None:
    """Write the `found` places at which `flags` is set, in order. `starts` counts those ahead of each chunk."""
    hooks = loader(flags, 1, length), loader(starts, 1, chunks)
    programs = blocks(length, chunk) if capacity(found) else 0
    recorder.launch(
        nonzero_kernel, programs, (out, found), *(h.args for h in hooks), *(h.function for h in hooks), chunk
    )
