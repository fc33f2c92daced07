"""Graphs of one com.microsoft node, and data for quantized ones."""

import ml_dtypes
import numpy as np

from .models import normal, parse


def microsoft(inputs, node, **weights):
    """A model of `outputs = Operator<attributes>(arguments)`. It returns each output that has a name."""
    results, call = node.split(" = ", 1)
    named = ", ".join(name for name in results.split(", ") if name != '""')
    return parse(f"({inputs}) => ({named}) {{ {results} = com.microsoft.{call} }}", **weights)


def integers(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape)) / 50 + 0.01, np.float32)
