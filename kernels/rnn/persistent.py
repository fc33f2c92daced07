"""A persistent RNN: the time loop of a recurrent layer whose units are spread over several programs.

Each program computes a few units, keeps their weights on chip if it can, and needs every other's state from the step
before. They meet with no barrier: the states start out as a NaN that no program stores, and a program loads the last
step's again and again, until no such NaN is left.
"""

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from ..core.dense import store_dense
from ..core.dots import Dot
from ..core.generated import INTERPRETED_TILE
from ..core.launch import Extent, Hook, Recorder, Target, TensorRef, block_for, blocks, capacity
from ..core.table import fetch, fetch_all, wait_for_inputs
from .cells import advance

UNWRITTEN = tl.constexpr(-1)
"""The bits of that NaN. `_publish` stores another NaN for a state that happens to have them."""
REGISTER_ROW_BYTES = 1024
"""A tile of few units keeps its rows of the weights in registers, so they may be no longer than this."""
SHARED_MEMORY_COLS = 16
"""From this many units on, Hopper's tensor cores read them from shared memory."""
STREAMED_ROW_BYTES = 512
"""Where the weights do not fit on the chip, each step loads them from L2 in pieces of this length."""
TENSOR_MEMORY_ROWS = 8
"""From this many samples on, Triton keeps a product in tensor memory, on a chip that has it.

A cooperative launch does not count that memory. So a program could wait for it while its holder waits for that program.
"""
_SHAPES = (1, 4), (2, 4), (2, 8), (2, 16), (4, 16), (4, 32), (2, 64), (8, 16), (8, 32), (16, 16), (16, 32), (32, 32)
"""Samples by units, with a warp for every four units. The fewer samples, the less each program waits for."""
_STREAMED_SHAPES = (*_SHAPES[2:], (64, 32), (64, 64))


@triton.jit
def mark_unwritten_kernel(extents, states_ptr, BLOCK: tl.constexpr, INDEX: tl.constexpr):
    steps, batch, step_size = fetch_all(extents)
    states_ptr = fetch(states_ptr).to(tl.pointer_type(tl.int32))
    index = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    wait_for_inputs()
    tl.store(states_ptr + index, UNWRITTEN, index < (steps + 1) * batch * step_size)


@triton.jit
def _publish(state, slab, row, col, states):
    bits = state.to(tl.int32, bitcast=True)
    store_dense(tl.where(bits == UNWRITTEN, 0x7FFFFFFF, bits).to(tl.float32, bitcast=True), slab, row, col, states)


@triton.jit
def _await(slab, row, col, states, THREADS: tl.constexpr):
    pointer, rows, cols = states
    pointers = pointer.to(tl.pointer_type(tl.int32)) + (slab * rows + row) * cols + col
    mask = (row < rows) & (col < cols)
    bits = tl.load(pointers, mask, 0, volatile=True)
    while tl.max((bits == UNWRITTEN).to(tl.int32)) != 0:
        bits = tl.load(pointers, mask, 0, volatile=True)
    if bits.numel < THREADS:
        # Several threads load the same element, and the test above heeds only one of them. The others may have loaded
        # it a moment before it was written.
        bits = tl.load(pointers, mask & (bits == UNWRITTEN), bits, volatile=True)
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def _product(matrix, whole, PRECISION: tl.constexpr):
    if whole.shape[0] == 1:
        return tl.sum(matrix.to(tl.float32) * whole.to(tl.float32), 1)
    else:
        return tl.dot(matrix, whole.T, input_precision=PRECISION).T


@triton.jit
def _by_gate(sums, ROWS: tl.constexpr, COLS: tl.constexpr):
    """Each gate's product with the whole state, as samples by units."""
    even, odd = tl.split(tl.reshape(sums, (ROWS, COLS, 2, 2)))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def persistent_rnn_kernel(
    extents, gates, states_ptr, initial_args, x_args, r_args, unit_args, f_args, g_args, h_args,
    INITIAL: tl.constexpr, X: tl.constexpr, R: tl.constexpr, UNIT: tl.constexpr,
    F: tl.constexpr, G: tl.constexpr, H: tl.constexpr, CELL: tl.constexpr, PLANES: tl.constexpr,
    DOT: tl.constexpr, PRECISION: tl.constexpr,
    ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr, PIECES: tl.constexpr, THREADS: tl.constexpr,
    INDEX: tl.constexpr,
):  # fmt: skip
    steps, directions, batch, hidden = fetch_all(extents)
    states = fetch(states_ptr), batch, hidden
    initial_args, x_args, r_args = fetch_all(initial_args), fetch_all(x_args), fetch_all(r_args)
    cell_args = fetch_all(unit_args), fetch_all(f_args), fetch_all(g_args), fetch_all(h_args)
    program, parts = tl.program_id(0).to(INDEX), tl.cdiv(hidden, COLS)
    way, first_row = program // parts % directions, program // parts // directions * ROWS
    row = first_row + tl.arange(0, ROWS)[:, None]
    first_col, inner = program % parts * COLS, tl.arange(0, DEPTH)[None, :].to(INDEX)
    col, line = first_col + tl.arange(0, COLS)[None, :], tl.arange(0, 4 * COLS)[:, None].to(INDEX)
    wait_for_inputs()
    if first_row >= batch:
        return
    # Each unit has four lines, one for each gate, so that a step is one product.
    gate_of, unit_of = way * len(gates) + tl.minimum(line % 4, len(gates) - 1), first_col + line // 4
    matrix = R(gate_of, unit_of, inner, r_args).to(DOT)
    state = INITIAL(way * PLANES, row, col, initial_args).to(tl.float32)
    cell = INITIAL(way * PLANES + PLANES - 1, row, col, initial_args).to(tl.float32)
    if PLANES == 2:
        store_dense(cell, way * PLANES + 1, row, col, states)
    _publish(state, way * PLANES, row, col, states)
    for step in tl.range(0, steps, num_stages=1):
        turn = way + step * directions
        inputs = [X(turn * len(gates) + gate, row, col, x_args) for gate in gates]
        sums = _product(matrix, _await(turn * PLANES, row, inner, states, THREADS).to(DOT), PRECISION)
        if PIECES > 1:
            for piece in tl.range(1, PIECES, num_stages=1):
                further = piece * DEPTH + inner
                streamed = R(gate_of, unit_of, further, r_args).to(DOT)
                sums += _product(streamed, _await(turn * PLANES, row, further, states, THREADS).to(DOT), PRECISION)
        products = _by_gate(sums, ROWS, COLS)
        state, cell = advance(inputs, products, state, cell, (way, row, col), cell_args, UNIT, F, G, H, CELL)
        _publish(state, (turn + directions) * PLANES, row, col, states)
        if PLANES == 2:
            store_dense(cell, (turn + directions) * PLANES + 1, row, col, states)


class Tile(NamedTuple):
    rows: int
    cols: int
    warps: int = 4

    def programs(self, directions: int, batch: Extent, hidden: Extent) -> int:
        return directions * blocks(batch, self.rows) * blocks(hidden, self.cols)


def _fits(target: Target, tile: Tile, depth: int, dot: Dot) -> bool:
    """Whether a program can hold this much of each of its rows of the weights."""
    row_bytes = depth * dot.bytes * (2 if dot.precision == "tf32x3" else 1)
    is_in_shared_memory = target.capability == 90 and tile.cols >= SHARED_MEMORY_COLS and dot.bytes == 2
    if depth * dot.bytes > REGISTER_ROW_BYTES and not (is_in_shared_memory and target.concurrent):
        return False
    return not target.concurrent or (4 * tile.cols + tile.rows) * row_bytes <= target.shared_bytes - 4096


def _depth(target: Target, tile: Tile, hidden: int, dot: Dot) -> int:
    whole = block_for(hidden, 2 * hidden, 16)
    return whole if _fits(target, tile, whole, dot) else STREAMED_ROW_BYTES // dot.bytes


def persistent_tiles(target: Target, directions: int, batch: Extent, hidden: Extent, dot: Dot) -> list[Tile]:
    """The best first, and none if the layer is too large. Each program must have an SM to itself."""
    if not isinstance(hidden, int):
        return []
    whole = block_for(hidden, 2 * hidden, 16)
    if not target.concurrent:
        # One program must take every unit, and Triton limits the size of a tile.
        return [Tile(block_for(batch, 64), block_for(hidden, whole))] if whole <= 1024 else []

    def offered(shapes: Sequence[tuple[int, int]], depth: int) -> list[Tile]:
        tiles = [
            Tile(block_for(batch, rows, min(rows, 2)), block_for(hidden, cols), max(1, cols // 4))
            for rows, cols in shapes
            if rows > 1 or cols * depth <= 1024
        ]
        return [
            tile
            for tile in tiles
            if tile.programs(directions, batch, hidden) <= min(target.num_sms, target.resident)
            and _fits(target, tile, depth, dot)
            and not (target.has_tensor_memory and tile.rows >= TENSOR_MEMORY_ROWS)
        ]

    is_large = whole * dot.bytes > REGISTER_ROW_BYTES
    return offered(_SHAPES, whole) or (offered(_STREAMED_SHAPES, STREAMED_ROW_BYTES // dot.bytes) if is_large else [])


def persistent_rnn(
    recorder: Recorder,
    tiles: Sequence[Tile],
    extents: tuple[Extent, int, Extent, Extent],
    states: TensorRef,
    hooks: Sequence[Hook],
    cell: tuple[str, int, int],
    dot: Dot,
) -> None:
    """As `recurrent`, with `cell` as its name, gates and planes."""
    (steps, directions, batch, hidden), (name, gates, planes) = extents, cell
    step_size, block = directions * planes * capacity(hidden), INTERPRETED_TILE if recorder.target.interpreted else 2048
    count = (capacity(steps) + 1) * capacity(batch) * step_size
    recorder.launch(mark_unwritten_kernel, blocks(count, block), (steps, batch, step_size), states, block)
    tile = recorder.choose(("persistent_rnn", name, *map(capacity, extents), dot.storage), tiles)
    depth = _depth(recorder.target, tile, capacity(hidden), dot)
    recorder.launch(
        persistent_rnn_kernel,
        tile.programs(directions, batch, hidden),
        *(extents, tuple(range(gates)), states, *(hook.args for hook in hooks), *(hook.function for hook in hooks)),
        *(name, planes, dot.dtype, dot.precision, tile.rows, tile.cols),
        *(depth, blocks(hidden, depth), tile.warps * 32),
        steps=capacity(steps) * (2 + 2 * blocks(hidden, depth)),
        num_warps=tile.warps,
        launch_cooperative_grid=True,
    )
