"""The compiler, from end to end."""

from dataclasses import dataclass
from pathlib import Path

from .emit import emit
from .fuse import fuse
from .lower.graph import lower
from .options import Options
from .package import package_files
from .plan import plan
from .read import Model, Source, read
from .rewrite import rewrite
from .weight_file import StoredWeight
from .write import check_destination, write


@dataclass(frozen=True)
class Summary:
    nodes: int
    launches: int
    kernels: int
    weight_bytes: int
    parameters: list[str]


@dataclass(frozen=True)
class Package:
    """A package that is yet to be written."""

    files: dict[str, str]
    weights: dict[str, StoredWeight]
    summary: Summary


def build(model: Model, options: Options) -> Package:
    program = rewrite(lower(model, options))
    emitted = emit(plan(fuse(program), options.precision))
    weight_bytes = sum(array.nbytes for array in emitted.weights.values())
    nodes = len(list(model.graph.all_nodes()))
    summary = Summary(nodes, emitted.launches, emitted.kernels, weight_bytes, emitted.parameters)
    return Package(package_files(model, options, program, emitted), emitted.weights, summary)


def compile_package(source: Source, folder: Path, options: Options, *, force: bool = False) -> Summary:
    folder = folder.resolve()
    check_destination(folder, force=force)
    package = build(read(source), options)
    write(folder, package.files, package.weights)
    return package.summary
