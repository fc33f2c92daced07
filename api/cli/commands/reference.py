"""What onnxruntime makes of a model: its outputs, any value inside it, and how well it agrees with itself."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from ...codegen.errors import CompileError
from ...codegen.frontend.files import content_of, external_tensors, parsed
from ...codegen.frontend.read import read
from ...codegen.ir.dtypes import Array, DType
from ...codegen.lower.strings import encode_strings
from ...ort.stand_in import StandIn
from .difference import difference
from .folder import Feed, Folder
from .reference_edits import (
    QUANTIZERS,
    as_computed,
    defined,
    exposing,
    make_weights_unsigned,
    nudged,
    replace_nodes,
    taking,
)
from .reference_quirks import hold_to_specification

RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
ROUTERS = ("MoE", "QMoE")


class RejectedError(CompileError):
    """onnxruntime does not take these inputs."""


class Expected(NamedTuple):
    value: Any
    noise: float
    """How far onnxruntime is from this with its optimizations on, or with its close roundings tipped."""


class Reference:
    def __init__(self, path: Path, folder: Folder) -> None:
        model = read(path)
        self.is_source = model.sha256 == folder.manifest["source_sha256"]
        """Whether the package was compiled from this very file."""
        self.random_nodes = [node.origin.label for node in model.graph.all_nodes() if node.origin.op_type in RANDOM]
        self.flips = any(node.origin.op_type in (*QUANTIZERS, *ROUTERS) for node in model.graph.all_nodes())
        """Whether one rounding may flip the next, or a choice of experts, so that only a short stretch compares."""
        self.on_host = encode_strings(model.graph).on_host
        """The strings and dictionaries, for which a package's buffers hold only codes and scores."""
        inputs, consts = {port.name: port for port in model.graph.inputs}, folder.manifest["options"]["consts"]
        known = {*inputs, *(port.name for port in model.graph.outputs)}
        for name in (*consts, *(entry["name"] for entry in (*folder.inputs, *folder.outputs))):
            if name not in known:
                raise CompileError(f"{folder.path} was not compiled from {path}, which has no input or output {name!r}")
        self._consts = {name: np.array(value, DType(inputs[name].onnx_type).numpy) for name, value in consts.items()}
        self._path, self._outputs = path, [entry["name"] for entry in folder.outputs]
        self._side_files = model.side_files
        folders = [each.parent for each in model.side_files.values()]
        self._side_folder = os.path.commonpath(folders or [path.absolute().parent])
        self._sessions = self._both(self._proto())

    def outputs(self, feed: Feed) -> dict[str, Expected]:
        return self._expected(self._sessions, self._outputs, feed)

    def values(self, feed: Feed, names: Iterable[str]) -> dict[str, Expected]:
        """Those of `names` that this call computes, in the graph itself or in the branches that it takes."""
        proto, wanted = self._as_taken(feed, names)
        return self._expected(self._both(exposing(proto, wanted)), wanted, feed) if wanted else {}

    def values_after(self, feed: Feed, values: Mapping[str, Array], nudge: float) -> dict[str, Expected]:
        """As `values`, with the outputs too, and each computed from the earlier of these and not from its own."""
        proto, wanted = self._as_taken(feed, values)
        given = {name: values[name] for name in wanted}
        names = {as_computed(name) if name in given else name: name for name in (*wanted, *self._outputs)}
        cut = exposing(taking(proto, given), [*names])
        tipped = (self._session(nudged(cut, share), optimized=False) for share in (nudge, -nudge))
        found = self._expected([*self._both(cut), *tipped], [*names], {**feed, **given})
        return {names[name]: expected for name, expected in found.items()}

    def _proto(self) -> onnx.ModelProto:
        """onnxruntime follows no link out of the side files' folder, so it is told where each really is."""
        proto = parsed(content_of(self._path), self._path.name, self._path.suffix)
        for entry in _locations(proto):
            if entry.value in self._side_files:
                entry.value = str(self._side_files[entry.value].relative_to(self._side_folder))
        make_weights_unsigned(proto.graph)
        hold_to_specification(proto)
        return proto

    def _as_taken(self, feed: Feed, names: Iterable[str]) -> tuple[onnx.ModelProto, list[str]]:
        """The model without the branches that this call skips, and those of `names` that it then computes."""
        proto = self._proto()
        while self._inline_branches(proto, feed):
            pass
        produced = {name for node in proto.graph.node for name in node.output}
        return proto, [name for name in dict.fromkeys(names) if name in produced]

    def _expected(self, sessions: Sequence[Any], names: Sequence[str], feed: Feed) -> dict[str, Expected]:
        """By the first session. The rest give its noise."""
        if self.random_nodes:  # Two sessions may draw the same numbers, but two calls do not.
            self._run(sessions[1], names, feed)
        results = zip(names, *(self._run(session, names, feed) for session in sessions), strict=True)
        return {
            name: Expected(value, max(difference(other, value).error for other in others))
            for name, value, *others in results
        }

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
            onnxruntime = None
        if onnxruntime is None or isinstance(onnxruntime, StandIn):  # We would be compared with ourselves.
            raise CompileError("verify needs onnxruntime; install it with `pip install onnxruntime`")
        options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Or it turns QDQ layers into the products that `make_weights_unsigned` avoids.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        # Or a QMoE with 8-bit blocks rounds its activations to int8, whatever its `accuracy_level`.
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", self._side_folder)
        try:
            return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:
            raise CompileError(f"onnxruntime cannot load {self._path}: {_cause(error)}") from None

    def _inline_branches(self, proto: onnx.ModelProto, feed: Feed) -> bool:
        """Put the branch that each If takes in its place, as onnxruntime shows only the values of the main graph."""
        graph = proto.graph
        if not (conditions := [*dict.fromkeys(node.input[0] for node in graph.node if node.op_type == "If")]):
            return False
        session = self._session(exposing(proto, conditions), optimized=False)
        holds = dict(zip(conditions, self._run(session, conditions, feed), strict=True))
        known, nodes, changed = defined(graph), [], False
        for node in graph.node:
            role = node.op_type == "If" and ("then_branch" if holds[node.input[0]].item() else "else_branch")
            branch = next((attribute.g for attribute in node.attribute if attribute.name == role), None)
            if branch is None or not known.isdisjoint(defined(branch)):
                nodes.append(node)
                continue
            results = zip(branch.output, node.output, strict=True)
            nodes += [*branch.node, *(onnx.helper.make_node("Identity", [own.name], [name]) for own, name in results)]
            graph.initializer.extend(branch.initializer)
            known, changed = known | defined(branch), True
        replace_nodes(graph, nodes)
        return changed


def _locations(proto: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    return [entry for tensor in external_tensors(proto) for entry in tensor.external_data if entry.key == "location"]


def _cause(error: Exception) -> str:
    """Without the status code, and the places in onnxruntime's source."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return " ".join(re.sub(r"\S+\.(cc|h):\d+ .*?\)( const)? ", "", text).split())
