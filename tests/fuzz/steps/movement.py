"""Steps that only move elements, and so come down to index arithmetic."""

import math

import numpy as np

from ..dice import need
from .dims import any_dim, computed_size
from .idioms import END, any_axis, as_scalar, dim, either_sign, unsqueeze, with_axes


def transpose(graph, x):
    need(x.rank > 1)
    return graph.add("Transpose", x, perm=graph.dice.shuffled(range(x.rank)))


def change_rank(graph, x):
    op_type = graph.dice.one_of("Flatten", "Unsqueeze", "Squeeze")
    if op_type == "Flatten":
        return graph.add("Flatten", x, axis=graph.dice.randint(0, x.rank))
    if op_type == "Unsqueeze":
        return unsqueeze(graph, x, graph.dice.randint(0, x.rank))
    need(1 in x.shape)
    return with_axes(graph, "Squeeze", x, [graph.dice.choice([axis for axis in range(x.rank) if x.shape[axis] == 1])])


def reshape(graph, x):
    dice, axis = graph.dice, any_axis(graph, x)
    need(x.is_never_empty)
    how = dice.one_of("split", "merge", "shuffle", "like another")
    if how == "like another":
        other = graph.pick(lambda value: value.extents != x.extents and np.array_equal(value.sizes, x.sizes))
        return graph.add("Reshape", x, graph.add("Shape", other))

    target = [extent if extent and dice.chance(0.7) else dim(graph, x, each) for each, extent in enumerate(x.shape)]
    if how == "shuffle":
        return graph.add("Reshape", x, dice.shuffled(target))
    leading = [0 if dice.chance(0.3) else extent for extent in target[:axis]]  # A 0 copies the input's extent.
    if how == "merge":
        return graph.add("Reshape", x, [*leading, -1, *target[axis + 2 :]])
    factor = dice.one_of(2, 2, 3, 4)
    rest = -1 if dice.chance(0.5) else graph.add("Div", dim(graph, x, axis), [factor])
    return graph.add("Reshape", x, [*leading, *dice.shuffled([factor, rest]), *target[axis + 1 :]])


def slice_axis(graph, x):
    dice, axis = graph.dice, any_axis(graph, x)

    def bound(*usual):
        if dice.chance(0.3):
            return computed_size(graph, dim(graph, x, axis))
        return computed_size(graph) if dice.chance(0.1) else [dice.choice(usual)]

    step = dice.one_of(1, 1, 1, 1, 2, 3, -1, -1, -2)
    if step > 0:
        start, end = bound(0, 0, 1, 2, -1, -2, -3, -5), bound(END, END, 2**31 - 1, -1, -2, 1, 2, 4, 7)
    else:
        start, end = bound(-1, -1, -2, END, 3, 5), bound(-END, -END - 1, -1000, 0, 1, -4)
    return graph.add("Slice", x, start, end, [either_sign(graph, x, axis)], [step])


def split(graph, x):
    axis = any_axis(graph, x)
    if graph.dice.chance(0.5):
        count = graph.dice.one_of(2, 2, 3)
        # Releases of onnxruntime differ on whether the last part may be empty.
        need(all((count - 1) * math.ceil(extent / count) < extent for extent in x.extents[axis]))
        return graph.add("Split", x, axis=axis, num_outputs=count if graph.opset >= 18 else None, results=count)
    extent = dim(graph, x, axis)
    first = computed_size(graph, extent)
    second = graph.add("Sub", extent, first)
    need(first.numbers.min() >= 0 and second.numbers.min() >= 0)
    return graph.add("Split", x, [first, second], axis=axis, results=2)


def concat(graph, x):
    axis = any_axis(graph, x)

    def apart_from_axis(value):
        return value.dtype, value.rank, value.extents[:axis], value.extents[axis + 1 :]

    fitting = [x, *(value for value in graph.offered if apart_from_axis(value) == apart_from_axis(x))]
    parts = [x, *graph.dice.choices(fitting, k=graph.dice.one_of(1, 1, 2, 3))]
    return graph.add("Concat", *graph.dice.shuffled(parts), axis=either_sign(graph, x, axis))


def roll(graph, x):
    axis, shift = any_axis(graph, x), graph.dice.one_of(1, 2, -1, -3)
    tail, head = graph.add("Slice", x, [shift], [END], [axis]), graph.add("Slice", x, [0], [shift], [axis])
    return graph.add("Concat", tail, head, axis=axis)


def _padding_to_multiple(graph, x, axis, multiple):
    extent = dim(graph, x, axis)
    if graph.dice.chance(0.5):
        return graph.add("Mod", graph.add("Neg", extent), [multiple])
    return graph.add("Mod", graph.add("Sub", [multiple], graph.add("Mod", extent, [multiple])), [multiple])


def pad(graph, x):
    need(x.is_number and x.rank and x.is_never_empty)
    dice = graph.dice
    mode = dice.one_of("constant", "constant", "reflect", "edge", "wrap")
    need(mode != "wrap" or graph.opset >= 19)
    amounts = range(-1 if mode == "constant" else 0, 4)
    before, after = [0] * x.rank, [0] * x.rank
    axes = range(2 if x.rank > 2 and dice.chance(0.6) else 0, x.rank)  # A picture's channels mostly stay as they are.
    for axis in dice.sample(axes, min(len(axes), dice.randint(1, 2))):
        before[axis], after[axis] = dice.choices(amounts, k=2)
        # onnxruntime is reliable neither when it goes round an axis twice, nor when it crops all of one.
        if mode in ("reflect", "wrap"):
            need(min(x.extents[axis]) > max(before[axis], after[axis]))
        elif min(before[axis], after[axis]) < 0:
            need(min(x.extents[axis]) > 2)
        if mode in ("constant", "edge") and dice.chance(0.3):
            after[axis] = _padding_to_multiple(graph, x, axis, dice.one_of(2, 4, 7))
    filler = x.dtype.type(dice.one_of(0, 1, -2)) if mode == "constant" and dice.chance(0.6) else None
    return graph.add("Pad", x, before + after, filler, mode=mode)


def partition(graph, x):
    """As Swin does: pad an axis, cut it into windows, work on those, and put it back together."""
    axis, window = any_axis(graph, x), graph.dice.one_of(2, 3, 4)
    need(x.is_never_empty)
    pads = [0] * (2 * x.rank)
    pads[x.rank + axis] = _padding_to_multiple(graph, x, axis, window)
    padded = graph.add("Pad", x, pads)
    target = [dim(graph, padded, each) for each in range(x.rank)]
    target[axis : axis + 1] = graph.add("Div", target[axis], [window]), window
    windows = graph.offer(graph.add("Reshape", padded, target), 0.3)
    if graph.dice.chance(0.5):
        worked = graph.add("Softmax", windows, axis=axis + 1)
    else:
        worked = graph.add("Transpose", windows, perm=[*range(axis), axis + 1, axis, *range(axis + 2, windows.rank)])
    joined = graph.add("Reshape", worked, graph.add("Shape", padded))
    return graph.add("Slice", joined, [0], dim(graph, x, axis), [axis])


def tile(graph, x):
    need(x.rank)
    repeats = [graph.dice.one_of(1, 1, 2, 3) for _ in x.shape]
    graph.need_room(x.sizes * math.prod(repeats))
    return graph.add("Tile", x, repeats)


def expand(graph, x):
    dice = graph.dice
    if dice.chance(0.4):
        count = graph.operand([dice.randint(2, 3)])
    else:
        count = any_dim(graph) if dice.chance(0.7) else computed_size(graph)
    need(count.numbers.min() >= 0)
    graph.need_room(x.sizes * count.numbers)
    axis, target = dice.randint(0, x.rank), [1] * x.rank
    target.insert(axis, count)
    return graph.add("Expand", unsqueeze(graph, x, axis), target)


def triangle(graph, x):
    need(x.rank > 1)
    dice = graph.dice
    diagonal = as_scalar(graph, computed_size(graph)) if dice.chance(0.3) else dice.randint(-1, 2)
    return graph.add("Trilu", x, diagonal, upper=dice.randint(0, 1))


def depth_to_space(graph, x):
    need(x.rank == 4 and x.shape[1])
    return graph.add("DepthToSpace", x, blocksize=2, mode=graph.dice.one_of("DCR", "CRD"))


def space_to_depth(graph, x):
    need(x.rank == 4 and x.is_never_empty)
    to_even = [_padding_to_multiple(graph, x, axis, 2) for axis in (2, 3)]
    return graph.add("SpaceToDepth", graph.add("Pad", x, [0] * 6 + to_even), blocksize=2)
