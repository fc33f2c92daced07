"""Changes to an ONNX model that make onnxruntime a better oracle for it."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx.helper import make_node, make_tensor_value_info, np_dtype_to_tensor_dtype

from ...codegen.ir.dtypes import Array

INT8, UINT8 = onnx.TensorProto.INT8, onnx.TensorProto.UINT8
QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
"""Each rounds its first input."""
FIRST_OPSET_TO_QUANTIZE_HALVES = 19
INTEGER_PRODUCTS: dict[str, tuple[int | None, list[tuple[int, int]]]] = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (2, [(1, 3)])),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), (2, [(3, 5)])),
    "MatMulIntegerToFloat": (4, [(1, 5)]),
    "QAttention": (6, [(1, 7)]),
    "DynamicQuantizeMatMul": (None, [(1, 3)]),
    "DynamicQuantizeLSTM": (None, [(1, 9), (2, 11)]),
}
"""Which input is the data's zero point, unless the data is always uint8; and which are weights with their own."""


def defined(graph: onnx.GraphProto) -> set[str]:
    return {name for node in graph.node for name in node.output if name} | {each.name for each in graph.initializer}


def replace_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def exposing(proto: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    exposed, outputs = deepcopy(proto), {output.name for output in proto.graph.output}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    return exposed


def as_computed(name: str) -> str:
    return f"{name} (computed)"


def taking(proto: onnx.ModelProto, values: Mapping[str, Array]) -> onnx.ModelProto:
    """The model with these values as inputs. Their nodes still run, and their results are named `as_computed`."""
    cut = deepcopy(proto)
    for node in cut.graph.node:
        node.output[:] = [as_computed(name) if name in values else name for name in node.output]
    for name, value in values.items():
        cut.graph.input.append(make_tensor_value_info(name, np_dtype_to_tensor_dtype(value.dtype), value.shape))
    return cut


def nudged(proto: onnx.ModelProto, share: float) -> onnx.ModelProto:
    """The model with each quantizer's input moved by this share of its peak, which tips any close rounding."""
    moved = deepcopy(proto)
    nodes: list[onnx.NodeProto] = []
    opset = max((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), default=0)
    moved.graph.initializer.append(onnx.numpy_helper.from_array(np.array(share, np.float32), "(nudge)"))
    for node in moved.graph.node:
        if node.op_type in QUANTIZERS:
            real, size, peak, shift, result, typed = (f"(nudge {len(nodes) + step})" for step in range(6))
            nodes += [
                make_node("Cast", [node.input[0]], [real], to=onnx.TensorProto.FLOAT),
                make_node("Abs", [real], [size]),
                make_node("ReduceMax", [size], [peak]),
                make_node("Mul", [peak, "(nudge)"], [shift]),
                make_node("Add", [real, shift], [result]),
            ]
            if opset >= FIRST_OPSET_TO_QUANTIZE_HALVES:
                nodes.append(make_node("CastLike", [result, node.input[0]], [typed]))
            node.input[0] = nodes[-1].output[0]
        nodes.append(node)
    replace_nodes(moved.graph, nodes)
    return moved


def make_weights_unsigned(graph: onnx.GraphProto) -> None:
    """onnxruntime's sums of uint8 data by int8 weights saturate on x86 without VNNI. By uint8, they are exact."""
    types = {each.name: each.data_type for each in graph.initializer}
    types |= {node.output[2]: UINT8 for node in graph.node if node.op_type == "DynamicQuantizeLinear"}
    shifted: dict[str, str] = {}
    for node in graph.node:
        for place in _signed_weights(node, types):
            node.input[place] = shifted.setdefault(node.input[place], f"{node.input[place]} (unsigned)")
    if shifted:
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(128, np.int32), "(128)"))
        replace_nodes(graph, [*(node for pair in shifted.items() for node in _plus_128(*pair)), *graph.node])


def _signed_weights(node: onnx.NodeProto, types: Mapping[str, int]) -> list[int]:
    """The places of its int8 weights and their zero points, if its data is uint8."""
    zero, weights = INTEGER_PRODUCTS.get(node.op_type, (None, []))
    type_at = dict(enumerate(map(types.get, node.input))).get
    if zero is not None and type_at(zero) != UINT8:
        return []
    return [place for pair in weights if all(type_at(each) == INT8 for each in pair) for place in pair]


def _plus_128(signed: str, unsigned: str) -> list[onnx.NodeProto]:
    """As nodes, since the weight may be in a side file."""
    wide, moved = f"{signed} (wide)", f"{signed} (moved)"
    return [
        make_node("Cast", [signed], [wide], to=onnx.TensorProto.INT32),
        make_node("Add", [wide, "(128)"], [moved]),
        make_node("Cast", [moved], [unsigned], to=UINT8),
    ]
