"""Reductions, running sums and ordering."""

from ..dice import need
from .idioms import any_axis, dim, either_sign, with_axes

FOR_ANY_NUMBER = ["ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"]
FOR_FLOATS = ["ReduceMean", "ReduceMean", "ReduceL2", "ReduceLogSumExp", "ReduceSumSquare"]


def reduce(graph, x):
    need(x.is_number and x.rank)
    dice = graph.dice
    axes = dice.sample(range(x.rank), dice.randint(1, min(3, x.rank)))
    if x.is_never_empty:
        op_type = dice.choice(FOR_ANY_NUMBER + FOR_FLOATS if x.is_float else FOR_ANY_NUMBER)
        axes = [either_sign(graph, x, axis) for axis in axes]
    else:
        op_type = "ReduceSum"  # With an empty input, onnxruntime also ignores an axis that is counted from the end.
    keeps_axes = dice.one_of(0, 1, 1)
    reduced = with_axes(graph, op_type, x, axes, keepdims=keeps_axes)
    lines_up = keeps_axes or reduced.extents == x.extents[x.rank - reduced.rank :]
    if lines_up and dice.chance(0.5):
        return [reduced, graph.add(dice.one_of("Sub", "Mul", "Max"), x, reduced)]
    return reduced


def running_sum(graph, x):
    need(x.is_number)
    need(graph.opset >= 14 or not graph.settings.is_float16)
    axis = either_sign(graph, x, any_axis(graph, x))
    return graph.add("CumSum", x, axis, exclusive=graph.dice.randint(0, 1), reverse=graph.dice.randint(0, 1))


def arg_extreme(graph, x):
    need(x.is_number and x.is_exact and x.is_never_empty)
    dice, axis = graph.dice, any_axis(graph, x)
    takes_last = dice.randint(0, 1) if graph.opset >= 12 else None
    op_type = dice.one_of("ArgMax", "ArgMin")
    return graph.add(op_type, x, axis=axis, keepdims=dice.randint(0, 1), select_last_index=takes_last)


def top_k(graph, x):
    need(x.is_number and x.is_exact and x.is_never_empty)
    return top_along(graph, x, any_axis(graph, x))


def top_along(graph, x, axis):
    need(max(x.sizes // x.extents[axis]) <= graph.scale.max_sorted_rows)
    count = graph.add("Min", dim(graph, x, axis), [graph.dice.one_of(1, 2, 3, 5, 40, 300)])
    return graph.add("TopK", x, count, axis=axis, largest=graph.dice.randint(0, 1), results=2)
