"""Arithmetic where ONNX means something other than Triton's default: above all, NaN is never dropped."""

from typing import Any

import triton
import triton.language as tl
from triton.language.extra import libdevice


def without_fma(function: Any) -> Any:
    """A launch of this kernel, or with this hook, rounds each product before it adds to it.

    Which products become fused multiply-adds differs from kernel to kernel, and with it the last bit of a value.
    """
    function.forbids_fma = True
    return function


@triton.jit
def maximum(x, y):
    return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(x, y):
    return tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def replaced(items, PLACE: tl.constexpr, item):
    """Triton has no assignment to an item of a tuple."""
    return items[:PLACE] + (item,) + items[PLACE + 1 :]


@triton.jit
def column_pairs(tile):
    """Its even and its odd columns. In a product's result, a thread holds both of a pair."""
    return tl.split(tl.reshape(tile, (tile.shape[0], tile.shape[1] // 2, 2)))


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


@triton.jit
def sigmoid(x):
    """`tl.sigmoid` takes three times the instructions, to give results below 1e-38."""
    if x.dtype == tl.float32:
        return libdevice.fast_dividef(1.0, 1 + tl.exp2(x * -1.4426950408889634))
    else:
        return tl.sigmoid(x)


@triton.jit
def _log2_erfc_slope(size, S: tl.constexpr):
    """A minimax fit of `log2(erfc(S * size)) / size`. The powers of `S` fold into its constants."""
    high = (-0.0029441917 * S**5 * size + 0.029590157 * S**4) * size - 0.14866575 * S**3
    return (high * size - 0.91850932 * S**2) * size - 1.627889 * S


@triton.jit
def quick_erf(x):
    """Within 1e-6, in half the instructions."""
    rest = tl.exp2(tl.abs(x) * _log2_erfc_slope(tl.abs(x), 1.0))
    return tl.where(x < 0, rest - 1, 1 - rest)


@triton.jit
def quick_gelu(x, SCALE: tl.constexpr):
    """`0.5 * x * (1 + quick_erf(x * SCALE))`, in two thirds of the instructions. They often outlast their product."""
    tail = tl.exp2(tl.abs(x) * _log2_erfc_slope(tl.abs(x), SCALE) - 1)
    return x * tl.where(x < 0, tail, 1 - tail)


@triton.jit
def quick_tanh(x):
    """Within 1e-6, with no branch. The factor is `2 / ln(2)`."""
    return 1 - libdevice.fast_dividef(2.0, tl.exp2(x * 2.88539008) + 1)
