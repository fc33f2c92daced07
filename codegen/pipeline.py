"""The compiler, from end to end."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .collector import full_collections_postponed
from .emit import emit
from .errors import CompileError
from .fuse import fuse
from .limits import refusing_overflow
from .lower.graph import lower
from .options import Options
from .package import example_call, package_files
from .plan import plan
from .read import OnnxModel, Source, read
from .report import report
from .rewrite import rewrite
from .weight_file import StoredWeight
from .write import check_destination, write

STAGES = ("read", "lower", "rewrite", "fuse", "plan", "emit", "write")

OnStage = Callable[[str], None]
"""It is told of each of `STAGES` as that starts."""


@dataclass(frozen=True)
class Summary:
    nodes: int
    launches: int
    kernels: int
    read_backs: int
    weight_bytes: int
    call: str
    """A line of Python that calls the loaded model."""


@dataclass(frozen=True)
class Package:
    """A package that is yet to be written."""

    files: dict[str, str]
    weights: dict[str, StoredWeight]
    summary: Summary


def _quietly(stage: str) -> None:
    pass


@full_collections_postponed()
@refusing_overflow()
def build(model: OnnxModel, options: Options, on_stage: OnStage = _quietly) -> Package:
    kept = options.kept([node.origin for node in model.graph.all_nodes()])
    on_stage("lower")
    program = lower(model, options)
    on_stage("rewrite")
    program = rewrite(program)
    on_stage("fuse")
    fusion = fuse(program)
    on_stage("plan")
    planned = plan(fusion, options.precision, kept)
    on_stage("emit")
    emitted = emit(planned)
    facts = report(model, planned, emitted)
    counts = facts["nodes"], len(facts["launches"]), facts["kernels"], len(facts["read_backs"]), facts["weight_bytes"]
    summary = Summary(*counts, example_call(program, emitted))
    return Package(package_files(model, options, program, emitted, facts), emitted.weights, summary)


def compile_package(
    source: Source, folder: Path, options: Options, *, force: bool = False, on_stage: OnStage = _quietly
) -> Summary:
    try:
        folder = folder.resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise CompileError(f"cannot write {folder}: {error}") from None
    check_destination(folder, force=force)
    on_stage("read")
    package = build(read(source), options, on_stage)
    on_stage("write")
    write(folder, package.files, package.weights, force=force)
    return package.summary
