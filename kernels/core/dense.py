"""The hooks for plain row-major tensors, which launchers use for a residual, or a tensor in a hook's place."""

from typing import Any

import triton
import triton.language as tl

from .launch import Extent, Hook, TensorRef

Operand = TensorRef | Hook


@triton.jit
def load_dense(batch, row, col, args):
    ptr, rows, cols = args
    return tl.load(ptr + (batch * rows + row) * cols + col, (row < rows) & (col < cols), 0)


@triton.jit
def load_dense_e4m3(batch, row, col, args):
    """Only what has the product's type as it is loaded can go straight to the tensor cores."""
    ptr, rows, cols = args
    ptr = ptr.to(tl.pointer_type(tl.float8e4nv))
    return tl.load(ptr + (batch * rows + row) * cols + col, (row < rows) & (col < cols), 0.0)


@triton.jit
def load_dense_once(batch, row, col, args):
    """For what one program reads once. It leaves L2 first, so code, caches and activations stay there."""
    ptr, rows, cols = args
    return tl.load(
        ptr + (batch * rows + row) * cols + col, (row < rows) & (col < cols), 0, eviction_policy="evict_first"
    )


@triton.jit
def store_dense(tile, batch, row, col, args):
    ptr, rows, cols = args
    tl.store(ptr + (batch * rows + row) * cols + col, tile, (row < rows) & (col < cols))


@triton.jit
def unchanged(tile, batch, row, col, args):
    return tile


UNCHANGED = Hook(unchanged)


def loader(operand: Operand, rows: Extent, cols: Extent, load: Any = load_dense) -> Hook:
    return operand if isinstance(operand, Hook) else Hook(load, operand, rows, cols)


def storer(result: Operand, rows: Extent, cols: Extent) -> Hook:
    return result if isinstance(result, Hook) else Hook(store_dense, result, rows, cols)


def residual_of(residual: TensorRef | None, rows: Extent, cols: Extent) -> tuple[TensorRef | Extent, ...]:
    """The `args` of `load_residual`."""
    return () if residual is None else (residual, rows, cols)


@triton.jit
def load_residual(batch, top, left, args, ROWS: tl.constexpr, COLS: tl.constexpr):
    """What an epilogue takes after the sums: one tile, or none."""
    row, col = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLS)[None, :]
    return (load_dense(batch, row, col, args),) if len(args) else ()
