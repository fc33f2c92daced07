"""Read: an ONNX file as plain data, with its nodes in an order that can run."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from .errors import CompileError
from .ir.dtypes import Array
from .ir.program import DeclaredShape, Port
from .ir.tensors import Origin
from .ir.terms import postorder

Source = str | os.PathLike[str] | bytes | onnx.ModelProto


@dataclass(frozen=True, eq=False)
class Node:
    origin: Origin
    domain: str
    opset: int
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    proto: onnx.NodeProto


@dataclass(frozen=True)
class Graph:
    inputs: Sequence[Port]
    outputs: Sequence[tuple[str, DeclaredShape]]
    initializers: Mapping[str, Array]
    nodes: Sequence[Node]
    """Those that an output depends on."""


@dataclass(frozen=True)
class Model:
    title: str
    graph: Graph
    sha256: str
    metadata: Mapping[str, Any]


def read(source: Source) -> Model:
    title, folder = "the model", Path()
    if isinstance(source, onnx.ModelProto):
        content = source.SerializeToString(deterministic=True)
    elif isinstance(source, bytes):
        content = source
    elif isinstance(source, str | os.PathLike):
        title, folder = Path(source).name, Path(source).parent
        try:
            content = Path(source).read_bytes()
        except OSError as error:
            raise CompileError(f"cannot read {source}: {error.strerror}") from None
    else:
        raise TypeError(f"the model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise CompileError(f"{title} is not an ONNX model, or is cut short") from None
    if not proto.HasField("graph"):
        raise CompileError(f"{title} is not an ONNX model: it {'has no graph' if content else 'is empty'}")
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    graph = _Reader(proto, folder).graph(proto.graph)
    return Model(title, graph, hashlib.sha256(content).hexdigest(), _metadata(proto))


def _metadata(model: onnx.ModelProto) -> dict[str, Any]:
    """The fields of onnxruntime's `ModelMetadata`."""
    return {
        "producer_name": model.producer_name,
        "graph_name": model.graph.name,
        "graph_description": model.graph.doc_string,
        "domain": model.domain,
        "description": model.doc_string,
        "version": model.model_version,
        "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
    }


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _Reader:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self.folder = folder
        self.opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
        # Before IR version 4, every initializer had to be listed as an input, though none could be fed.
        self.initializers_can_be_fed = model.ir_version >= 4

    def graph(self, graph: onnx.GraphProto) -> Graph:
        initializers = {tensor.name: self.array(tensor) for tensor in graph.initializer}
        fed = [value for value in graph.input if self.initializers_can_be_fed or value.name not in initializers]
        nodes = [self.node(node, position) for position, node in enumerate(graph.node)]
        given = {*initializers, *(value.name for value in fed)}
        needed = _in_running_order(nodes, given, [value.name for value in graph.output])
        outputs = [(value.name, _declared_shape(value)) for value in graph.output]
        return Graph([_input_port(value) for value in fed], outputs, initializers, needed)

    def node(self, node: onnx.NodeProto, position: int) -> Node:
        origin, domain = Origin(node.name, node.op_type, position), _domain(node.domain)
        if domain not in self.opsets:
            raise CompileError(f"{origin} is from the domain {domain or 'ai.onnx'!r}, which the model does not import")
        attributes = {entry.name: self.attribute(onnx.helper.get_attribute_value(entry)) for entry in node.attribute}
        return Node(origin, domain, self.opsets[domain], list(node.input), list(node.output), attributes, node)

    def attribute(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.attribute(item) for item in value]
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return self.array(value) if isinstance(value, onnx.TensorProto) else value

    def array(self, tensor: onnx.TensorProto) -> Array:
        try:
            return onnx.numpy_helper.to_array(tensor, str(self.folder))
        except (OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
            raise CompileError(f"cannot read the tensor {tensor.name!r}: {error}") from None


def _declared_shape(value: onnx.ValueInfoProto) -> DeclaredShape:
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in value.type.tensor_type.shape.dim
    )


def _input_port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise CompileError(f"input {value.name!r} is not declared as a tensor with an element type")
    if not tensor.HasField("shape"):
        raise CompileError(f"input {value.name!r} has no declared rank; give it a shape, with names for dynamic dims")
    return Port(value.name, tensor.elem_type, _declared_shape(value))


def _in_running_order(nodes: Sequence[Node], given: set[str], outputs: Sequence[str]) -> list[Node]:
    """The nodes that the outputs need, in the file's order as far as that can run."""
    producers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in given or producers.setdefault(name, node) is not node:
                raise CompileError(f"{node.origin} defines {name!r}, which is already defined")

    def needs(names: Sequence[str], reader: object) -> list[Node]:
        if missing := [name for name in names if name and name not in given and name not in producers]:
            raise CompileError(f"{reader} reads {missing[0]!r}, which nothing defines")
        return [producers[name] for name in names if name in producers]

    def sources(node: Node) -> list[Node]:
        return needs(node.inputs, node.origin)

    needed = set(postorder(needs(outputs, "the graph's output list"), sources))
    ordered = list(postorder((node for node in nodes if node in needed), sources))
    done: set[Node] = set()
    for node in ordered:
        if not done.issuperset(sources(node)):
            raise CompileError(f"the graph has a cycle through {node.origin}")
        done.add(node)
    return ordered
