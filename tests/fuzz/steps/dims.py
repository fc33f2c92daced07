"""Arithmetic on dims, and tensors that are made from it."""

import numpy as np
from onnx import numpy_helper

from ..dice import need
from .elementwise import binary
from .idioms import any_axis, as_scalar, cast, dim, in_any_order, positions


def any_dim(graph):
    """A dynamic extent of some value."""
    x = graph.pick(lambda value: None in value.shape)
    return dim(graph, x, graph.dice.choice([axis for axis, extent in enumerate(x.shape) if extent is None]))


def computed_size(graph, start=None):
    """Up to three operations on a dim, as a vector of one int64. It may be negative."""
    size = start or any_dim(graph)
    for _ in range(graph.dice.randint(0, 3)):
        change = graph.dice.weighted({_combined: 9, _signed: 2, _through_floats: 1, _through_int32: 1, _replaced: 1})
        size = change(graph, size)
    return size


def _combined(graph, size):
    dice = graph.dice
    op_type = dice.one_of("Add", "Sub", "Sub", "Mul", "Div", "Div", "Mod", "Min", "Max")
    other = any_dim(graph) if dice.chance(0.3) else graph.operand([dice.one_of(1, 2, 2, 3, 4, 5, 8, -2, -3)])
    left, right = (other, size) if dice.chance(0.25) else (size, other)
    need(op_type not in ("Div", "Mod") or right.numbers.all())
    return graph.add(op_type, left, right, fmod=1 if op_type == "Mod" and dice.chance(0.3) else None)


def _signed(graph, size):
    return graph.add(graph.dice.one_of("Neg", "Abs"), size)


def _through_floats(graph, size):
    """As `int(size * 0.7)` is exported. It is one rounding in float32, which must come out the same everywhere."""
    with graph.hiding():
        real = cast(graph, size, np.float32)
        real.stays_float32 = True
        factor = graph.constant(np.float32([graph.dice.one_of(0.5, 0.7, 1.5, 2, 3, 4)]), stays_float32=True)
        scaled = graph.add(graph.dice.one_of("Mul", "Div"), real, factor)
        rounded = graph.add(graph.dice.one_of("Floor", "Ceil", "Round", "Identity"), scaled)
    return cast(graph, rounded, np.int64)


def _through_int32(graph, size):
    return cast(graph, cast(graph, size, np.int32), np.int64)


def _replaced(graph, size):
    condition = graph.add(graph.dice.one_of("Less", "Equal", "Greater"), size, [graph.dice.one_of(1, 2, 4, 8)])
    return graph.add("Where", condition, [graph.dice.one_of(0, 1, 3)], size)


def _modest_size(graph):
    size = computed_size(graph)
    need(size.peak < 3000)
    return size


def size_itself(graph, _):
    return graph.add("Identity", computed_size(graph))


def size_as_number(graph, x):
    need(x.is_number)
    number = cast(graph, as_scalar(graph, _modest_size(graph)), x.dtype)
    return graph.add(graph.dice.one_of("Add", "Mul", "Min"), x, number)


def count_up(graph, _):
    dice = graph.dice
    start = as_scalar(graph, _modest_size(graph)) if dice.chance(0.4) else dice.one_of(0, 1, -2)
    counted = graph.add("Range", start, as_scalar(graph, _modest_size(graph)), dice.one_of(1, 1, 2, 3, -1, -2))
    return [counted, binary(graph, counted)] if dice.chance(0.6) else counted


def fill(graph, _):
    dice, size = graph.dice, _modest_size(graph)
    need(size.numbers.min() >= 0)
    element = numpy_helper.from_array(np.array([dice.randint(0, 2)], dice.one_of(np.float32, np.int64)))
    return graph.add("ConstantOfShape", dice.shuffled([size, dice.randint(1, 3)]), value=element)


def one_hot(graph, x):
    need(x.dtype == np.int64 and x.is_never_empty)
    depth = _modest_size(graph)
    need(depth.numbers.min() > 0)
    graph.need_room(x.sizes * depth.numbers)
    return graph.add("OneHot", x, depth, np.float32([0, 1]), axis=graph.dice.randint(-1, x.rank))


def past_32_bits(graph, x):
    """int64 arithmetic on dims, as in a hash or a count of pairs, which a kernel's 32-bit indices cannot hold."""
    dice = graph.dice
    with graph.hiding():
        size = _size_to_multiply(graph, x)
        if dice.chance(0.4):
            size = graph.add("Mul", size, size)
        large = in_any_order(graph, "Mul", size, dice.one_of(2654435761, -2654435761, 2**31 - 1, 2**32, 40503 * 2**10))
        need(2**31 <= large.peak < 2**62 and size.peak < 2**30)
        return _put_to_use(graph, x, large)


def wrapping_int32(graph, x):
    """int32 arithmetic on dims that overflows, as in a linear congruential generator."""
    dice = graph.dice
    with graph.hiding():
        size = cast(graph, _size_to_multiply(graph, x), np.int32)
        op_type, number = dice.one_of(("Mul", 1103515245), ("Mul", -1640531535), ("Mul", 2**30), ("Add", 2**31 - 2))
        return _put_to_use(graph, x, in_any_order(graph, op_type, size, np.int32(number)))


def _size_to_multiply(graph, x):
    how = graph.dice.one_of("dim", "elements", "positions")
    if how == "positions":
        return positions(graph, x, any_axis(graph, x))
    return graph.add("Size", x) if how == "elements" else computed_size(graph)


def _put_to_use(graph, x, large):
    """Joins a large integer with an index, and returns a small one that depends on its upper bits."""
    dice, integer = graph.dice, large.dtype.type
    if large.sizes.max() == 1 and dice.chance(0.7):
        index = graph.operand([0, 1, 2]) if dice.chance(0.5) else positions(graph, x, any_axis(graph, x))
        large = in_any_order(graph, dice.one_of("Add", "Sub"), large, cast(graph, index, large.dtype))
    if dice.chance(0.3):
        large = graph.add("Div", large, integer(dice.one_of(3, -7, 65536)))
    if dice.chance(0.3):
        large = cast(graph, large, dice.one_of(np.int32, np.int64))
        integer = large.dtype.type
    if dice.chance(0.5):
        graph.outputs.append(large)  # It is too large for later steps.
    if dice.chance(0.25):
        return graph.add("Less", large, integer(0))
    return graph.add("Mod", large, integer(dice.one_of(7, 1000, 65521)))
