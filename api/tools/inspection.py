"""What a package is made of. A model's file is first compiled to one."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..codegen.errors import CompileError
from ..codegen.ir.program import Port
from ..codegen.lower.inputs import NOT_LABELS
from ..codegen.lower.registry import OPERATORS
from ..codegen.options import Options, label
from ..codegen.package import described, spelled_type
from ..codegen.pipeline import OnStage, build
from ..codegen.read import Model
from ..codegen.report import LaunchEntry, ReadBackEntry
from ..codegen.write import write
from .bench import Benchmark, stored
from .folder import Feed, Folder
from .samples import Given, Guess, Shapes, guessed_feeds, shapes_of
from .timing import advising
from .tracing import Trace

H100 = {"capability": 90, "processors": 132, "shared_bytes": 227 * 1024, "concurrent": True}
GUESSES = [Guess(1, length) for length in (128, 256, 512, 32, 8, 1, 2**14)]
_NAME = re.compile(r"[a-z_]\w*")


@dataclass(frozen=True)
class Typed:
    name: str
    type: str


@dataclass(frozen=True)
class Arena:
    shapes: Shapes
    bytes: int
    whole_call: bool
    """False if the count stops at a size that is read back."""


@dataclass(frozen=True)
class Inspection:
    inputs: list[Typed]
    outputs: list[Typed]
    dims: dict[str, str]
    """What each dim in the outputs' shapes stands for, unless an input shows that."""
    options: dict[str, Any]
    edited: list[str]
    nodes: int
    kernels: int
    weight_bytes: int
    arena: Arena | None
    read_backs: list[ReadBackEntry]
    launches: list[dict[str, Any]]
    """Each entry of the report, with its `kernel` and its `line` in `model.py`."""
    bench: Benchmark | None


@dataclass(frozen=True)
class Unsupported:
    op_type: str
    domain: str
    nodes: list[str]


@dataclass(frozen=True)
class Outline:
    """What can be said of a model that does not compile."""

    inputs: list[Typed]
    outputs: list[Typed]
    nodes: int
    unsupported: list[Unsupported]
    error: str


def outline(model: Model, refusal: CompileError) -> Outline:
    def typed(port: Port) -> Typed:
        try:
            return Typed(port.name, spelled_type(described(port)))
        except ValueError:
            return Typed(port.name, "undeclared or unsupported type")

    graph, missing = model.graph, defaultdict(list)
    for node in graph.all_nodes():
        if (node.domain, node.origin.op_type) not in OPERATORS:
            missing[node.origin.op_type, node.domain or "ai.onnx"].append(label(node.origin))
    unsupported = [Unsupported(*operator, nodes) for operator, nodes in missing.items()]
    inputs, outputs = [*map(typed, graph.inputs)], [*map(typed, graph.outputs)]
    return Outline(inputs, outputs, len(list(graph.all_nodes())), unsupported, str(refusal))


@contextmanager
def compiled(model: Model, options: Options, on_stage: OnStage) -> Iterator[Folder]:
    package = build(model, options, on_stage)
    with tempfile.TemporaryDirectory(prefix="onnx2triton-") as scratch:
        write(Path(scratch, "package"), package.files, package.weights)
        yield Folder(Path(scratch, "package"))


def inspect(folder: Folder, given: Given) -> Inspection:
    report = folder.report
    return Inspection(
        *_signature(folder),
        folder.manifest["options"],
        folder.edited,
        report["nodes"],
        report["kernels"],
        report["weight_bytes"],
        _arena(folder, given),
        report["read_backs"],
        [_launch(folder, place, entry) for place, entry in enumerate(report["launches"])],
        stored(folder),
    )


def _launch(folder: Folder, place: int, entry: LaunchEntry) -> dict[str, Any]:
    site = folder.sites[place]
    return {"kernel": folder.kernel_name(place), "line": site and site.lines.start, **entry}


def _signature(folder: Folder) -> tuple[list[Typed], list[Typed], dict[str, str]]:
    """An input's dim goes by the file's name for it, if it has one. Outputs are in terms of those."""
    report, inputs, outputs = folder.report, [], []
    labels: dict[str, str] = {}
    for entry, facts in zip(folder.inputs, report["inputs"], strict=True):
        axes = list(zip(facts["dims"], entry["shape"] or (), strict=True))
        labels |= {dim: dim if label in (None, *NOT_LABELS) else label for dim, label in axes if dim}
        shape = entry["shape"] and [labels.get(dim or "", label) for dim, label in axes]
        inputs.append(Typed(entry["name"], spelled_type({**entry, "shape": shape})))
    read_back = {dim: read for read in report["read_backs"] for dim in read["dims"]}
    meanings: dict[str, str] = {}

    def explained(size: str) -> str:
        for dim in _NAME.findall(size):
            if dim in read_back:
                meanings[dim] = f"a size read back from {source_of(read_back[dim])}"
            elif dim in report["derived_dims"] and dim not in meanings:
                meanings[dim] = explained(report["derived_dims"][dim])
        return _NAME.sub(lambda name: labels.get(name[0], name[0]), size)

    known = {*labels, *read_back, *report["derived_dims"], "min", "max"}
    for entry, sizes in zip(folder.outputs, report["output_shapes"], strict=True):
        shape = entry["shape"]
        if sizes is not None:  # What a branch or a loop decides stays as the manifest has it.
            pairs = zip(sizes, shape, strict=True)
            shape = [explained(size) if known.issuperset(_NAME.findall(size)) else own for size, own in pairs]
        outputs.append(Typed(entry["name"], spelled_type({**entry, "shape": shape})))
    return inputs, outputs, meanings


def source_of(read: ReadBackEntry) -> str:
    node = read["node"]
    return f"node {node['name']} ({node['op_type']})" if node else f"input {read['value']}"


class _NeedsValuesError(Exception):
    pass


def _arena(folder: Folder, given: Given) -> Arena | None:
    """At the user's shapes, or else at the first guess that the model takes."""
    feeds = guessed_feeds(folder, given, GUESSES)
    refusals = []
    try:
        for feed in feeds:
            try:
                return _rehearsed(folder, feed)
            except CompileError as refusal:
                refusals.append(refusal)
        raise refusals[0]
    except CompileError:
        if given != Given():
            raise
    return None


def _rehearsed(folder: Folder, feed: Feed) -> Arena:
    """The call with an H100's tiles, whose launches are recorded and not run."""
    device = folder.module("runtime.interpreter").Interpreter(folder.module("kernels.launch").Target(**H100))
    model, trace, read = folder.load(device), Trace(folder, device, dry=True), device.read

    def read_an_input(tensor: Any) -> Any:
        if trace.steps:
            raise _NeedsValuesError
        return read(tensor)

    device.read = read_an_input
    with advising(feed), suppress(_NeedsValuesError):
        trace.call(model, feed)
        return Arena(shapes_of(feed), trace.arena_bytes, whole_call=True)
    return Arena(shapes_of(feed), trace.arena_bytes, whole_call=False)
