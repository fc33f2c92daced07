"""Running sums and products along rows."""

import torch
import triton
import triton.language as tl

from .dense import UNCHANGED, Operand, loader, storer
from .generated import walking_tile
from .launch import Extent, Hook, Stage, blocks, triton_type
from .table import fetch_all, wait_for_inputs


@triton.jit
def scan_kernel(
    extents, x_args, epilogue_args, store_args,
    LOAD: tl.constexpr, EPILOGUE: tl.constexpr, STORE: tl.constexpr, IS_SUM: tl.constexpr, DTYPE: tl.constexpr,
    ROWS: tl.constexpr, COLS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    rows, length = fetch_all(extents)
    x_args, epilogue_args, store_args = fetch_all(x_args), fetch_all(epilogue_args), fetch_all(store_args)
    first_row = tl.program_id(0).to(INDEX) * ROWS
    row = first_row + tl.arange(0, ROWS)[:, None]
    lane = tl.arange(0, COLS)[None, :].to(INDEX)
    wait_for_inputs()
    if first_row >= rows:
        return
    carry = tl.full((ROWS, 1), 0 if IS_SUM else 1, DTYPE)
    for start in range(0, length, COLS):
        col = start + lane
        x = LOAD(0, row, col, x_args).to(DTYPE)
        running = carry + tl.cumsum(x, 1) if IS_SUM else carry * tl.cumprod(x, 1)
        STORE(EPILOGUE(running, 0, row, col, epilogue_args), 0, row, col, store_args)
        carry = tl.sum(tl.where(lane == COLS - 1, running, 0), 1, keep_dims=True)


def scan(
    stage: Stage,
    *,
    x: Operand,
    out: Operand,
    rows: Extent,
    length: Extent,
    kind: str,
    dtype: torch.dtype,
    strided: bool,
    epilogue: Hook = UNCHANGED,
) -> None:
    """`kind` is "sum" or "prod", computed in `dtype`. `strided` is as for generated reductions."""
    hooks = loader(x, rows, length), epilogue, storer(out, rows, length)
    tile = walking_tile(stage.target, rows, length, strided)
    stage.launch(
        scan_kernel,
        blocks(rows, tile.rows),
        *((rows, length), *(hook.args for hook in hooks), *(hook.function for hook in hooks)),
        *(kind == "sum", triton_type(dtype), tile.rows, tile.cols),
        num_warps=tile.warps,
    )
