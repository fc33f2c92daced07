"""Storing a package's machine code in it. The package's own runtime does the work, so edits to that count too."""

import compileall
import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from py_compile import PycInvalidationMode
from typing import Any, NamedTuple

from .codegen.errors import CompileError
from .codegen.package.write import manifest_section
from .forking import fork_guard
from .loading import import_package, is_package
from .runtime.cuda.machine_code import DamagedCodeError, Store, source_digests
from .runtime.manifest import read_manifest

Shapes = Mapping[str, int | Iterable[int]]
OnProgress = Callable[[str, int, int], None]
"""It gets the architecture, and how many of its kernels are done, of how many."""


class Card(NamedTuple):
    capability: int
    num_sms: int
    shared_bytes: int


ARCHITECTURES = {
    "sm_80": Card(80, 108, 163 * 1024),  # A100
    "sm_86": Card(86, 72, 99 * 1024),  # A10
    "sm_89": Card(89, 128, 99 * 1024),  # RTX 4090
    "sm_90": Card(90, 132, 227 * 1024),  # H100
    "sm_100": Card(100, 148, 227 * 1024),  # B200
    "sm_120": Card(120, 170, 99 * 1024),  # RTX 5090
}
"""The card that each is built for. Its code is right on the others too."""


@dataclass(frozen=True)
class Built:
    """What a package holds for one architecture."""

    arch: str
    kernels: int = 0
    bytes: int = 0
    ranges: Mapping[str, Sequence[int]] | None = None
    triton: str | None = None
    changed: Sequence[str] = ()
    """The files that have changed since. Any kernel that this touches is compiled when it is needed."""
    damage: str | None = None


def build(
    package: str | os.PathLike[str],
    arch: str | Iterable[str],
    shapes: Shapes | None = None,
    *,
    inputs: Callable[..., Any] | None = None,
) -> None:
    """Compile the package's kernels for each architecture, such as "sm_90", and store them in it. It needs no GPU.

    `shapes` has a size, or a range of them, for each dynamic dim. `inputs` is as for a model's `warmup`.
    """
    build_package(Path(package), [arch] if isinstance(arch, str) else [*arch], shapes or {}, inputs or {})


def build_package(
    folder: Path,
    architectures: Sequence[str],
    shapes: Shapes,
    inputs: Callable[..., Any] | Mapping[str, Any],
    on_progress: OnProgress = lambda *_: None,
) -> None:
    if unknown := [each for each in architectures or [""] if each not in ARCHITECTURES]:
        raise CompileError(f"the architecture must be one of {', '.join(ARCHITECTURES)}, not {unknown[0]!r}")
    if not is_package(folder):
        raise CompileError(f"{folder} is not a generated package")
    files = manifest_section(folder, "files", dict[str, str])
    if files and "runtime/cuda/building.py" not in files:
        raise CompileError(f"{folder} is from a release that could not load machine code; compile the model again")
    try:
        with fork_guard():
            package = import_package(folder.resolve())
            runtime = importlib.import_module(".runtime.introspect", package.__name__)
        for name in dict.fromkeys(architectures):
            runtime.build(folder, package.load, *ARCHITECTURES[name], shapes, inputs, partial(on_progress, name))
    except Exception as error:
        cause = error if type(error) in (ValueError, TypeError) else f"{type(error).__name__}: {error}"
        raise CompileError(f"cannot build {folder}: {cause}") from error
    # A server's image is often read-only, or has Python told to cache nothing.
    compileall.compile_dir(folder, force=True, quiet=2, invalidation_mode=PycInvalidationMode.CHECKED_HASH)


def built(folder: Path) -> list[Built]:
    """Every kernel is read, to see that it is whole."""
    return [_described(folder, store) for store in Store.all_of(folder)]


def _described(folder: Path, store: Store) -> Built:
    try:
        record = store.read_build()
        keys = record.keys if record else store.keys()
        if not all(map(store.read, keys)):
            raise DamagedCodeError(store.folder, "a kernel is missing")
    except DamagedCodeError as error:
        return Built(store.folder.name, damage=str(error))
    if record is None:
        return Built(store.folder.name, len(keys), store.size())
    now = source_digests(folder, read_manifest(folder)["files"])
    changed = sorted(name for name in {*now, *record.sources} if now.get(name) != record.sources.get(name))
    return Built(store.folder.name, len(keys), store.size(), record.ranges, record.triton_version, changed)
