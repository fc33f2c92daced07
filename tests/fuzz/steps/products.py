"""Matrix products."""

import numpy as np

from ..dice import need
from ..values import broadcasts
from .elementwise import unary
from .idioms import in_any_order, swap_last_axes
from .operands import features, product_weight, weight


def multiply_by_weight(graph, x, columns):
    """A MatMul or a Gemm. Only the Gemm may have a bias."""
    need(x.is_float and x.rank and x.shape[-1])
    dice, terms = graph.dice, x.shape[-1]
    graph.need_time(x.sizes * columns)
    graph.need_room(x.sizes // terms * columns)

    def matrix(*shape):
        return product_weight(graph, x, *shape, terms=terms)

    if x.rank == 2 and dice.chance(0.5):
        is_transposed = dice.randint(0, 1)
        right = matrix(columns, terms) if is_transposed else matrix(terms, columns)
        bias = weight(graph, *dice.one_of([columns], [1, columns], [1], [])) if dice.chance(0.7) else None
        alpha, beta = dice.one_of(1.0, 1.0, 0.5, -1.0), dice.one_of(1.0, 1.0, 2.0, -1.0)
        return graph.add("Gemm", x, right, bias, transB=is_transposed, alpha=alpha, beta=beta)
    if dice.chance(0.2):
        return graph.add("MatMul", x, graph.add("Transpose", matrix(columns, terms)))
    return graph.add("MatMul", x, matrix(1, terms, columns) if dice.chance(0.05) else matrix(terms, columns))


def project(graph, x, columns):
    """A linear layer, or something close to one."""
    dice, product = graph.dice, multiply_by_weight(graph, x, columns)
    if dice.chance(0.35):
        return product
    graph.offer(product, 0.1)
    shapes = [[columns]] * 4 + [[1]]
    if product.rank > 1:
        shapes += [[1, columns], [product.shape[-2] or 1, 1]]
    op_type = dice.weighted({"Add": 6, "Sub": 1, "Mul": 1})
    return in_any_order(graph, op_type, product, weight(graph, *dice.choice(shapes)))


def linear(graph, x):
    """Mostly several of one input, which the compiler may merge."""
    need(x.rank)
    dice, made = graph.dice, []
    usual = dice.one_of(features(graph), features(graph), x.shape[-1], 1)
    for _ in range(dice.one_of(1, 2, 2, 3)):
        made.append(project(graph, x, usual if dice.chance(0.6) else features(graph)))
        if dice.chance(0.3):
            made.append(unary(graph, made[-1]))
    return made


def gated_unit(graph, x):
    """As SwiGLU: of two products, or of the halves of one."""
    dice, width = graph.dice, graph.dice.one_of(features(graph), features(graph), 1)
    if dice.chance(0.5):
        halves = [project(graph, x, width) for _ in range(2)]
    else:
        count = 2 if graph.opset >= 18 else None
        halves = graph.add("Split", project(graph, x, 2 * width), results=2, axis=-1, num_outputs=count)
    gate, value = dice.shuffled(halves)
    return in_any_order(graph, dice.one_of("Mul", "Mul", "Mul", "Sub"), unary(graph, gate), value)


def matmul(graph, x):
    """Of two computed values, which may be integers."""
    need(x.is_number and x.rank and x.is_never_empty)
    dice, terms = graph.dice, x.extents[-1]

    def fits(value):
        is_alike = value.dtype == x.dtype and value.is_never_empty
        return is_alike and terms in value.extents[-2:] and broadcasts(value.extents[:-2], x.extents[:-2])

    other = graph.pick(fits)
    for left, right in zip(x.arrays, other.arrays, strict=True):
        batch = np.prod(np.broadcast_shapes(left.shape[:-2], right.shape[:-2]))
        multiplications = batch * np.prod(left.shape[-2:]) * np.prod(right.shape[-2:]) / left.shape[-1]
        graph.need_room(multiplications / left.shape[-1])
        graph.need_time(multiplications * (1 if x.is_float else 10))  # onnxruntime is slower with the other types.

    fits_as_it_is = other.rank == 1 or other.extents[-2] == terms
    if fits_as_it_is and (other.rank == 1 or other.extents[-1] != terms or dice.chance(0.5)):
        return graph.add("MatMul", x, other)
    if x.rank == other.rank and x.extents[:-2] == other.extents[:-2] and dice.chance(0.4):
        return graph.add("Einsum", x, other, equation="...ik,...jk->..." + dice.one_of("ij", "ji", "i", "k"))
    return graph.add("MatMul", x, swap_last_axes(graph, other))
