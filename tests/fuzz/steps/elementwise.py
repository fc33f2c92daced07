"""Functions of each element."""

import numpy as np

from ..dice import need
from .idioms import cast, in_any_order
from .operands import partner

FOR_ANY_NUMBER = ["Neg", "Abs", "Identity", "Relu", "Clip"]
FOR_FLOATS = "Relu Tanh Sigmoid Erf LeakyRelu Softplus HardSigmoid HardSwish Elu Gelu Softsign Sin Mish".split()
FOR_EXACT_NUMBERS = ["Floor", "Ceil", "Round", "Sign"]


def unary(graph, x):
    need(x.is_number)
    choices = list(FOR_ANY_NUMBER)
    if x.is_float:
        choices += FOR_FLOATS
    if x.is_exact:
        choices += FOR_EXACT_NUMBERS
    op_type = graph.dice.choice(choices)
    if op_type == "Clip":
        low, high = graph.dice.one_of(-1, 0), graph.dice.one_of(1, 6)
        return graph.add("Clip", x, x.dtype.type(low), x.dtype.type(high))
    need(op_type != "Sin" or x.peak < 10)  # The rounding of a large angle is a large part of a turn.
    return graph.add(op_type, x)


def binary(graph, x):
    if x.dtype == bool:
        return graph.add(graph.dice.one_of("And", "Or", "Xor"), x, partner(graph, x))
    need(x.is_number)
    op_type = graph.dice.one_of("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Div", "Mod", "PRelu")
    if op_type in ("Div", "Mod"):
        need(op_type == "Div" or x.dtype.kind == "i")
        return graph.add(op_type, x, x.dtype.type(graph.dice.one_of(2, 3, 4, -2, -3)))
    if op_type == "PRelu":
        result = graph.add("PRelu", x, partner(graph, x))
        need(result.extents == x.extents)  # onnxruntime lets the slope stretch the input, and ONNX does not.
        return result
    return in_any_order(graph, op_type, x, partner(graph, x))


def where(graph, x):
    need(x.is_number)
    other = partner(graph, x)
    if x.is_exact and other.is_exact and graph.dice.chance(0.6):
        condition = graph.offer(graph.add(graph.dice.one_of("Less", "Equal", "Greater"), x, other), 0.2)
    else:
        condition = partner(graph, x, np.dtype(bool))
    return graph.add("Where", condition, *graph.dice.shuffled([x, other]))


def convert(graph, x):
    need(x.is_exact)
    return cast(graph, x, graph.dice.one_of(np.float32, np.float32, np.float32, np.float64, np.int64, np.int32, bool))


def through_narrow_type(graph, x):
    need(x.is_exact)
    # ONNX leaves open what becomes of a float that is out of an integer's range.
    narrow = np.float16 if x.dtype.kind == "f" else graph.dice.one_of(np.float16, np.int8, np.uint8)
    return cast(graph, cast(graph, x, narrow), np.float32)
