"""Branches, loops and sequences. A body grows by the same steps as the graph around it."""

import numpy as np
from onnx import helper

from ..dice import need
from .dims import computed_size
from .idioms import any_axis, as_scalar, cast, with_axes
from .operands import new_input

MAX_NESTING = 2
MAX_TRIPS = 18


def _is_filled_float(value):
    return value.is_float and value.is_never_empty


def _condition(graph):
    dice = graph.dice
    source = dice.one_of("dims", "dims", "input", "data")
    if source == "dims":
        return graph.add(dice.one_of("Less", "Equal", "Greater"), computed_size(graph), [dice.one_of(0, 1, 2, 4, 6)])
    if source == "input":
        return new_input(graph, [], bool)
    flat = graph.add("Reshape", graph.pick(lambda value: _is_filled_float(value) and value.is_exact), [-1])
    return graph.add("Greater", graph.add("Gather", flat, dice.one_of(0, -1)), 0.0)


def branch(graph, x):
    need(graph.depth < MAX_NESTING)
    dice, condition = graph.dice, _condition(graph)
    count, shapes_agree = dice.one_of(1, 1, 2), dice.chance(0.6)

    def grow_from_x():
        graph.offer(x)
        graph.grow(dice.randint(0, 3))

    def build_then():
        grow_from_x()
        return [graph.pick() for _ in range(count)]

    def counterpart(result):
        def fits(value):
            is_alike = (value.dtype, value.rank) == (result.dtype, result.rank)
            return is_alike and (value.extents == result.extents or not shapes_agree)

        return graph.pick(fits)

    def build_else():
        grow_from_x()
        return [counterpart(result) for result in then_results]

    then_body, then_results = graph.body([], build_then)
    else_body, else_results = graph.body([], build_else)
    is_exact = all(result.is_exact for result in then_results + else_results)
    return graph.add("If", condition, then_branch=then_body, else_branch=else_body, results=count, is_exact=is_exact)


def _formal(graph, arrays):
    """An input of a body, as it is on the first trip. Later trips are not seen, so no float counts as exact."""
    return graph.new_value(graph.new_name("carried"), arrays, is_exact=False)


def _initial_values(graph, x):
    need(graph.depth < MAX_NESTING and _is_filled_float(x))
    return [x, graph.pick(_is_filled_float)] if graph.dice.chance(0.5) else [x]


def _next_values(graph, carried):
    """Grows a body, and picks what it hands to the next trip."""
    graph.grow(graph.dice.randint(0, 3))
    shapes = [formal.extents for formal in carried]
    updated = [graph.pick(lambda value, shape=shape: value.is_float and value.extents == shape) for shape in shapes]
    if len(shapes) == 2 and shapes[0] == shapes[1] and graph.dice.chance(0.5):
        return [carried[1], graph.dice.one_of(carried[0], updated[0])]  # A swap goes wrong if it is done in place.
    return updated


def _collected(graph, count):
    return [graph.pick(lambda value: value.is_never_empty) for _ in range(count)]


def loop(graph, x):
    dice, initial = graph.dice, _initial_values(graph, x)
    trip, goes_on = _formal(graph, [np.int64(0)] * len(graph.runs)), _formal(graph, [True] * len(graph.runs))
    carried = [_formal(graph, value.arrays) for value in initial]
    collects = dice.one_of(0, 1, 1)
    lengthens = x.rank > 0 and dice.chance(0.25)

    def build():
        # Steps could not rely on the shape of a value that gets longer on each trip.
        for formal in carried[1:] if lengthens else carried:
            graph.offer(formal)
        if dice.chance(0.5):
            latest = graph.pick(_is_filled_float)
            graph.offer(graph.add("Add", latest, cast(graph, trip, np.float32), is_exact=False))
        if lengthens:
            first, *others = _next_values(graph, [x, *carried[1:]])
            parts = dice.shuffled([graph.add("Neg", carried[0]), first])
            updated = [graph.add("Concat", *parts, axis=any_axis(graph, x)), *others]
        else:
            updated = _next_values(graph, carried)
        condition = graph.add("Less", trip, dice.randint(1, 2)) if dice.chance(0.3) else goes_on
        return [condition, *updated, *_collected(graph, collects)]

    body, _ = graph.body([trip, goes_on, *carried], build)
    if dice.chance(0.5):
        trips = dice.randint(1, 4)
    else:
        # After no trips at all, ONNX does not say what shape a collected value has.
        trips = as_scalar(graph, graph.add("Add", graph.add("Mod", computed_size(graph), [4]), [collects]))
    return graph.add("Loop", trips, True, *initial, body=body, results=len(initial) + collects)


def _short_axes(value):
    return [axis for axis, extent in enumerate(value.extents) if max(extent) < MAX_TRIPS]


def scan(graph, x):
    dice, initial = graph.dice, _initial_values(graph, x)
    scanned = graph.pick(lambda value: _is_filled_float(value) and _short_axes(value))
    axis, collects = dice.choice(_short_axes(scanned)), dice.one_of(0, 1, 1)
    carried = [_formal(graph, value.arrays) for value in initial]
    item = _formal(graph, [array.take(0, axis) for array in scanned.arrays])

    def build():
        for formal in (item, *carried):
            graph.offer(formal)
        lines_up = item.rank <= x.rank and item.extents == x.extents[x.rank - item.rank :]
        term = item if lines_up else with_axes(graph, "ReduceMean", item, range(item.rank), keepdims=0)
        graph.offer(graph.add("Add", carried[0], term))
        return [*_next_values(graph, carried), *_collected(graph, collects)]

    body, _ = graph.body([*carried, item], build)
    attributes = {"num_scan_inputs": 1, "scan_input_axes": [axis], "scan_input_directions": [dice.randint(0, 1)]}
    if collects:
        attributes |= {"scan_output_axes": [dice.one_of(0, -1)], "scan_output_directions": [dice.randint(0, 1)]}
    return graph.add("Scan", *initial, scanned, body=body, results=len(initial) + collects, **attributes)


def sequence(graph, x):
    """Splits `x` into a list, repeats one of its items, and joins them again."""
    need(_is_filled_float(x) and _short_axes(x))
    dice = graph.dice
    axis = dice.choice(_short_axes(x))
    items, item, longer, joined = (graph.new_name("v") for _ in range(4))
    item_size = [graph.operand(2).name] if dice.chance(0.4) else []
    place = [graph.operand(dice.randint(-1, 1)).name] if dice.chance(0.5) else []
    nodes = [
        helper.make_node("SplitToSequence", [x.name, *item_size], [items], axis=axis),
        helper.make_node("SequenceAt", [items, graph.operand(dice.one_of(0, -1)).name], [item]),
        helper.make_node("SequenceInsert", [items, item, *place], [longer]),
        helper.make_node("ConcatFromSequence", [longer], [joined], axis=axis),
    ]
    return graph.add_nodes(nodes)
