"""Read: an ONNX file as plain data, with its nodes in an order that can run."""

import copy
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..errors import CompileError
from ..ir.dtypes import Array
from ..ir.paging import MappedFile
from ..ir.program import Port
from ..ir.tensors import Origin
from ..ir.terms import postorder
from ..limits import Expansion, refuse_oversized
from .files import SideFiles, content_of, parsed
from .functions import graph_for_call
from .source_hash import SourceHash

Source = str | os.PathLike[str] | bytes | onnx.ModelProto

NO_VERSION = 2**63 - 1
"""What onnxruntime reports for a model that states no version."""
_IMPLIED_OPSETS = {"com.microsoft": 1}
"""onnxruntime's tools often leave this import out. The domain has only the one version, so nothing is guessed."""


@dataclass(frozen=True, eq=False)
class Node:
    origin: Origin
    domain: str
    opset: int
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    proto: onnx.NodeProto
    function: "Graph | None" = None
    """The body, if it calls one of the model's own functions."""

    @property
    def graphs(self) -> list["Graph"]:
        return [value for value in (*self.attributes.values(), self.function) if isinstance(value, Graph)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and what its graphs take from around them."""
        return [*filter(None, self.inputs), *(name for graph in self.graphs for name in graph.captured)]


@dataclass(frozen=True)
class Graph:
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    initializers: Mapping[str, Array]
    nodes: Sequence[Node]
    """Those that an output depends on."""
    captured: Mapping[str, object]
    """The names that it reads and does not define, each with a reader."""

    def all_nodes(self) -> Iterator[Node]:
        """Those of the graphs inside it too. A function's nodes stand for its call."""
        for node in self.nodes:
            if not node.function:
                yield node
            for graph in node.graphs:
                yield from graph.all_nodes()


@dataclass(frozen=True)
class OnnxModel:
    title: str
    graph: Graph
    source_hash: SourceHash
    metadata: Mapping[str, Any]
    mapped: Sequence[MappedFile] = ()
    """The side files that its large tensors are views of."""
    side_files: Mapping[str, Path] = field(default_factory=dict)
    """Where each location that it names really is."""

    @property
    def sha256(self) -> str:
        return self.source_hash.hexdigest()


def read(source: Source, side_files: SideFiles | None = None) -> OnnxModel:
    """Without `side_files`, they are beside the model, or in the working directory if it has no path."""
    title, path = "the model", Path()
    if isinstance(source, onnx.ModelProto):
        content = source.SerializeToString(deterministic=True)
    elif isinstance(source, bytes):
        content = source
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        title, content = path.name, content_of(path)
    else:
        raise TypeError(f"the model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    proto = parsed(content, title, path.suffix)
    side_files = side_files or SideFiles(path.parent, None if isinstance(source, onnx.ModelProto | bytes) else path)
    refuse_oversized(proto)
    source_hash = SourceHash(content)
    graph = _Reader(proto, side_files, source_hash.add, Expansion(len(content))).graph(proto.graph)
    for name, reader in graph.captured.items():
        raise CompileError(f"{reader} reads {name!r}, which nothing defines")
    mapped = list(side_files.mapped.values())
    return OnnxModel(title, graph, source_hash, _metadata(proto), mapped, side_files.found)


def _metadata(model: onnx.ModelProto) -> dict[str, Any]:
    """The fields of onnxruntime's `ModelMetadata`."""
    return {
        "producer_name": model.producer_name,
        "graph_name": model.graph.name,
        "graph_description": model.graph.doc_string,
        "domain": model.domain,
        "description": model.doc_string,
        "version": model.model_version if model.HasField("model_version") else NO_VERSION,
        "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
    }


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _Reader:
    def __init__(
        self,
        model: onnx.ModelProto,
        side_files: SideFiles,
        on_side_data: Callable[[Array], None],
        expansion: Expansion,
    ) -> None:
        self.side_files, self.on_side_data = side_files, on_side_data
        self.opsets = _IMPLIED_OPSETS | {_domain(entry.domain): entry.version for entry in model.opset_import}
        self.functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self.calls: Sequence[onnx.FunctionProto] = ()
        """The functions that it reads inside of, outermost first."""
        # Before IR version 4, every initializer had to be listed as an input, though none could be fed.
        self.initializers_can_be_fed = model.ir_version >= 4
        self.expansion = expansion
        self.called: set[int] = set()

    def inside(self, function: onnx.FunctionProto) -> "_Reader":
        if function in self.calls:
            raise CompileError(f"the function {function.name!r} calls itself")
        reader = copy.copy(self)
        reader.opsets = self.opsets | {_domain(entry.domain): entry.version for entry in function.opset_import}
        reader.calls = *self.calls, function
        return reader

    def graph(self, graph: onnx.GraphProto) -> Graph:
        _refuse_repeats("inputs", graph.input)
        _refuse_repeats("initializers", [*graph.initializer, *(each.values for each in graph.sparse_initializer)])
        initializers = {tensor.name: self.array(tensor) for tensor in graph.initializer}
        initializers |= {tensor.values.name: self.dense(tensor) for tensor in graph.sparse_initializer}
        fed = [value for value in graph.input if self.initializers_can_be_fed or value.name not in initializers]
        nodes = [self.node(node, position) for position, node in enumerate(graph.node)]
        given = {*initializers, *(value.name for value in fed)}
        needed = _in_running_order(nodes, given, [value.name for value in graph.output])
        defined = given.union(*(node.outputs for node in needed))
        readers: dict[str, object] = {value.name: "the graph's output list" for value in graph.output}
        readers |= {name: node.origin for node in reversed(needed) for name in node.reads}
        captured = {name: reader for name, reader in readers.items() if name not in defined}
        return Graph([*map(port_of, fed)], [*map(port_of, graph.output)], initializers, needed, captured)

    def node(self, node: onnx.NodeProto, position: int) -> Node:
        origin, domain = Origin(node.name, node.op_type, position), _domain(node.domain)
        if domain not in self.opsets:
            raise CompileError(f"{origin} is from the domain {domain or 'ai.onnx'!r}, which the model does not import")
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            graph = graph_for_call(function, node)
            self.expansion.add(graph.ByteSize() * (id(function) in self.called), f"the function {function.name!r}")
            self.called.add(id(function))
            body = self.inside(function).graph(graph)
            return Node(origin, domain, self.opsets[domain], list(node.input), list(node.output), {}, node, body)
        attributes = {entry.name: self.attribute(onnx.helper.get_attribute_value(entry)) for entry in node.attribute}
        return Node(origin, domain, self.opsets[domain], list(node.input), list(node.output), attributes, node)

    def attribute(self, value: Any) -> Any:
        match value:
            case [int() | float(), *_]:  # A tree ensemble lists millions.
                return value
            case list():
                return [self.attribute(item) for item in value]
            case bytes():
                return value.decode(errors="replace")
            case onnx.TensorProto():
                return self.array(value)
            case onnx.SparseTensorProto():
                return self.dense(value)
            case onnx.GraphProto():
                return self.graph(value)
        return value

    def dense(self, sparse: onnx.SparseTensorProto) -> Array:
        """Its indices are either flat, or a row of coordinates for each value."""
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        self.expansion.add(math.prod(sparse.dims) * values.itemsize, f"the sparse tensor {sparse.values.name!r}")
        try:
            array = np.zeros(tuple(sparse.dims), values.dtype)
            places = np.unravel_index(indices, array.shape) if indices.ndim == 1 else tuple(indices.T)
            array.reshape(-1)[np.ravel_multi_index(places, array.shape)] = values
        except (TypeError, ValueError, MemoryError) as error:
            raise CompileError(f"cannot read the sparse tensor {sparse.values.name!r}: {error}") from None
        return array

    def array(self, tensor: onnx.TensorProto) -> Array:
        try:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return onnx.numpy_helper.to_array(tensor)
            array = self.side_files.array(tensor)
        except (CompileError, OSError, TypeError, ValueError, KeyError, RuntimeError) as error:
            raise CompileError(f"cannot read the tensor {tensor.name!r}: {error}") from None
        self.on_side_data(array)
        return array


def port_of(value: onnx.ValueInfoProto) -> Port:
    """The value as the file declares it. Its type is 0 unless it is a tensor, or a sequence or optional of them."""
    declared = value.type
    if is_optional := declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if is_sequence := declared.HasField("sequence_type"):
        declared = declared.sequence_type.elem_type
    tensor = declared.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return Port(value.name, tensor.elem_type, shape, tensor.HasField("shape"), is_sequence, is_optional)


def _refuse_repeats(kind: str, values: Iterable[onnx.ValueInfoProto | onnx.TensorProto]) -> None:
    for name, count in Counter(value.name for value in values).items():
        if name and count > 1:
            raise CompileError(f"the graph has two {kind} named {name!r}")


def _in_running_order(nodes: Sequence[Node], given: set[str], outputs: Sequence[str]) -> list[Node]:
    """The nodes that the outputs need, in the file's order as far as that can run."""
    producers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in given or name in producers:
                raise CompileError(f"{node.origin} defines {name!r}, which is already defined")
            producers[name] = node

    def sources(node: Node) -> list[Node]:
        return [producers[name] for name in node.reads if name in producers]

    needed = set(postorder((producers[name] for name in outputs if name in producers), sources))
    ordered = list(postorder((node for node in nodes if node in needed), sources))
    done: set[Node] = set()
    for node in ordered:
        if not done.issuperset(sources(node)):
            raise CompileError(f"the graph has a cycle through {node.origin}")
        done.add(node)
    return ordered
