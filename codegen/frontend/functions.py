"""A call of one of the model's own functions, as a plain graph.

onnx's inliner will not do: it drops the defaults of attributes, and skips a function that has an opset of its own.
"""

from collections.abc import Container, Mapping

import onnx

from ..errors import CompileError


def graph_for_call(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.GraphProto:
    """The function's body with the call's attributes filled in. It takes just the inputs that the call gives."""
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise CompileError(f"a call of {function.name!r} has more inputs or outputs than the function")
    given = [formal for formal, actual in zip(function.input, call.input, strict=False) if actual]
    graph = onnx.GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in given],
        output=[onnx.ValueInfoProto(name=name) for name in function.output[: len(call.output)]],
    )
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    _fill_in(graph, attributes, set(function.input) - set(given), call.name or function.name)
    return graph


def _fill_in(
    graph: onnx.GraphProto, attributes: Mapping[str, onnx.AttributeProto], left_out: Container[str], caller: str
) -> None:
    for node in graph.node:
        node.name = f"{caller}/{node.name.lstrip('/') or node.op_type}"
        node.input[:] = ["" if name in left_out else name for name in node.input]
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
            elif attribute.HasField("g"):
                _fill_in(attribute.g, attributes, left_out, caller)
