"""Gathers and scatters."""

import numpy as np

from ..dice import need
from .dims import computed_size
from .idioms import END, any_axis, dim, positions, unsqueeze
from .operands import index_table


def gather(graph, x):
    axis = any_axis(graph, x)
    need(min(x.extents[axis]))
    make_indices = graph.dice.one_of(
        _constant_indices, _constant_indices, _fed_indices, _counted_indices, _data_indices
    )
    indices = make_indices(graph, x, axis)
    for array, extent in zip(indices.arrays, x.extents[axis], strict=True):
        need(np.all((-extent <= array) & (array < extent)))
    graph.need_room(x.sizes // x.extents[axis] * indices.sizes)
    return graph.add("Gather", x, indices, axis=axis)


def _small_shape(graph):
    return [graph.dice.randint(1, 5) for _ in range(graph.dice.randint(0, 2))]


def _constant_indices(graph, x, axis):
    return index_table(graph, _small_shape(graph), min(x.extents[axis]), graph.dice.one_of(np.int64, np.int32))


def _fed_indices(graph, x, axis):
    extent, dims = min(x.extents[axis]), [graph.dice.one_of(2, "context", "batch")]
    return graph.input(dims, lambda shape: graph.dice.arrays.integers(-extent, extent, shape))


def _counted_indices(graph, x, axis):
    dice = graph.dice
    amount = computed_size(graph) if dice.chance(0.3) else [dice.one_of(1, 2, 3, -1)]
    indices = graph.add(dice.one_of("Add", "Sub", "Mul"), positions(graph, x, axis), amount)
    how = dice.one_of("wrapped", "divided", "as they are")
    if how == "wrapped":
        return graph.add("Mod", indices, dim(graph, x, axis))
    return graph.add("Div", indices, [dice.one_of(2, 3, -3)]) if how == "divided" else indices


def _data_indices(graph, x, axis):
    return graph.add("Mod", graph.pick(lambda value: value.dtype == np.int64), dim(graph, x, axis))


def gather_elements(graph, x):
    axis = any_axis(graph, x)
    need(x.is_never_empty)
    shape = [graph.dice.randint(1, min(*extent, 4)) for extent in x.extents]
    return graph.add("GatherElements", x, index_table(graph, shape, min(x.extents[axis])), axis=axis)


def gather_points(graph, x):
    need(x.is_never_empty)
    shape, indexed = _small_shape(graph), x.extents[: any_axis(graph, x) + 1]
    coordinates = [index_table(graph, shape, min(extent)).arrays[0] for extent in indexed]
    return graph.add("GatherND", x, np.stack(coordinates, axis=-1))


def _reduction(graph):
    choices = [None, None]
    if graph.opset >= 16:
        choices += ["add"]
    if graph.opset >= 18:
        choices += ["max", "min"]
    return graph.dice.choice(choices)


def scatter_elements(graph, x):
    need(x.is_number and x.is_never_empty)
    dice, axis, reduction = graph.dice, any_axis(graph, x), _reduction(graph)
    extent, made = min(x.extents[axis]), []
    for _ in range(dice.one_of(1, 1, 2)):
        count = dice.randint(1, min(extent, 4))
        # Without a reduction, ONNX does not say which of two updates to one place wins.
        places = dice.arrays.choice(extent, count, replace=reduction is not None)
        if x.shape[axis] and dice.chance(0.3):
            places -= extent
        if dice.chance(0.5):
            updates = graph.add("Neg", graph.add("Slice", x, [-count], [END], [axis]))
        else:
            updates = graph.add("Slice", x, [0], [count], [axis])
        along_axis = places.reshape([count] + [1] * (x.rank - axis - 1))
        indices = graph.add("Expand", along_axis, graph.add("Shape", updates))
        made.append(x := graph.add("ScatterElements", x, indices, updates, axis=axis, reduction=reduction))
    return made


def scatter_rows(graph, x):
    """As `x[rows] = other[rows]` is exported."""
    need(x.is_number and x.rank and x.is_never_empty)
    dice, reduction, made = graph.dice, _reduction(graph), []
    for _ in range(dice.one_of(1, 1, 2)):
        if dice.chance(0.5):
            rows = graph.constant(dice.arrays.permutation(min(x.extents[0]))[: dice.randint(1, 3)])
        else:
            start, step = dice.randint(-1, 1), dice.randint(1, 2)
            rows = graph.add("Slice", positions(graph, x, 0), [start], [END], [0], [step])
        target = made[-1] if made else x
        other = graph.pick(lambda value: (value.dtype, value.extents) == (x.dtype, x.extents))
        updates = graph.add("Gather", other, graph.add("Sub", [-1], rows) if dice.chance(0.6) else rows)
        made.append(graph.add("ScatterND", target, unsqueeze(graph, rows, 1), updates, reduction=reduction))
    return made
