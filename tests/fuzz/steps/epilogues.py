"""A product, and a chain of elementwise nodes that all fuse into its kernel.

Triton and NVIDIA's assembler fold signs and sums into the multiplication itself, and have been wrong in doing so.
"""

import numpy as np

from ..dice import need
from .attention import attend
from .elementwise import binary, unary
from .idioms import in_any_order
from .operands import features, weight
from .products import matmul, multiply_by_weight
from .windows import convolve


def _dense(graph, x):
    return multiply_by_weight(graph, x, features(graph))


def _scalar(graph):
    number = graph.dice.one_of(0, 1, -1, 2, 0.5, -0.6, 0.3)
    return np.full(graph.dice.one_of([], [1]), number, np.float32)


def _change_sign(graph, x):
    how = graph.dice.weighted({"negate": 4, "subtract": 2, "multiply": 2, "divide": 1, "absolute": 1})
    if how == "subtract":
        return graph.add("Sub", _scalar(graph), x)
    if how == "multiply":
        return in_any_order(graph, "Mul", x, -1.0)
    if how == "divide":
        return graph.add("Div", x, graph.dice.one_of(-1.0, -2.0))
    return graph.add("Neg" if how == "negate" else "Abs", x)


def _with_scalar(graph, x):
    return in_any_order(graph, graph.dice.one_of("Add", "Add", "Add", "Sub", "Mul", "Max", "Min"), x, _scalar(graph))


def _with_vector(graph, x):
    need(x.rank)
    return in_any_order(graph, graph.dice.one_of("Add", "Sub", "Mul"), x, weight(graph, x.shape[-1] or 1))


def _with_itself(graph, x):
    return in_any_order(graph, graph.dice.one_of("Add", "Sub", "Mul", "Max"), x, graph.dice.one_of(x, unary(graph, x)))


LINKS = {_change_sign: 7, _with_scalar: 4, _with_vector: 1, _with_itself: 1, unary: 2, binary: 2}


def _chain(graph, x):
    for _ in range(graph.dice.one_of(1, 2, 2, 3, 4)):
        x = graph.dice.weighted(LINKS)(graph, x)
    return x


def matmul_epilogue(graph, x):
    need(x.is_float)
    return _chain(graph, graph.dice.one_of(_dense, _dense, _dense, matmul)(graph, x))


def convolution_epilogue(graph, x):
    return _chain(graph, convolve(graph, x))


def attention_epilogue(graph, x):
    return _chain(graph, attend(graph, x))
