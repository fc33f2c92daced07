"""Softmax and the normalizations."""

import numpy as np

from ..dice import need
from .idioms import any_axis, either_sign, with_axes
from .operands import weight

EPSILON = 0.01
"""With the usual 1e-5, a row that is almost constant would come out as magnified rounding."""


def _need_normalizable(x):
    need(x.is_float and x.is_never_empty and (x.is_exact or x.peak < 30))


def _channels(x):
    need(x.rank > 1 and x.shape[1])
    return x.shape[1]


def softmax(graph, x):
    _need_normalizable(x)
    op_type = graph.dice.one_of("Softmax", "Softmax", "LogSoftmax")
    return graph.add(op_type, x, axis=either_sign(graph, x, any_axis(graph, x)))


def layer_norm(graph, x):
    _need_normalizable(x)
    need(graph.opset >= 17 and x.rank and x.shape[-1])
    axis = graph.dice.choice([axis for axis in range(x.rank) if None not in x.shape[axis:]])
    gain = weight(graph, *x.shape[axis:])
    if graph.opset >= 23 and graph.dice.chance(0.6):
        return graph.add("RMSNormalization", x, gain, axis=axis, epsilon=EPSILON)
    shift = weight(graph, *x.shape[axis:]) if graph.dice.chance(0.7) else None
    return graph.add("LayerNormalization", x, gain, shift, axis=axis, epsilon=EPSILON)


def spelled_norm(graph, x):
    """Sometimes its two means run along different axes, so that it only looks like a norm."""
    _need_normalizable(x)
    axis = any_axis(graph, x)
    centered = graph.offer(graph.add("Sub", x, with_axes(graph, "ReduceMean", x, [axis])), 0.2)
    second_axis = axis if graph.dice.chance(0.8) else any_axis(graph, x)
    variance = graph.offer(with_axes(graph, "ReduceMean", graph.add("Mul", centered, centered), [second_axis]), 0.2)
    return graph.add("Div", centered, graph.add("Sqrt", graph.add("Add", variance, EPSILON)))


def channel_norm(graph, x):
    _need_normalizable(x)
    need(x.rank > 2)
    channels = _channels(x)
    gain, shift = weight(graph, channels), weight(graph, channels)
    if graph.opset >= 21 and channels % 2 == 0 and graph.dice.chance(0.7):
        groups = graph.dice.one_of(1, 2, channels)
        return graph.add("GroupNormalization", x, gain, shift, num_groups=groups, epsilon=EPSILON)
    return graph.add("InstanceNormalization", x, gain, shift, epsilon=EPSILON)


def batch_norm(graph, x):
    need(x.is_float)
    channels = _channels(x)
    gain, shift, mean = (weight(graph, channels) for _ in range(3))
    variance = np.float32(graph.dice.arrays.uniform(0.3, 1.3, channels))
    return graph.add("BatchNormalization", x, gain, shift, mean, variance, epsilon=graph.dice.one_of(1e-5, 0.1))
