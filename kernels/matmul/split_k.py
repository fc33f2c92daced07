"""Split-K: programs share the inner axis of one tile, and the last to finish adds up their partial sums."""

import triton
import triton.language as tl

from ..core.arrival import MAX_SHARED_RESULTS, arrives_last
from ..core.dots import Dot
from ..core.launch import Recorder


@triton.jit
def sum_of_splits(pointers, AREA: tl.constexpr, SPLIT_K: tl.constexpr):
    """In a fixed order. Each split's partial sums lie `AREA` after those of the one before."""
    acc = tl.load(pointers, cache_modifier=".cg")
    for other in tl.static_range(1, SPLIT_K):
        acc += tl.load(pointers + other * AREA, cache_modifier=".cg")
    return acc


@triton.jit
def reduce_split_k(acc, scratch, tile, split, SPLIT_K: tl.constexpr):
    """Store one split's partial sum. The last program to do so gets the whole."""
    lanes = tl.arange(0, acc.shape[0])[:, None] * acc.shape[1] + tl.arange(0, acc.shape[1])[None, :]
    partials_ptr = scratch[0] + tile * SPLIT_K * acc.numel
    tl.store(partials_ptr + split * acc.numel + lanes, acc)
    is_last = arrives_last(scratch[1] + tile, SPLIT_K)
    if is_last:
        acc = sum_of_splits(partials_ptr + lanes, acc.numel, SPLIT_K)
    return acc, is_last


def scratch_for(recorder: Recorder, tiles: int, area: int, split_k: int, dot: Dot) -> tuple[object, ...]:
    if split_k == 1:
        return ()
    return recorder.scratch(tiles * split_k * area, dot.accumulator_storage), recorder.counters(MAX_SHARED_RESULTS)
