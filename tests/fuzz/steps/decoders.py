"""The operators that onnxruntime-genai's builder writes."""

import math

import numpy as np

from ..dice import need
from ..protos import MICROSOFT
from .attention import MAX_SEQUENCE
from .elementwise import unary
from .idioms import as_scalar, cast, dim, in_any_order
from .operands import features, new_input, weight
from .products import project


def _packed(graph, x, columns, bits, block):
    need(x.is_float and x.rank > 1 and x.shape[-1] and x.is_never_empty)
    dice, terms = graph.dice, x.shape[-1]
    graph.need_time(x.sizes * columns)
    graph.need_room(x.sizes // terms * columns)
    blocks = math.ceil(terms / block)

    def codes(*shape):
        return dice.arrays.integers(0, 256, shape, np.uint8)

    graph.need_room(columns * blocks * block)
    scales = np.float32(dice.arrays.uniform(1, 3, (columns, blocks)) / (2**bits * math.sqrt(terms)))
    zero_points = codes(columns, math.ceil(blocks * bits / 8)) if dice.chance(0.5) else None
    bias = weight(graph, columns) if dice.chance(0.3) else None
    operands = x, codes(columns, blocks, block * bits // 8), scales, zero_points, None, bias
    return graph.add("MatMulNBits", *operands, K=terms, N=columns, bits=bits, block_size=block, domain=MICROSOFT)


def packed_products(graph, x):
    """Several of one input, which the compiler may merge, or a gated unit."""
    dice, width = graph.dice, features(graph)
    bits, block = dice.one_of(2, 4, 4, 4, 8), dice.one_of(16, 32, 32, 64, 128)
    if dice.chance(0.3):
        gate, value = (_packed(graph, x, width, bits, block) for _ in range(2))
        return in_any_order(graph, "Mul", unary(graph, gate), value)
    return [_packed(graph, x, dice.one_of(width, features(graph)), bits, block) for _ in range(dice.randint(1, 3))]


def grouped_attention(graph, x):
    """onnxruntime takes a past only with one sequence, or with one new token."""
    need(x.is_float and x.rank == 3 and x.shape[2] and x.is_never_empty)
    need(x.peak < 8 and max(x.extents[1]) < MAX_SEQUENCE)
    dice, total, pasts = graph.dice, dim(graph, x, 1), [None, None]
    depth, key_heads, group = dice.one_of(16, 32, 64), dice.one_of(1, 2), dice.one_of(1, 2, 3, 4)
    graph.need_room(group * key_heads * np.prod([x.extents[0], x.extents[1], x.extents[1]], axis=0))
    if 1 in x.shape[:2]:
        pasts = [new_input(graph, [graph.dim_for(x.extents[0]), key_heads, "context", depth]) for _ in pasts]
        total = graph.add("Add", total, dim(graph, pasts[0], 2))
    lasts = cast(graph, graph.add("Expand", graph.add("Sub", total, [1]), dim(graph, x, 0)), np.int32)
    widths = [group * key_heads * depth, key_heads * depth, key_heads * depth]
    if dice.chance(0.5):
        projections = [project(graph, x, sum(widths)), None, None]
    else:
        projections = [project(graph, x, width) for width in widths]
    angles = np.arange(2 * MAX_SEQUENCE)[:, None] * 0.7 ** np.arange(depth // 2)
    tables = [np.float32(np.cos(angles)), np.float32(np.sin(angles))] if dice.chance(0.7) else []
    result, *presents = graph.add(
        "GroupQueryAttention",
        *(*projections, *pasts, lasts, cast(graph, as_scalar(graph, total), np.int32), *tables),
        results=3,
        domain=MICROSOFT,
        num_heads=group * key_heads,
        kv_num_heads=key_heads,
        do_rotary=int(bool(tables)),
        rotary_interleaved=dice.randint(0, 1),
        local_window_size=dice.one_of(None, None, 3, 70),
        softcap=dice.one_of(None, None, 2.0),
    )
    return [*presents, result]
