"""Linear attention: a matrix of state for each head, which every token decays, writes to and reads.

The state's columns never mix, so each program keeps a band of them in registers for the whole sequence.
"""

import triton
import triton.language as tl

from ..core.dense import Operand, loader, store_dense
from ..core.launch import Extent, Hook, Recorder, TensorRef, block_for, blocks, capacity
from ..core.table import fetch, fetch_all, wait_for_inputs


@triton.jit
def linear_attention_kernel(
    extents, out_ptr, present_ptr, q_args, k_args, v_args, past_args, decay_args, rate_args,
    LOAD_Q: tl.constexpr, LOAD_K: tl.constexpr, LOAD_V: tl.constexpr, LOAD_PAST: tl.constexpr,
    LOAD_DECAY: tl.constexpr, LOAD_RATE: tl.constexpr, DEPTH: tl.constexpr, COLS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    batch, heads, group, steps, depth, value_depth = fetch_all(extents)
    out_ptr, present_ptr = fetch(out_ptr), fetch(present_ptr)
    q_args, k_args, v_args = fetch_all(q_args), fetch_all(k_args), fetch_all(v_args)
    past_args, decay_args, rate_args = fetch_all(past_args), fetch_all(decay_args), fetch_all(rate_args)
    program, bands = tl.program_id(0).to(INDEX), tl.cdiv(value_depth, COLS)
    head = program // bands
    channel = tl.arange(0, DEPTH)[:, None].to(INDEX)
    col = program % bands * COLS + tl.arange(0, COLS)[None, :]
    origin = tl.zeros((1, 1), INDEX)
    wait_for_inputs()
    if head >= batch * heads:
        return
    state = LOAD_PAST(head, channel, col, past_args).to(tl.float32)
    for step in range(steps):
        token = origin + step
        k = LOAD_K(head, token, channel, k_args).to(tl.float32)
        v = LOAD_V(head, token, col, v_args).to(tl.float32)
        if LOAD_DECAY is not None:
            state *= LOAD_DECAY(head, token, channel, decay_args).to(tl.float32)
        if LOAD_RATE is not None:
            # The delta rule writes only what the state does not already recall for this key.
            v = LOAD_RATE(head, token, origin, rate_args).to(tl.float32) * (v - tl.sum(state * k, 0, keep_dims=True))
        state += k * v
        read = tl.sum(state * LOAD_Q(head, token, channel, q_args).to(tl.float32), 0, keep_dims=True)
        store_dense(read, head // heads * steps + step, origin + head % heads, col, (out_ptr, heads, value_depth))
    if head % group == 0:
        store_dense(state, head // group, channel, col, (present_ptr, depth, value_depth))


def linear_attention(
    recorder: Recorder,
    *,
    q: Operand,
    k: Operand,
    v: Operand,
    past: Operand,
    out: TensorRef,
    present: TensorRef,
    batch: Extent,
    heads: int,
    group: int,
    steps: Extent,
    depth: Extent,
    value_depth: Extent,
    decay: Operand | None = None,
    rate: Operand | None = None,
) -> None:
    """Each operand has a matrix for every query head of every sample, and `present` has one for each `group` of them.

    `out` is [batch, steps, heads, value_depth]. `decay` multiplies the state, and `rate` turns the delta rule on.
    """
    hooks = (
        *(loader(q, steps, depth), loader(k, steps, depth), loader(v, steps, value_depth)),
        loader(past, depth, value_depth),
        Hook(None) if decay is None else loader(decay, steps, depth),
        Hook(None) if rate is None else loader(rate, steps, 1),
    )
    rows = block_for(depth, 2 * capacity(depth))
    cols = block_for(value_depth, 512 if recorder.target.interpreted else max(1, min(32, 2048 // rows)))
    recorder.launch(
        linear_attention_kernel,
        capacity(batch) * heads * blocks(value_depth, cols),
        *((batch, heads, group, steps, depth, value_depth), out, present),
        *(*(hook.args for hook in hooks), *(hook.function for hook in hooks), rows, cols),
    )
