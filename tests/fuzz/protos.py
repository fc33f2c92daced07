"""Making, walking and retyping ONNX's messages."""

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MAX_PRINTED_CONSTANT = 16
MICROSOFT = "com.microsoft"


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declare(value, shape=None):
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), shape)


def make_model(nodes, inputs, outputs, constants, opset):
    initializers = [numpy_helper.from_array(value.arrays[0], value.name) for value in constants]
    graph = helper.make_graph(nodes, "random", inputs, outputs, initializers)
    versions = {"": opset} | {node.domain: 1 for node in all_nodes(nodes) if node.domain}
    return helper.make_model(
        graph, opset_imports=[*map(helper.make_opsetid, versions, versions.values())], ir_version=10
    )


def bodies(node):
    return [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]


def all_nodes(nodes):
    """With those of branches and loops."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from all_nodes(body.node)


def replace_nodes(graph, replacement):
    """Put the nodes that `replacement` gives in the place of each, in branches and loops too."""
    nodes = []
    for node in map(copy.deepcopy, graph.node):
        for body in bodies(node):
            replace_nodes(body, replacement)
        nodes += replacement(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def attribute_of(node, name):
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), None)


def outer_names(nodes):
    """What these nodes and their bodies read but do not make, in the order of first use."""
    names = []
    for node in nodes:
        names += node.input
        for body in bodies(node):
            formals = {formal.name for formal in body.input}
            names += [name for name in outer_names(body.node) if name not in formals]
    made = {name for node in nodes for name in node.output}
    return [name for name in dict.fromkeys(names) if name and name not in made]


def nodes_for(nodes, outputs, given=()):
    """The nodes that it takes to compute `outputs`, if the values named in `given` are there already."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output).difference(given):
            kept.append(node)
            wanted.update(outer_names([node]))
    return kept[::-1]


def retyped(model, dtype, kept):
    """The model with `dtype` in place of float32, except for the constants and casts named in `kept`."""
    model = copy.deepcopy(model)

    def convert(tensor):
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in kept:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))

    for tensor in model.graph.initializer:
        convert(tensor)
    graphs = [model.graph]
    for node in all_nodes(model.graph.node):
        graphs += bodies(node)
        for attribute in node.attribute:
            if attribute.type == attribute.TENSOR:
                convert(attribute.t)
            elif attribute.name == "to" and attribute.i == TensorProto.FLOAT and node.output[0] not in kept:
                attribute.i = element_type(dtype)
    for graph in graphs:
        for port in (*graph.input, *graph.output):
            if port.type.tensor_type.elem_type == TensorProto.FLOAT:
                port.type.tensor_type.elem_type = element_type(dtype)
    return model


def retyped_feed(feed, dtype):
    return {name: array.astype(dtype) if array.dtype == np.float32 else array for name, array in feed.items()}


def as_text(model):
    """In ONNX's text syntax. A long constant is listed among the inputs, without its numbers."""
    model = copy.deepcopy(model)
    for tensor in list(model.graph.initializer):
        if np.prod(tensor.dims) > MAX_PRINTED_CONSTANT:
            model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            model.graph.initializer.remove(tensor)
        else:
            array = numpy_helper.to_array(tensor)  # The printer may show raw bytes as dots.
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.reshape(-1)))
    return onnx.printer.to_text(model)
