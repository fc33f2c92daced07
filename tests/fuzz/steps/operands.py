"""New inputs and constants for a step to use."""

import math
from functools import partial

import numpy as np

from ..dice import need
from ..values import broadcasts


def exact_numbers(graph, dtype, shape):
    """Small integers, or quarters of them."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(graph.dice.arrays.random(shape) < 0.6)
    integers = graph.dice.arrays.integers(-8, 9, shape, np.int8)
    return np.asarray(integers.astype(dtype) / 4 if dtype.kind == "f" else integers, dtype)


def normal_numbers(graph, shape):
    return graph.dice.arrays.standard_normal(shape, np.float32)


def new_input(graph, dims, dtype=np.float32):
    need(None not in dims)
    if dtype == np.float32 and graph.dice.chance(0.15):
        return graph.input(dims, partial(normal_numbers, graph))
    return graph.input(dims, partial(exact_numbers, graph, dtype))


def features(graph):
    return graph.dice.choice(graph.scale.features)


def weight(graph, *shape, terms=1):
    """Scaled so that a sum of `terms` products with it keeps the magnitude of the other operand."""
    graph.need_room(math.prod(shape))
    return graph.constant(np.float32(normal_numbers(graph, shape) / math.sqrt(terms)))


def product_weight(graph, x, *shape, terms):
    """As `weight`, but sometimes exact, so that the product with `x` can be checked with no tolerance."""
    if not (x.is_exact and graph.dice.chance(0.25)):
        return weight(graph, *shape, terms=terms)
    graph.need_room(math.prod(shape))
    is_used = graph.dice.arrays.random(shape) < 8 / terms  # With few terms in a sum, it has few bits.
    return graph.constant(np.float32(graph.dice.arrays.choice([-1, 1], shape) * is_used))


def index_table(graph, shape, extent, dtype=np.int64):
    """Indices into an axis of this extent."""
    least = -extent if graph.dice.chance(0.4) else 0
    ramp = _ramp(graph, shape, graph.dice.randrange(least, extent))
    if graph.dice.chance(0.5):
        return _almost(graph, np.clip(ramp, least, extent - 1), dtype)
    return _almost(graph, (ramp - least) % (extent - least) + least, dtype)


def table(graph, shape, dtype):
    """A constant that the compiler may replace with a formula of its index: a ramp, a triangle or a step."""
    dice = graph.dice
    if np.dtype(dtype).kind == "i":
        return _almost(graph, _ramp(graph, shape, dice.randint(-3, 3)), dtype)
    if len(shape) < 2:
        return _almost(graph, np.arange(math.prod(shape)).reshape(shape) < dice.randint(0, 4), dtype)
    triangle = np.tri(*shape[-2:], dice.one_of(0, 0, -1, 1, 2, -2, 99), bool)
    inside, outside = dice.one_of((1, 0), (0, 1), (0, -2), (1, 1), (0.0, -0.0))
    filled = np.where(triangle[::-1] if dice.chance(0.2) else triangle, inside, outside)
    return _almost(graph, np.broadcast_to(filled, shape), dtype)


def _ramp(graph, shape, start):
    return start + sum(index * graph.dice.one_of(0, 0, 1, 1, -1, 2) for index in np.indices(shape))


def _almost(graph, pattern, dtype):
    """Sometimes one element breaks the pattern, which the compiler must notice."""
    array = np.array(pattern).astype(dtype)
    if graph.dice.chance(0.25):
        array.flat[graph.dice.randrange(array.size)] = array.flat[graph.dice.randrange(array.size)]
    return graph.constant(array)


def partner(graph, x, dtype=None):
    """A value that broadcasts with `x`: an earlier one, a new input or a constant."""
    dice, dtype = graph.dice, dtype or x.dtype
    earlier = [value for value in graph.offered if value.dtype == dtype and broadcasts(value.extents, x.extents)]
    if earlier and dice.chance(0.55):
        other = dice.choice(earlier)
        pairs = zip(x.arrays, other.arrays, strict=True)
        graph.need_room([np.broadcast(*pair).size for pair in pairs])
        return other

    first_axis = dice.one_of(0, dice.randint(0, x.rank))
    dims = [graph.dim_for(extent) if dice.chance(0.75) else 1 for extent in x.extents[first_axis:]]
    if dice.chance(0.4):
        return new_input(graph, [dim or 1 for dim in dims], dtype)
    shape = [dim if isinstance(dim, int) else 1 for dim in dims]
    if dice.chance(0.4):
        return table(graph, shape, dtype)
    return graph.constant(exact_numbers(graph, dtype, shape))
