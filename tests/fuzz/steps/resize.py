"""Resize."""

import math

import numpy as np

from ..dice import need
from .idioms import dim

COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric"]


def _unused(graph):
    """Before opset 13, an operand is left out by making it empty."""
    return graph.constant(np.float32([]), stays_float32=True) if graph.opset < 13 else None


def _need_picture(x):
    need(x.is_float and 3 <= x.rank <= 5 and x.is_never_empty)


def _scaled(graph, x, choices, **attributes):
    _need_picture(x)
    scales = graph.dice.choices(choices, k=x.rank - 2)
    graph.need_room(x.sizes * math.prod(scales))
    factors = graph.constant(np.float32([1, 1, *scales]), stays_float32=True)
    is_exact = x.is_exact and attributes["mode"] == "nearest"
    resized = graph.add("Resize", x, _unused(graph), factors, is_exact=is_exact, **attributes)
    need(resized.is_never_empty)
    # If the shape stays as it is, onnxruntime copies the input, whatever the scales are.
    need(all(before.shape != after.shape for before, after in zip(x.arrays, resized.arrays, strict=True)))
    return resized


def nearest(graph, x):
    """Only by powers of two. At other scales, onnxruntime's float32 coordinates miss a tie to either side."""
    rounding = graph.dice.one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": graph.dice.choice(COORDINATES)}
    return _scaled(graph, x, [0.5, 1, 2, 2, 4], mode="nearest", **attributes)


def nearest_as_torch_exports(graph, x):
    """By scales that float32 cannot hold. 1 / 0.2 must still be 5, and not just under it."""
    scales = [0.1, 0.2, 1 / 3, 0.4, 0.6, 0.8, 1.2, 1.2, 1.6, 3]
    return _scaled(graph, x, scales, mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric")


def interpolate(graph, x):
    _need_picture(x)
    dice = graph.dice
    attributes = {
        "mode": dice.one_of("linear", "linear", "cubic"),
        "coordinate_transformation_mode": dice.one_of(*COORDINATES, "align_corners"),
    }
    if dice.chance(0.5):
        return _scaled(graph, x, [0.5, 0.75, 1.5, 2, 2, 3], **attributes)
    like = graph.pick(lambda value: value.rank == x.rank and value.is_never_empty)
    target = [dim(graph, x, 0), dim(graph, x, 1)]
    for axis in range(2, x.rank):
        target.append(dim(graph, like, axis) if dice.chance(0.7) else graph.operand([dice.one_of(1, 4, 7)]))
    graph.need_room(math.prod(extent.numbers for extent in target))
    return graph.add("Resize", x, _unused(graph), _unused(graph), target, **attributes)
