"""A long product with few results, which a norm follows, leaves the parts of its split sum for the norm to add up.

Split-K keeps the SMs busy, but its programs must then meet through memory, which takes as long as a launch. The norm's
launch is such a meeting already.
"""

import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from ...kernels.costs import MAX_BLOCK_COLS, NUM_SMS
from ..ir.build import tabulate, tile
from ..ir.poly import Shape
from ..ir.program import Program
from ..ir.scalars import Expr
from ..ir.tensors import Pointwise, Reduce, Tensor, readers_of
from .projections import Projection, projection_of

TILE_ROWS, TILE_COLS = 64, 32
"""A narrower tile would fill the SMs too, but each would load nearly as much."""
MIN_DEPTH = 1024
"""A shorter sum takes hardly longer than its launch."""
MAX_PARTS = 4
"""The norm loads a tile for each."""
MAX_STEPS = 8
"""How many tensors may lie between the product and the norm's first sum."""


def leave_sums_in_parts(program: Program) -> None:
    tensors = program.tensors()
    readers = readers_of(tensors)
    for projection in filter(None, map(projection_of, tensors)):
        if (count := _parts_for(projection)) > 1 and _leads_to_norm(projection, readers):
            _split(projection, count)


def _parts_for(projection: Projection) -> int:
    """The largest power of two that leaves each program an SM of its own."""
    call, width = projection.call, projection.width
    match call.hooks["a"].extents:
        case 1, int(rows), int(depth) if call.kernel == "matmul" and not call.takes_codes:
            if rows > 1 and depth >= MIN_DEPTH and 0 < width <= MAX_BLOCK_COLS:
                room = NUM_SMS // (math.ceil(rows / TILE_ROWS) * math.ceil(width / TILE_COLS))
                return min(1 << max(room.bit_length() - 1, 0), MAX_PARTS)
    return 1


def _leads_to_norm(projection: Projection, readers: Mapping[Tensor, list[Tensor]]) -> bool:
    """Whether a chain of pointwise steps ends in a reduction along its rows, as in a norm or a softmax."""
    step = projection.raw
    for _ in range(MAX_STEPS):
        following = [each for each in readers[step] if each.segment == step.segment]
        if any(isinstance(own := each.definition, Reduce) and own.length == projection.width for each in following):
            return True
        if not (following and isinstance(following[0].definition, Pointwise) and following[0].numel == step.numel):
            return False
        step = following[0]
    return False


def _split(projection: Projection, count: int) -> None:
    raw, settings = projection.raw, {**projection.call.settings, "parts": count}
    call = replace(projection.call, settings=settings, tile=tile(count, *projection.extents), results={})
    parts = call.result("out", (count, *raw.shape), raw.dtype.compute)
    parts.origins, parts.segment = raw.origins, raw.segment

    def total(index: Shape) -> Expr:
        return reduce(operator.add, (parts.at((part, *index)) for part in range(count)))

    raw.definition = tabulate(raw.shape, raw.dtype, total).definition
