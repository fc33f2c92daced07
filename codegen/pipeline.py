"""The compiler, from end to end."""

from dataclasses import dataclass
from pathlib import Path

from .emit import emit
from .fuse import fuse
from .lower.graph import lower
from .options import Options
from .package import package_files
from .plan import plan
from .read import Source, read
from .rewrite import rewrite
from .write import check_destination, write


@dataclass(frozen=True)
class Summary:
    nodes: int
    launches: int
    kernels: int
    weight_bytes: int
    parameters: list[str]


def compile_package(source: Source, folder: Path, options: Options, *, force: bool = False) -> Summary:
    folder = folder.resolve()
    check_destination(folder, force=force)
    model = read(source)
    program = rewrite(lower(model, options))
    emitted = emit(plan(fuse(program), options.precision))
    write(folder, package_files(model, options, program, emitted), emitted.weights)
    weight_bytes = sum(array.nbytes for array in emitted.weights.values())
    nodes = len(list(model.graph.all_nodes()))
    return Summary(nodes, emitted.launches, emitted.kernels, weight_bytes, emitted.parameters)
