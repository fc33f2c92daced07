"""What a package is made of. A model's file is first compiled to one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...building import Built, built
from ...codegen.errors import CompileError
from ...codegen.frontend.read import OnnxModel
from ...codegen.ir.program import Port
from ...codegen.lower.validate import unsupported_nodes
from ...codegen.options import Options
from ...codegen.package.manifest import described, spelled_type
from ...codegen.package.report import ReadBackEntry
from ...codegen.package.write import write
from ...codegen.pipeline import OnPass, build
from .bench import Benchmark, stored
from .dry_run import Arena, DryRun, dry_run
from .folder import Folder
from .listing import Site
from .samples import Given
from .signature import Typed, signature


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
    """Each entry of the report, with its `kernel`, its `line` in `model.py` and its `estimate`."""
    bench: Benchmark | None
    built: list[Built]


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


def outline(model: OnnxModel, refusal: CompileError) -> Outline:
    def typed(port: Port) -> Typed:
        try:
            return Typed(port.name, spelled_type(described(port)))
        except ValueError:
            return Typed(port.name, "undeclared or unsupported type")

    graph = model.graph
    unsupported = [
        Unsupported(op_type, domain or "ai.onnx", [node.origin.label for node in nodes])
        for (domain, op_type), nodes in unsupported_nodes(model).items()
    ]
    inputs, outputs = [*map(typed, graph.inputs)], [*map(typed, graph.outputs)]
    return Outline(inputs, outputs, len(list(graph.all_nodes())), unsupported, str(refusal))


@contextmanager
def compiled(model: OnnxModel, options: Options, on_pass: OnPass) -> Iterator[Folder]:
    package = build(model, options, on_pass)
    with tempfile.TemporaryDirectory(prefix="onnx2triton-") as scratch:
        write(Path(scratch, "package"), package.files, package.weights)
        yield Folder(Path(scratch, "package"))


def inspect(folder: Folder, given: Given) -> Inspection:
    report, dry = folder.report, dry_run(folder, given)
    sites = folder.listing.sites(dry.lines if dry else {})
    return Inspection(
        *signature(folder),
        folder.manifest["options"],
        folder.edited,
        report["nodes"],
        report["kernels"],
        report["weight_bytes"],
        dry.arena if dry else None,
        report["read_backs"],
        [_launch(folder, place, site, dry) for place, site in enumerate(sites)],
        stored(folder),
        built(folder.path),
    )


def _launch(folder: Folder, place: int, site: Site | None, dry: DryRun | None) -> dict[str, Any]:
    line, estimate = site and site.lines.start, dry and dry.estimates.get(place)
    return {"kernel": folder.kernel_name(place), "line": line, "estimate": estimate, **folder.report["launches"][place]}
