"""The time loop of RNN, GRU and LSTM, in one launch.

Samples and directions never mix, so a program takes a block of samples in one direction through
every step and waits for no other. Each step's state has its own place in memory: that allows any
hidden size, and it is also the result. `persistent.py` has a faster loop for the layers that it can hold.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..core.dense import UNCHANGED, Operand, load_dense, loader, store_dense
from ..core.dots import DOTS
from ..core.launch import Extent, Hook, Recorder, Target, TensorRef, block_for, blocks, capacity
from ..core.table import fetch, fetch_all, wait_for_inputs
from .cells import advance
from .persistent import persistent_rnn, persistent_tiles


@triton.jit
def _product(slab, matrix, tile, LOAD_R: tl.constexpr, DEPTH: tl.constexpr):
    """A tile of one slab of the states times one gate's matrix."""
    row, col, states, r_args = tile
    acc = tl.zeros((row.shape[0], col.shape[1]), states[0].dtype.element_ty)
    for start in range(0, states[2], DEPTH):
        inner = start + tl.arange(0, DEPTH).to(row.dtype)
        state = load_dense(slab, row, inner[None, :], states)
        r = LOAD_R(matrix, col, inner[:, None], r_args).to(state.dtype)
        if state.dtype == tl.float64:
            acc += tl.sum(state[:, :, None] * r[None, :, :], 1)
        else:
            acc = tl.dot(state, r, acc, input_precision="tf32x3")
    return acc


@triton.jit
def _quantize(source, target, row, lane, states):
    """Copy a block of samples between slabs, rounded to 256 even levels that span its range and include 0."""
    low, high = 0.0, 0.0
    for start in range(0, states[2], lane.shape[1]):
        state = load_dense(source, row, start + lane, states)
        low, high = tl.minimum(low, tl.min(state)), tl.maximum(high, tl.max(state))
    step = tl.where(high == low, 1.0, tl.div_rn(high - low, 255.0))
    least = libdevice.rint(tl.div_rn(low, step))
    for start in range(0, states[2], lane.shape[1]):
        level = libdevice.rint(tl.div_rn(load_dense(source, row, start + lane, states), step))
        store_dense(tl.minimum(level, least + 255) * step, target, row, start + lane, states)


@triton.jit
def recurrent_kernel(
    extents, gates, states_ptr, initial_args, x_args, r_args, unit_args, f_args, g_args, h_args,
    INITIAL: tl.constexpr, X: tl.constexpr, R: tl.constexpr, UNIT: tl.constexpr,
    F: tl.constexpr, G: tl.constexpr, H: tl.constexpr, CELL: tl.constexpr, PLANES: tl.constexpr,
    ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    steps, directions, batch, hidden = fetch_all(extents)
    states = fetch(states_ptr), batch, hidden
    initial_args, x_args, r_args = fetch_all(initial_args), fetch_all(x_args), fetch_all(r_args)
    cell_args = fetch_all(unit_args), fetch_all(f_args), fetch_all(g_args), fetch_all(h_args)
    program = tl.program_id(0).to(INDEX)
    way, first_row = program % directions, program // directions * ROWS
    row = first_row + tl.arange(0, ROWS)[:, None]
    lane = tl.arange(0, COLS)[None, :].to(INDEX)
    wait_for_inputs()
    if first_row >= batch:
        return
    for start in range(0, hidden, COLS):
        for plane in tl.static_range(PLANES):
            slab = way * PLANES + plane
            store_dense(INITIAL(slab, row, start + lane, initial_args), slab, row, start + lane, states)
    # One pipeline stage, as a pipelined loop would load the next step's state before this step has stored it.
    for step in tl.range(0, steps, num_stages=1):
        turn = way + step * directions
        old, new, x, r = turn * PLANES, (turn + directions) * PLANES, turn * len(gates), way * len(gates)
        tl.debug_barrier()
        fed = old
        if PLANES == 3:
            fed = new + 2
            _quantize(old, fed, row, lane, states)
            tl.debug_barrier()
        if CELL == "gru":
            # The candidate's product needs the whole state after its reset, so that takes a pass of its own.
            for start in range(0, hidden, COLS):
                col = start + lane
                reset = X(x + 1, row, col, x_args) + _product(old, r + 1, (row, col, states, r_args), R, DEPTH)
                kept = F(reset, way, row, col, cell_args[1]) * load_dense(old, row, col, states)
                store_dense(kept, new + 1, row, col, states)
            tl.debug_barrier()
        for start in range(0, hidden, COLS):
            col = start + lane
            tile = row, col, states, r_args
            inputs = [X(x + gate, row, col, x_args) for gate in gates]
            if CELL == "gru":
                update = _product(old, r, tile, R, DEPTH)
                products = [update, update, _product(new + 1, r + 2, tile, R, DEPTH)]
            else:
                products = [_product(fed, r + gate, tile, R, DEPTH) for gate in gates]
            state, cell = load_dense(old, row, col, states), load_dense(old + min(PLANES - 1, 1), row, col, states)
            state, cell = advance(inputs, products, state, cell, (way, row, col), cell_args, UNIT, F, G, H, CELL)
            store_dense(state, new, row, col, states)
            if len(gates) == 4:
                store_dense(cell, new + 1, row, col, states)


class Tile(NamedTuple):
    rows: int
    cols: int
    depth: int
    warps: int = 4
    stages: int = 1


def choose_tile(target: Target, batch: Extent, hidden: Extent, is_double: bool) -> Tile:
    """Steps are serial, so the fewest samples that tensor cores take make the shortest wait."""
    if target.interpreted:
        side = 128 if is_double else 512
        return Tile(block_for(batch, 64), block_for(hidden, side), block_for(hidden, side))
    if is_double:
        return Tile(1, block_for(hidden, 64), block_for(hidden, 32))
    return Tile(16, block_for(hidden, 128, 16), block_for(hidden, 32, 16), 4, 3)


def recurrent(
    recorder: Recorder,
    *,
    initial: Operand,
    x: Operand,
    r: Operand,
    states: TensorRef,
    cell: str,
    gates: int,
    planes: int,
    steps: Extent,
    directions: int,
    batch: Extent,
    hidden: Extent,
    dot: str,
    unit: Operand | None = None,
    f: Hook = UNCHANGED,
    g: Hook = UNCHANGED,
    h: Hook = UNCHANGED,
) -> None:
    """Fill `states`, which is [steps + 1, directions, planes, batch, hidden], starting from `initial`.

    `x` is the projected input, [steps, directions, gates, batch, hidden], and `r` is [directions, gates,
    hidden, hidden], with the gates in ONNX's order. `f`, `g` and `h` are the activations. Plane 0 is
    the hidden state. By `cell`:

        "rnn"
        "gru"                     plane 1 is the state after its reset
        "gru_late_reset"          `unit` is any bias inside the reset, [directions, 1, hidden]
        "lstm", "lstm_coupled"    plane 1 is the cell, and `unit` any peepholes, [directions, 3, 1, hidden]

    An LSTM with a third plane multiplies `r` by its state rounded to 8 bits, which it keeps there.
    Each block of 16 samples is rounded over one range.
    """
    loads = loader(initial, batch, hidden), loader(x, batch, hidden), loader(r, hidden, hidden)
    hooks = (*loads, Hook(None) if unit is None else loader(unit, 1, hidden), f, g, h)
    extents, is_double = (steps, directions, batch, hidden), states.dtype.itemsize == 8
    has_one_product = cell != "gru" and planes < 3
    if has_one_product and not is_double and (tiles := persistent_tiles(recorder.target, *extents[1:], DOTS[dot])):
        persistent_rnn(recorder, tiles, extents, states, hooks, (cell, gates, planes), DOTS[dot])
        return
    tile = choose_tile(recorder.target, batch, hidden, is_double)
    tile = tile._replace(rows=16) if planes == 3 else tile
    recorder.launch(
        recurrent_kernel,
        directions * blocks(batch, tile.rows),
        *(extents, tuple(range(gates)), states, *(hook.args for hook in hooks)),
        *(*(hook.function for hook in hooks), cell, planes, tile.rows, tile.cols, tile.depth),
        steps=capacity(steps) * gates * blocks(hidden, tile.cols) * blocks(hidden, tile.depth) // tile.stages,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
