"""What happens in attention between its two products. Some of it only looks like a softmax."""

import numpy as np

from ..dice import need
from .idioms import cast, in_any_order, with_axes
from .operands import new_input, weight

QUERY_AXIS, KEY_AXIS = 2, 3
FLOORS = [-np.inf, -np.inf, float(np.finfo(np.float32).min), -1e9, -1e5, -65504.0, -1e4, -3.0]
"""What a hidden key's score is set to, or has added."""
FLOAT16_FLOORS = [-np.inf, -1e4, -3.0]


def probabilities(graph, scores, masks, late_scale):
    """From scores of shape [batch, heads, queries, keys]."""
    dice = graph.dice
    floor = dice.choice(FLOAT16_FLOORS if graph.settings.is_float16 else FLOORS)
    changes = [dice.weighted(CHANGES) for _ in range(dice.one_of(0, 1, 1, 1, 2, 2))]
    with graph.hiding():
        for change in changes:
            scores = change(graph, scores, masks, floor)
        if late_scale:
            scores = graph.add("Mul", scores, late_scale)

        axis = QUERY_AXIS if dice.chance(0.1) else KEY_AXIS
        _need_well_defined(scores, axis, is_added=_add_mask in changes)
        weights = dice.weighted(NORMALIZERS)(graph, scores, axis)
        if np.isnan(weights.peak) or dice.chance(0.1):
            weights = graph.add("Where", graph.add("IsNaN", weights), dice.one_of(0.0, 0.0, 0.0, 0.5), weights)
    return _reweigh(graph, weights) if dice.chance(0.45) else weights


def _need_well_defined(scores, axis, is_added):
    """If a query sees no key, and a floor such as -1e4 is added to all its scores, rounding decides what is left."""
    for array in scores.arrays:
        highest = array.max(axis, keepdims=True)
        is_sunk = (highest > -1e30) & (highest < -500)
        if is_sunk.any():
            need(not is_added and np.all((array == highest) | ~is_sunk))


def _select_mask(graph, scores, masks, floor):
    return graph.add("Where", masks.draw(), scores, floor)


def _add_mask(graph, scores, masks, floor):
    seen = masks.draw()
    if np.isinf(floor) or graph.dice.chance(0.65):
        bias = graph.add("Where", seen, 0.0, floor)
    else:
        bias = graph.add("Mul", graph.add("Sub", 1.0, cast(graph, seen, np.float32)), floor)
    return in_any_order(graph, "Add", scores, bias)


def _add_bias(graph, scores, masks, floor):
    heads, queries, keys = (graph.dim_for(extent) or 1 for extent in scores.extents[1:])
    return graph.add("Add", scores, new_input(graph, [graph.dice.one_of(1, heads), queries, keys]))


def _add_alibi(graph, scores, masks, floor):
    distances = cast(graph, graph.add("Abs", graph.add("Sub", masks.rows, masks.columns)), np.float32)
    slopes = weight(graph, scores.shape[1], 1, 1, terms=10_000)
    return graph.add("Add", scores, graph.add("Mul", distances, slopes))


def _soft_cap(graph, scores, masks, floor):
    return graph.add("Mul", graph.add("Tanh", scores), 3.0)


CHANGES = {_select_mask: 2, _add_mask: 6, _add_bias: 1, _add_alibi: 1, _soft_cap: 1}


def _softmax(graph, scores, axis):
    need(axis == KEY_AXIS or graph.opset >= 13)  # Before that, it ran over all the later axes too.
    return graph.add("Softmax", scores, axis=axis)


def _spelled_softmax(graph, scores, axis):
    exponentials = graph.add("Exp", graph.add("Sub", scores, with_axes(graph, "ReduceMax", scores, [axis])))
    total = with_axes(graph, "ReduceSum", exponentials, [graph.dice.one_of(axis, axis, QUERY_AXIS, KEY_AXIS)])
    if graph.dice.chance(0.3):
        total = graph.add("Add", total, 1.0)
    return graph.add("Div", exponentials, total)


def _softmax_with_sink(graph, scores, axis):
    """One more key, of score 0, takes its share and is dropped."""
    with_sink = graph.add("Softmax", graph.add("Pad", scores, [0] * 7 + [1]), axis=KEY_AXIS)
    return graph.add("Slice", with_sink, [0], [-1], [KEY_AXIS])


def _sigmoid(graph, scores, axis):
    return graph.add("Sigmoid", scores)


NORMALIZERS = {_softmax: 8, _spelled_softmax: 1, _softmax_with_sink: 1, _sigmoid: 1}


def _reweigh(graph, weights):
    how = graph.dice.one_of("read again", "through float64", "gate heads", "lift", "floor", "square")
    if how == "read again":
        return graph.offer(graph.add("Identity", weights))
    if how == "through float64":
        return cast(graph, cast(graph, weights, np.float64), np.float32)
    if how == "gate heads":
        return graph.add("Mul", weights, weight(graph, weights.shape[1], 1, 1))
    if how == "square":
        return graph.add("Mul", weights, weights)
    return graph.add("Add", weights, 0.01) if how == "lift" else graph.add("Max", weights, 0.05)
