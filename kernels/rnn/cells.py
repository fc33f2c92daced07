"""One step of an RNN, a GRU or an LSTM, on a tile of samples by units."""

import triton
import triton.language as tl


@triton.jit
def _peep(gate, cell, which, col, unit_args, UNIT: tl.constexpr):
    if UNIT is not None:
        gate += UNIT(which, tl.zeros((1, 1), col.dtype), col, unit_args) * cell
    return gate


@triton.jit
def advance(
    inputs, products, state, cell, place, args,
    UNIT: tl.constexpr, F: tl.constexpr, G: tl.constexpr, H: tl.constexpr, CELL: tl.constexpr,
):  # fmt: skip
    """The next state and cell, from each gate's share of the input and its product with the state."""
    way, row, col = place
    unit_args, f_args, g_args, h_args = args
    first = inputs[0] + products[0]
    if CELL == "rnn":
        state = F(first, way, row, col, f_args)
    elif CELL == "gru" or CELL == "gru_late_reset":
        recalled = products[2]
        if CELL == "gru_late_reset":
            if UNIT is not None:
                recalled += UNIT(way, tl.zeros((1, 1), col.dtype), col, unit_args)
            recalled *= F(inputs[1] + products[1], way, row, col, f_args)
        update = F(first, way, row, col, f_args)
        state = (1 - update) * G(inputs[2] + recalled, way, row, col, g_args) + update * state
    else:
        write = F(_peep(first, cell, way * 3, col, unit_args, UNIT), way, row, col, f_args)
        if CELL == "lstm_coupled":
            keep = 1 - write
        else:
            keep = F(_peep(inputs[2] + products[2], cell, way * 3 + 2, col, unit_args, UNIT), way, row, col, f_args)
        cell = keep * cell + write * G(inputs[3] + products[3], way, row, col, g_args)
        show = F(_peep(inputs[1] + products[1], cell, way * 3 + 1, col, unit_args, UNIT), way, row, col, f_args)
        state = show * H(cell, way, row, col, h_args)
    return state, cell
