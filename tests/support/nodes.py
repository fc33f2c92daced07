"""Graphs of one com.microsoft node, and data for quantized ones."""

import ml_dtypes
import numpy as np
import onnx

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


def halved(model):
    """The model with float16 for each float32 input and weight."""
    for port in model.graph.input:
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(*halves(onnx.numpy_helper.to_array(tensor)), tensor.name))
    return model


def halves(*arrays):
    return [array.astype(np.float16) if array.dtype == np.float32 else array for array in arrays]
