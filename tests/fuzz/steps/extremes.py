"""An inexact value set against its own maximum or minimum.

Which element wins depends on rounding, but each result here holds however the value is rounded, as long as it is one
value. It fails if two kernels compute it differently, or if one reads a narrowed copy.
"""

import numpy as np

from ..dice import need
from .idioms import any_axis, cast, with_axes
from .operands import features, partner
from .products import multiply_by_weight
from .reductions import top_along
from .windows import convolve, draw_window


def _inexact(graph, x):
    need(x.is_float and x.rank and x.is_never_empty)
    dice = graph.dice
    how = dice.one_of("as it is", "as it is", "scaled", "blended", "blended", "product", "activated product")
    if how == "as it is" and not x.is_exact:
        return x
    if how.endswith("product"):
        x = multiply_by_weight(graph, x, features(graph)) if x.shape[-1] else convolve(graph, x)
        x = graph.add("Sigmoid", x) if how == "activated product" else x
    elif how == "blended":  # A kernel may fuse either product with the sum.
        x = graph.add("Add", graph.add("Mul", x, 0.7), graph.add("Mul", partner(graph, x), 0.3))
    else:
        x = graph.add("Mul", x, 0.7)
    need(x.is_never_empty)
    return x


def _other_readers(graph, *values):
    """They decide where a value is stored, and in which type."""
    made = []
    for value in values:
        reader = graph.dice.one_of(None, None, "caller", "Neg", "product", "product")
        if reader == "product" and value.shape[-1]:
            made.append(multiply_by_weight(graph, value, features(graph)))
        elif reader == "caller":
            made.append(value)
        elif reader:
            made.append(graph.add("Neg", value))
    return made


def _is_found(graph, x, extreme, axes):
    """All ones, as some element along the axes equals the extreme."""
    with graph.hiding():
        hits = cast(graph, graph.add("Equal", *graph.dice.shuffled([x, extreme])), np.float32)
    return with_axes(graph, "ReduceMax", hits, axes)


def equals_reduced(graph, x):
    x = _inexact(graph, x)
    axes = sorted({any_axis(graph, x), any_axis(graph, x)})
    op_type, beyond = graph.dice.one_of(("ReduceMax", "Greater"), ("ReduceMin", "Less"))
    with graph.hiding():
        extreme = with_axes(graph, op_type, x, axes)
    result = _is_found(graph, x, extreme, axes) if graph.dice.chance(0.8) else graph.add(beyond, x, extreme)
    return [*_other_readers(graph, x, extreme), result]


def equals_pooled(graph, x):
    """As a detector finds the peaks of a heat map."""
    need(3 <= x.rank <= 5)
    x = _inexact(graph, x)
    rank, size = x.rank - 2, graph.dice.one_of(3, 3, 5)
    with graph.hiding():
        pooled = graph.add("MaxPool", x, kernel_shape=[size] * rank, pads=[size // 2] * (2 * rank))
    is_found = graph.dice.chance(0.7)
    result = _is_found(graph, x, pooled, range(2, x.rank)) if is_found else graph.add("Greater", x, pooled)
    return [*_other_readers(graph, x, pooled), result]


def equals_top(graph, x):
    x = _inexact(graph, x)
    axis = any_axis(graph, x)
    with graph.hiding():
        values, indices = top_along(graph, x, axis)
        last = graph.add("Gather", values, [-1], axis=axis)
        fetched = graph.add("GatherElements", x, indices, axis=axis)
    result = _is_found(graph, x, last, [axis]) if graph.dice.chance(0.6) else graph.add("Equal", fetched, values)
    return [*_other_readers(graph, x, values), result]


def fetch_winners(graph, x):
    """By their indices. In a near tie either index is right, and either fetches almost the same number."""
    x = _inexact(graph, x)
    axis, op_type = any_axis(graph, x), graph.dice.one_of("ArgMax", "ArgMin", "TopK", "MaxPool")
    if op_type == "MaxPool":
        window = draw_window(graph, x)
        with graph.hiding():
            pooled, indices = graph.add("MaxPool", x, results=2, **window)
        pooled.need_moderate()  # A dilated window may hold nothing but padding.
        return [graph.add("Neg", pooled), graph.add("Gather", graph.add("Reshape", x, [-1]), indices, is_exact=False)]
    with graph.hiding():
        indices = top_along(graph, x, axis)[1] if op_type == "TopK" else graph.add(op_type, x, axis=axis)
    return graph.add("GatherElements", x, indices, axis=axis, is_exact=False)
