"""`cache`: what sessions have compiled, and clearing it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from ...cache_folder import Entry, cache_folder, entries, size_limit
from ...codegen.errors import CompileError
from ...codegen.package.write import manifest_section


@dataclass(frozen=True)
class CachedModel:
    key: str
    model: str | None
    """The name of its file."""
    graph: str | None
    precision: str | None
    bytes: int
    last_use: str | None
    """In ISO 8601, or None for an entry that is unfinished."""


@dataclass(frozen=True)
class Contents:
    folder: str
    entries: list[CachedModel]
    """The most recently used first."""
    bytes: int
    limit: int | None
    cleared: list[CachedModel] | None
    """What was removed, if that was asked for."""


def contents(*, clear: bool) -> Contents:
    limit, kept, cleared = size_limit(), list[CachedModel](), list[CachedModel]()
    failures = []
    for entry, last_use in _entries().items():
        described, is_dropped = _described(entry, last_use), False
        try:
            is_dropped = clear and entry.drop(last_use)
        except OSError as error:
            failures.append(f"cannot remove {entry.folder}: {error.strerror}")
        if described.bytes:  # Otherwise it is only a lock.
            (cleared if is_dropped else kept).append(described)
    if failures:
        raise CompileError("\n".join(failures))
    return Contents(str(cache_folder()), kept, sum(each.bytes for each in kept), limit, cleared if clear else None)


def _entries() -> Mapping[Entry, float | None]:
    try:
        return entries()
    except OSError as error:
        raise CompileError(f"cannot read the cache in {cache_folder()}: {error.strerror}") from None


def _described(entry: Entry, last_use: float | None) -> CachedModel:
    graph = manifest_section(entry.package, "metadata", lambda metadata: str(metadata["graph_name"]))
    precision = manifest_section(entry.package, "options", lambda options: str(options["precision"]))
    time = None if last_use is None else datetime.fromtimestamp(last_use).astimezone().isoformat(timespec="seconds")
    return CachedModel(entry.folder.name, entry.name(), graph, precision, entry.size(), time)
