"""What onnxruntime makes of a model: its outputs, any value inside it, and how well it agrees with itself."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from ..codegen.errors import CompileError
from ..codegen.files import content_of, parsed
from ..codegen.ir.dtypes import Array, DType
from ..codegen.read import read
from .difference import difference
from .folder import Feed, Folder

RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


class RejectedError(CompileError):
    """onnxruntime does not take these inputs."""


class Expected(NamedTuple):
    value: Any
    noise: float
    """How far onnxruntime is from this with its optimizations on."""


class Reference:
    def __init__(self, path: Path, folder: Folder) -> None:
        model = read(path)
        self.is_source = model.sha256 == folder.manifest["source_sha256"]
        """Whether the package was compiled from this very file."""
        self.random_nodes = [node.origin.label for node in model.graph.all_nodes() if node.origin.op_type in RANDOM]
        inputs, consts = {port.name: port for port in model.graph.inputs}, folder.manifest["options"]["consts"]
        known = {*inputs, *(port.name for port in model.graph.outputs)}
        for name in (*consts, *(entry["name"] for entry in (*folder.inputs, *folder.outputs))):
            if name not in known:
                raise CompileError(f"{folder.path} was not compiled from {path}, which has no input or output {name!r}")
        self._consts = {name: np.array(value, DType(inputs[name].onnx_type).numpy) for name, value in consts.items()}
        self._path, self._outputs = path, [entry["name"] for entry in folder.outputs]
        self._sessions = self._both(self._proto())

    def outputs(self, feed: Feed) -> dict[str, Expected]:
        return self._expected(self._sessions, self._outputs, feed)

    def values(self, feed: Feed, names: Iterable[str]) -> dict[str, Expected]:
        """Those of `names` that this call computes, in the graph itself or in the branches that it takes."""
        proto = self._proto()
        while self._inline_branches(proto, feed):
            pass
        produced = {name for node in proto.graph.node for name in node.output}
        wanted = [name for name in dict.fromkeys(names) if name in produced]
        return self._expected(self._both(_exposing(proto, wanted)), wanted, feed) if wanted else {}

    def _proto(self) -> onnx.ModelProto:
        return parsed(content_of(self._path), self._path.name, self._path.suffix)

    def _expected(self, sessions: Sequence[Any], names: Sequence[str], feed: Feed) -> dict[str, Expected]:
        plain, optimized = sessions
        if self.random_nodes:  # Two sessions may draw the same numbers, but two calls do not.
            self._run(optimized, names, feed)
        pairs = zip(names, self._run(plain, names, feed), self._run(optimized, names, feed), strict=True)
        return {name: Expected(value, difference(other, value).error) for name, value, other in pairs}

    def _run(self, session: Any, names: Sequence[str], feed: Feed) -> list[Array]:
        try:
            return list(session.run(names, {**feed, **self._consts}))
        except Exception as error:  # Its errors have no common base.
            raise RejectedError(f"onnxruntime refuses these inputs: {_cause(error)}") from None

    def _both(self, proto: onnx.ModelProto) -> list[Any]:
        return [self._session(proto, optimized=False), self._session(proto, optimized=True)]

    def _session(self, proto: onnx.ModelProto, *, optimized: bool) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Its wheels report their use otherwise.
        try:
            import onnxruntime
        except ImportError:
            raise CompileError("verify needs onnxruntime; install it with `pip install onnxruntime`") from None
        options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        side_files = str(self._path.absolute().parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", side_files)
        try:
            return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:
            raise CompileError(f"onnxruntime cannot load {self._path}: {_cause(error)}") from None

    def _inline_branches(self, proto: onnx.ModelProto, feed: Feed) -> bool:
        """Put the branch that each If takes in its place, as onnxruntime shows only the values of the main graph."""
        graph = proto.graph
        if not (conditions := [*dict.fromkeys(node.input[0] for node in graph.node if node.op_type == "If")]):
            return False
        session = self._session(_exposing(proto, conditions), optimized=False)
        holds = dict(zip(conditions, self._run(session, conditions, feed), strict=True))
        defined, nodes, changed = _defined(graph), [], False
        for node in graph.node:
            role = node.op_type == "If" and ("then_branch" if holds[node.input[0]].item() else "else_branch")
            branch = next((attribute.g for attribute in node.attribute if attribute.name == role), None)
            if branch is None or not defined.isdisjoint(_defined(branch)):
                nodes.append(node)
                continue
            results = zip(branch.output, node.output, strict=True)
            nodes += [*branch.node, *(onnx.helper.make_node("Identity", [own.name], [name]) for own, name in results)]
            graph.initializer.extend(branch.initializer)
            defined, changed = defined | _defined(branch), True
        inlined = onnx.GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(inlined.node)
        return changed


def _defined(graph: onnx.GraphProto) -> set[str]:
    return {name for node in graph.node for name in node.output if name} | {each.name for each in graph.initializer}


def _exposing(proto: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    exposed = onnx.ModelProto()
    exposed.CopyFrom(proto)
    outputs = {output.name for output in proto.graph.output}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    return exposed


def _cause(error: Exception) -> str:
    """Without the status code, and the places in onnxruntime's source."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return " ".join(re.sub(r"\S+\.(cc|h):\d+ .*?\)( const)? ", "", text).split())
