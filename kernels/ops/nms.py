"""Non-maximum suppression, for each row of scores over one image's boxes.

The candidates of a row are listed, then ranked, then visited a block at a time from the best down.
Only the first step reads every score, so the rest cost little where a threshold leaves few.
"""

import torch
import triton
import triton.language as tl

from ..core.dense import Operand, loader
from ..core.launch import Extent, Recorder, TensorRef, block_for, blocks, capacity
from ..core.numerics import without_fma
from ..core.table import fetch_all, wait_for_inputs


@triton.jit
def candidates_kernel(arguments, scores_args, LOAD: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr):
    listed_ptr, listed_scores_ptr, totals_ptr, rows, length = fetch_all(arguments)
    scores_args = fetch_all(scores_args)
    row = tl.program_id(0).to(INDEX)
    wait_for_inputs()
    if row >= rows:
        return
    total = tl.zeros((), tl.int32)
    for start in range(0, length, BLOCK):
        box = start + tl.arange(0, BLOCK).to(INDEX)
        score = LOAD(0, row + tl.zeros_like(box), box, scores_args).to(tl.float32)
        is_candidate = (box < length) & (score == score)
        slot = row * length + total + tl.cumsum(is_candidate.to(tl.int32), 0) - 1
        tl.store(listed_ptr + slot, box, is_candidate)
        tl.store(listed_scores_ptr + slot, score, is_candidate)
        total += tl.sum(is_candidate.to(tl.int32), 0)
    tl.store(totals_ptr + row, total)


@triton.jit
def ranking_kernel(arguments, BLOCK: tl.constexpr, RIVALS: tl.constexpr, INDEX: tl.constexpr):
    """A candidate's rank is the number that beat it. Ties go to the earlier box."""
    listed_ptr, listed_scores_ptr, totals_ptr, ranked_ptr, rows, length = fetch_all(arguments)
    program = tl.program_id(0).to(INDEX)
    row, first = program // tl.cdiv(length, BLOCK), program % tl.cdiv(length, BLOCK) * BLOCK
    wait_for_inputs()
    total = tl.load(totals_ptr + row, row < rows, 0)
    if first >= total:
        return
    slot = first + tl.arange(0, BLOCK)
    score = tl.load(listed_scores_ptr + row * length + slot, slot < total, 0)[:, None]
    beaten = tl.zeros((BLOCK, RIVALS), tl.int32)
    for start in range(0, total, RIVALS):
        rival = start + tl.arange(0, RIVALS)[None, :]
        rival_score = tl.load(listed_scores_ptr + row * length + rival, rival < total, float("-inf"))
        beaten += ((rival_score > score) | ((rival_score == score) & (rival < slot[:, None]))).to(tl.int32)
    box = tl.load(listed_ptr + row * length + slot, slot < total, 0)
    tl.store(ranked_ptr + row * length + tl.sum(beaten, 1), box, slot < total)


@triton.jit
def _corners(image, box, boxes_args, LOAD: tl.constexpr):
    part = tl.zeros_like(box)
    return (
        LOAD(image, box, part, boxes_args).to(tl.float32),
        LOAD(image, box, part + 1, boxes_args).to(tl.float32),
        LOAD(image, box, part + 2, boxes_args).to(tl.float32),
        LOAD(image, box, part + 3, boxes_args).to(tl.float32),
    )


@triton.jit
def _overlap(a, b, threshold):
    """Whether each pair of boxes has an intersection over union above the threshold."""
    tall = tl.minimum(a[2], b[2]) - tl.maximum(a[0], b[0])
    wide = tl.minimum(a[3], b[3]) - tl.maximum(a[1], b[1])
    shared = tall * wide
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return (tall > 0) & (wide > 0) & (tl.div_rn(shared, union) > threshold)


@triton.jit
def _any_in_row(flags):
    return tl.max(flags.to(tl.int32), 1) != 0


@without_fma  # An overlap often equals the threshold exactly.
@triton.jit
def nms_kernel(
    arguments, boxes_args, threshold_args,
    LOAD: tl.constexpr, THRESHOLD: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    ranked_ptr, totals_ptr, kept_ptr, counts_ptr, rows, classes, length, limit = fetch_all(arguments)
    boxes_args, threshold_args = fetch_all(boxes_args), fetch_all(threshold_args)
    row, lane = tl.program_id(0).to(INDEX), tl.arange(0, BLOCK)
    wait_for_inputs()
    if row >= rows:
        return
    image, total, zero = row // classes, tl.load(totals_ptr + row), tl.zeros((1, 1), INDEX)
    threshold = THRESHOLD(0, zero, zero, threshold_args)
    start, count = tl.zeros((), tl.int32), tl.zeros((), tl.int32)
    while (start < total) & (count < limit):
        is_free = start + lane < total
        box = tl.load(ranked_ptr + row * length + start + lane, is_free, 0).to(INDEX)
        own = _corners(image, box[:, None], boxes_args, LOAD)
        for earlier in range(0, count, BLOCK):
            is_kept = earlier + lane[None, :] < count
            kept = tl.load(kept_ptr + row * limit + earlier + lane[None, :], is_kept, 0).to(INDEX)
            is_free &= ~_any_in_row(is_kept & _overlap(own, _corners(image, kept, boxes_args, LOAD), threshold))
        # Each round settles one more box of the block at least, and in practice a few rounds settle all.
        others = _corners(image, box[None, :], boxes_args, LOAD)
        yields_to = (lane[None, :] < lane[:, None]) & _overlap(own, others, threshold)
        keep, changes = is_free, tl.full((), 1, tl.int32)
        while changes != 0:
            unbeaten = is_free & ~_any_in_row(yields_to & keep[None, :])
            keep, changes = unbeaten, tl.sum((unbeaten != keep).to(tl.int32), 0)
        slot = count + tl.cumsum(keep.to(tl.int32), 0) - 1
        tl.store(kept_ptr + row * limit + slot, box, keep & (slot < limit))
        tl.debug_barrier()  # Other threads read these boxes for the next block.
        start, count = start + BLOCK, count + tl.sum(keep.to(tl.int32), 0)
    tl.store(counts_ptr + row, tl.minimum(count, limit))


def nms(
    recorder: Recorder,
    *,
    boxes: Operand,
    scores: Operand,
    threshold: Operand,
    kept: TensorRef,
    counts: TensorRef,
    rows: Extent,
    classes: Extent,
    length: Extent,
    limit: Extent,
) -> None:
    """Write the best boxes of each row to the front of `kept`, which is [rows, limit], and their number to `counts`.

    `scores` is [rows, length], with NaN for a box that is no candidate. `boxes` is [rows / classes, length, 4],
    with the two low coordinates first.
    """
    programs, huge = capacity(rows), recorder.target.interpreted
    types = torch.int32, torch.float32, torch.int32
    listed, listed_scores, ranked = (recorder.scratch(programs * capacity(length), dtype) for dtype in types)
    totals, load = recorder.scratch(rows, torch.int32), loader(scores, rows, length)
    lists, block = (listed, listed_scores, totals), block_for(length, 2**16 if huge else 4096)
    recorder.launch(candidates_kernel, programs, (*lists, rows, length), load.args, load.function, block, num_warps=8)
    block, rivals = block_for(length, 512 if huge else 128), block_for(length, 1024 if huge else 32)
    recorder.launch(ranking_kernel, programs * blocks(length, block), (*lists, ranked, rows, length), block, rivals)
    hooks = loader(boxes, length, 4), loader(threshold, 1, 1)
    recorder.launch(
        nms_kernel,
        programs,
        (ranked, totals, kept, counts, rows, classes, length, limit),
        *(*(hook.args for hook in hooks), *(hook.function for hook in hooks)),
        block_for(length, 256 if huge else 64, least=16),
        num_warps=8,
    )
