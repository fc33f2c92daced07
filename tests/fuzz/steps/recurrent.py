"""LSTM, GRU and RNN."""

import numpy as np

from ..dice import need
from .idioms import cast, dim, positions
from .operands import features, new_input, weight

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def recurrent(graph, x, hidden_size=None):
    need(x.is_float and x.rank == 3 and x.shape[2] and x.is_never_empty)
    need(max(x.extents[0]) <= graph.scale.max_recurrent_steps)
    dice, terms, hidden_size = graph.dice, x.shape[2], hidden_size or features(graph)
    op_type, direction = dice.choice(list(GATES)), dice.one_of("forward", "reverse", "bidirectional")
    directions, rows = 2 if direction == "bidirectional" else 1, GATES[op_type] * hidden_size
    graph.need_time(x.sizes // terms * directions * rows * (terms + hidden_size))

    input_weights = weight(graph, directions, rows, terms, terms=terms)
    # These are small enough for the layer to forget its rounding, rather than magnify it.
    state_weights = weight(graph, directions, rows, hidden_size, terms=4 * hidden_size)
    bias = weight(graph, directions, 2 * rows, terms=9) if dice.chance(0.7) else None
    lengths = _ragged_lengths(graph, x) if dice.chance(0.4) else None
    state = None
    if dice.chance(0.4):
        state = graph.add("Expand", weight(graph, directions, 1, hidden_size), [1, dim(graph, x, 1), 1])

    attributes = {"hidden_size": hidden_size, "direction": direction}
    if op_type == "GRU":
        attributes["linear_before_reset"] = dice.randint(0, 1)
    results = dice.randint(1, 3 if op_type == "LSTM" else 2)
    return graph.add(op_type, x, input_weights, state_weights, bias, lengths, state, results=results, **attributes)


def _ragged_lengths(graph, x):
    spread = graph.add("Mod", graph.add("Mul", positions(graph, x, 1), [3]), dim(graph, x, 0))
    return cast(graph, graph.add("Add", spread, [1]), np.int32)


def many_streams(graph, _):
    """A small layer at a large batch. Many of its programs then share a processor, which is when they race."""
    dice = graph.dice
    steps, batch = dice.one_of(1, 2, 5, "batch"), dice.one_of("streams", "streams", "streams", 64, 128, 256)
    x = new_input(graph, [steps, batch, dice.one_of(4, 16, 32)])
    return recurrent(graph, x, hidden_size=dice.one_of(8, 16, 24, 32, 32, 48, 64))
