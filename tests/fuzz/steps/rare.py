"""Operators that few models use, and so few tests combine with others."""

import numpy as np

from ..dice import need
from .idioms import END, any_axis, cast, dim, positions, unsqueeze
from .operands import new_input


def _need_floats(x, rank=None):
    need(x.is_float and x.is_never_empty and rank in (None, x.rank))


def grid_sample(graph, x):
    _need_floats(x, rank=4)
    need(graph.opset >= 16)
    dice = graph.dice
    points = new_input(graph, [graph.dim_for(x.extents[0]), dice.one_of("context", 3), dice.one_of("width", 4), 2])
    graph.need_room(points.sizes // 2 * x.extents[1])
    attributes = {"align_corners": dice.randint(0, 1), "padding_mode": dice.one_of("zeros", "border", "reflection")}
    return graph.add("GridSample", x, graph.add("Mul", points, 0.6), **attributes)


def local_response(graph, x):
    _need_floats(x, rank=4)
    return graph.add("LRN", x, size=graph.dice.one_of(1, 3, 5), alpha=0.1)


def reverse_sequence(graph, x):
    _need_floats(x)
    need(x.rank > 1)
    batch_axis, time_axis = graph.dice.shuffled([0, 1])
    lengths = graph.add("Add", graph.add("Mod", positions(graph, x, batch_axis), dim(graph, x, time_axis)), [1])
    return graph.add("ReverseSequence", x, lengths, batch_axis=batch_axis, time_axis=time_axis)


def normalize_or_hardmax(graph, x):
    _need_floats(x)
    need(x.is_exact)  # Both jump: one at a tie, and the other at a row of zeros.
    return graph.add(graph.dice.one_of("LpNormalization", "Hardmax"), x, axis=any_axis(graph, x))


def roi_align(graph, x):
    _need_floats(x, rank=4)
    need(graph.opset >= 16 and not graph.settings.is_float16)
    corners = np.sort(graph.dice.arrays.uniform(0.03, 0.93, (3, 2, 2)), axis=1)
    boxes = np.float32(corners.reshape(3, 4) * min(x.extents[2] + x.extents[3]))
    return graph.add("RoiAlign", x, boxes, [0, 0, 0], output_height=2, output_width=3, sampling_ratio=2)


def fourier(graph, x):
    _need_floats(x)
    need(graph.opset >= 17 and x.rank in (2, 3) and max(x.extents[1]) < 600 and x.sizes.max() < 100_000)
    signal, is_one_sided = unsqueeze(graph, x, x.rank), graph.dice.randint(0, 1)
    if graph.opset >= 20:
        return graph.add("DFT", signal, None, 1, onesided=is_one_sided)
    return graph.add("DFT", signal, axis=1, onesided=is_one_sided)


def columns_to_image(graph, x):
    _need_floats(x, rank=4)
    need(graph.opset >= 18)
    columns = graph.add("Reshape", graph.add("Tile", x, [1, 4, 1, 1]), [0, 0, -1])
    image_shape = graph.add("Add", [dim(graph, x, 2), dim(graph, x, 3)], [1])
    return graph.add("Col2Im", columns, image_shape, [2, 2])


def rotary_embedding(graph, x):
    """Its angles are hidden from the oracle's noise, since no precision may narrow them."""
    _need_floats(x)
    need(x.rank > 1 and x.shape[-1] and x.shape[-1] % 2 == 0 and max(x.extents[-2]) < 600)
    need(not graph.settings.is_float16)
    half = x.shape[-1] // 2
    with graph.hiding():
        places = unsqueeze(graph, cast(graph, positions(graph, x, -2), np.float32), 1)
        angles = graph.add("Mul", places, np.float32(graph.dice.arrays.uniform(0, 1 / 8, 2 * half)))
    first, second = graph.add("Slice", x, [0], [half], [-1]), graph.add("Slice", x, [half], [END], [-1])
    turned = graph.add("Concat", graph.add("Neg", second), first, axis=-1)
    along, across = graph.add("Mul", x, graph.add("Cos", angles)), graph.add("Mul", turned, graph.add("Sin", angles))
    return graph.add("Add", along, across)
