"""A session's model, as its options change it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx

from ..codegen.errors import CompileError
from ..codegen.frontend.files import SideFiles, content_of, parsed
from ..codegen.frontend.read import Graph, Node, OnnxModel, Source, read
from ..codegen.frontend.source_hash import SourceHash
from ..codegen.ir.dtypes import Array, DType
from . import environment, foreign
from .errors import REFUSED, also, unsupported
from .options import FOLDER, SessionOptions

_ONLY_DEFAULTS = {
    "ep.context_enable": "0",
    "session.gqa_value_layout": "BNSH",
    "session.load_model_format": "ONNX",
    "session.save_model_format": "ONNX",
}
"""The configuration entries that change a model's inputs and outputs, or the files that it reads and writes."""
_RANDOM = "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"


def own_options(given: object) -> SessionOptions:
    if foreign.is_real(given, "SessionOptions"):
        return foreign.session_options(given, [FOLDER, *_ONLY_DEFAULTS])
    if not isinstance(given, SessionOptions | None):
        raise TypeError(f"sess_options must be a SessionOptions, not {type(given).__name__}")
    return given or SessionOptions()


def configured(source: Source, options: SessionOptions, given: object) -> tuple[OnnxModel, dict[str, int]]:
    """The model, and the `dims` to compile it with. `options` are the `own_options` of those that were `given`."""
    for key, default in _ONLY_DEFAULTS.items():
        if options._entries.get(key, default) not in (default, ""):
            raise unsupported(f"the configuration entry {key!r} can only be {default!r}, not {options._entries[key]!r}")
    model = _read(source, options)
    if foreign.is_real(given, "SessionOptions"):
        foreign.add_overrides(given, options, _proto(source).graph.input, [*dict(_weights(model.graph))])
    if environment.is_seeded:
        _refuse_unseeded(model.graph)
    if options.optimized_model_filepath:
        _save(source, model, options)
    if options._initializers:
        model = _with_weights(model, _arrays(options._initializers))
    if options._denoted_dims:
        model = _with_denoted_dims(model, _proto(source), options._denoted_dims)
    labels = {dim for port in model.graph.inputs for dim in port.shape}
    return model, {name: size for name, size in options._dims.items() if name in labels}


def refusal(error: CompileError, source: Source) -> Exception:
    """The error, as the kind that onnxruntime raises for such a file too."""
    if isinstance(source, str | os.PathLike) and not os.path.exists(source):  # noqa: PTH110  (Path's raises for a bad name)
        return also(error, "NoSuchFile")
    try:
        _proto(source)
    except CompileError:
        return also(error, "InvalidProtobuf", "InvalidArgument")
    return also(error, *REFUSED)


def _proto(source: Source) -> onnx.ModelProto:
    if isinstance(source, str | os.PathLike):
        return parsed(content_of(path := Path(source)), path.name, path.suffix)
    return source if isinstance(source, onnx.ModelProto) else parsed(source, "the model")


def _arrays(values: Mapping[str, Any]) -> dict[str, Array]:
    from .values import ours

    return {name: ours(value).numpy().copy() for name, value in values.items()}


def _fitting(name: str, array: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    if (DType.of(array), array.shape) != (dtype, shape):
        raise CompileError(f"the value for {name!r} must be {dtype}{[*shape]}, not {DType.of(array)}{[*array.shape]}")
    return array


@dataclass(frozen=True)
class _Supplied(SideFiles):
    """The caller's own tensors and files come before those on disk."""

    tensors: Mapping[str, Array] = field(default_factory=dict)
    files: Mapping[str, memoryview] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)

    def array(self, tensor: onnx.TensorProto) -> Array:
        if tensor.name in self.tensors:
            self.used.add(tensor.name)
            return _fitting(tensor.name, self.tensors[tensor.name], DType.from_onnx(tensor.data_type), (*tensor.dims,))
        place = onnx.external_data_helper.ExternalDataInfo(tensor) if self.files else None
        if place is None or (content := self.files.get(os.path.normpath(place.location))) is None:
            return super().array(tensor)
        inline = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims)
        inline.raw_data = bytes(content[place.offset :][: place.length])
        return onnx.numpy_helper.to_array(inline)


def _read(source: Source, options: SessionOptions) -> OnnxModel:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    folder = options._entries.get(FOLDER)
    home, beside = (path.parent, path) if path and not folder else (Path(folder or ""), None)
    tensors = _arrays(options._external_initializers | options._initializers)
    supplied = _Supplied(home, beside, tensors=tensors, files=options._files)
    model = read(source, supplied)
    if unused := [name for name in options._external_initializers if name not in supplied.used]:
        raise CompileError(f"the model keeps no tensor {unused[0]!r} in a side file, so it takes no external one")
    return model


def _weights(graph: Graph) -> Iterator[tuple[str, Array]]:
    """Those that onnxruntime counts as initializers: of inner graphs and of Constant nodes too."""
    yield from graph.initializers.items()
    for node in graph.nodes:
        if node.origin.op_type == "Constant" and "value" in node.attributes:
            yield node.outputs[0], node.attributes["value"]
        for inner in node.attributes.values():
            if isinstance(inner, Graph):
                yield from _weights(inner)


def _with_weights(model: OnnxModel, given: Mapping[str, Array]) -> OnnxModel:
    """One set of options may serve several models, so a name that this one lacks is no mistake."""
    new = {
        name: _fitting(name, given[name], DType.of(old), old.shape)
        for name, old in _weights(model.graph)
        if name in given
    }

    def in_graph(graph: Graph) -> Graph:
        initializers = {name: new.get(name, old) for name, old in graph.initializers.items()}
        return replace(graph, initializers=initializers, nodes=[*map(in_node, graph.nodes)])

    def in_node(node: Node) -> Node:
        if node.origin.op_type == "Constant" and node.outputs[0] in new:
            return replace(node, attributes={"value": new[node.outputs[0]]})
        inner = {name: in_graph(each) for name, each in node.attributes.items() if isinstance(each, Graph)}
        return replace(node, attributes={**node.attributes, **inner})

    source_hash = SourceHash(repr((model.sha256, [*new])).encode())
    for array in new.values():
        source_hash.add(array)
    return replace(model, graph=in_graph(model.graph), source_hash=source_hash)


def _with_denoted_dims(model: OnnxModel, proto: onnx.ModelProto, sizes: Mapping[str, int]) -> OnnxModel:
    """Such a dim need have no name, so `dims` cannot fix it."""
    declared, inputs = {each.name: each.type.tensor_type.shape.dim for each in proto.graph.input}, []
    for port in model.graph.inputs:
        shape = [*port.shape]
        for axis, dim in enumerate(declared[port.name]):
            if (size := sizes.get(dim.denotation.lower())) is not None:
                if size < 0 or (isinstance(shape[axis], int) and shape[axis] != size):
                    raise CompileError(f"axis {axis} of input {port.name!r}, {dim.denotation}, cannot be {size} long")
                shape[axis] = size
        inputs.append(replace(port, shape=tuple(shape)))
    source_hash = SourceHash(repr((model.sha256, inputs)).encode())
    return replace(model, graph=replace(model.graph, inputs=inputs), source_hash=source_hash)


def _refuse_unseeded(graph: Graph) -> None:
    for node in graph.all_nodes():
        may_drop = node.origin.op_type == "Dropout" and any(node.inputs[2:])
        if (node.origin.op_type in _RANDOM or may_drop) and "seed" not in node.attributes:
            raise unsupported(f"set_seed does not reach {node.origin}; give the node a `seed`, or do not call it")


def _save(source: Source, model: OnnxModel, options: SessionOptions) -> None:
    """What is optimized here is no ONNX graph, so a program that wants the file for its next start gets a copy."""
    target = Path(options.optimized_model_filepath)
    if target.suffix == ".ort" or options._external_initializers or options._files:
        raise unsupported("optimized_model_filepath takes neither the .ort format nor tensors that are given in memory")
    try:
        target.write_bytes(_proto(source).SerializeToString())
        for location, path in model.side_files.items():
            if (copy := target.parent / location).resolve() != path:
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
    except OSError as error:
        raise CompileError(f"cannot write optimized_model_filepath {target}: {error.strerror}") from None
