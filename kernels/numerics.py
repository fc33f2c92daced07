"""Arithmetic where ONNX means something other than Triton's default: above all, NaN is never dropped."""

import triton
import triton.language as tl


@triton.jit
def maximum(x, y):
    return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(x, y):
    return tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _has_nan(tile):
    return tl.max((tile != tile).to(tl.int32), 1, keep_dims=True) != 0


@triton.jit
def max_of(tile):
    """Along each row, as are the other reductions here."""
    return tl.where(_has_nan(tile), float("nan"), tl.max(tile, 1, keep_dims=True))


@triton.jit
def min_of(tile):
    return tl.where(_has_nan(tile), float("nan"), tl.min(tile, 1, keep_dims=True))


@triton.jit
def _multiply(x, y):
    return x * y


@triton.jit
def prod_of(tile):
    return tl.reduce(tile, 1, _multiply, keep_dims=True)
