"""Short runs of nodes that exporters write all the time, spelled for the graph's opset."""

import numpy as np

from ..dice import need
from ..protos import element_type

END = 2**63 - 1
"""What exporters write for a slice with no end."""


def any_axis(graph, x):
    need(x.rank)
    return graph.dice.randrange(x.rank)


def either_sign(graph, x, axis):
    """The same axis, sometimes counted from the end."""
    return axis - x.rank if graph.dice.chance(0.3) else axis


def in_any_order(graph, op_type, *operands):
    return graph.add(op_type, *graph.dice.shuffled(operands))


def with_axes(graph, op_type, x, axes, **attributes):
    """For the operators whose axes were an attribute at first, and later became an input."""
    first_as_input = 13 if op_type in ("Squeeze", "Unsqueeze", "ReduceSum") else 18
    if graph.opset >= first_as_input:
        return graph.add(op_type, x, list(axes), **attributes)
    return graph.add(op_type, x, axes=list(axes), **attributes)


def unsqueeze(graph, x, *axes):
    return with_axes(graph, "Unsqueeze", x, axes)


def as_scalar(graph, vector):
    return with_axes(graph, "Squeeze", vector, [0])


def cast(graph, x, dtype):
    return graph.add("Cast", x, to=element_type(dtype))


def swap_last_axes(graph, x):
    return graph.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def dim(graph, x, axis):
    """An extent, as a vector of one int64."""
    axis %= x.rank
    if graph.opset >= 15 and graph.dice.chance(0.3):
        return graph.add("Shape", x, start=axis, end=axis + 1)
    return graph.add("Gather", graph.add("Shape", x), [either_sign(graph, x, axis)])


def positions(graph, x, axis):
    """0, 1, 2 and so on along an axis."""
    return graph.add("Range", np.int64(0), as_scalar(graph, dim(graph, x, axis)), np.int64(1))
