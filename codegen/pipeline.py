"""The compiler, from end to end."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..runtime.gc_tuning import full_collections_postponed
from .emit import emit
from .emit.weight_file import StoredWeight
from .errors import CompileError
from .frontend.read import OnnxModel, Source, read
from .fuse import fuse
from .ir.memo import memoizing
from .limits import refusing_overflow
from .lower.graph import lower
from .options import Options
from .package.manifest import example_call, package_files
from .package.report import report
from .package.write import check_destination, write
from .plan import plan
from .plan.precision import NARROW
from .rewrite import rewrite

PASSES = ("read", "lower", "rewrite", "fuse", "plan", "emit", "write")

OnPass = Callable[[str], None]
"""It is told of each of `PASSES` as that starts."""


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


def _quietly(name: str) -> None:
    pass


@full_collections_postponed()
@memoizing()
@refusing_overflow()
def build(model: OnnxModel, options: Options, on_pass: OnPass = _quietly) -> Package:
    kept = options.kept([node.origin for node in model.graph.all_nodes()])
    model.source_hash.start()
    on_pass("lower")
    program = lower(model, options)
    on_pass("rewrite")
    program = rewrite(program)
    on_pass("fuse")
    fusion = fuse(program, is_narrowed=options.precision in NARROW)
    on_pass("plan")
    planned = plan(fusion, options.precision, kept)
    on_pass("emit")
    emitted = emit(planned)
    facts = report(model, planned, emitted)
    counts = facts["nodes"], len(facts["launches"]), facts["kernels"], len(facts["read_backs"]), facts["weight_bytes"]
    summary = Summary(*counts, example_call(program, emitted))
    return Package(package_files(model, options, planned, emitted, facts), emitted.weights, summary)


def compile_package(
    source: Source, folder: Path, options: Options, *, force: bool = False, on_pass: OnPass = _quietly
) -> Summary:
    try:
        folder = folder.resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise CompileError(f"cannot write {folder}: {error}") from None
    check_destination(folder, force=force)
    on_pass("read")
    package = build(read(source), options, on_pass)
    on_pass("write")
    write(folder, package.files, package.weights, force=force)
    return package.summary
