"""What `cache` prints."""

from collections.abc import Iterator
from datetime import datetime

from rich.console import RenderableType

from ..commands.cache import CachedModel, Contents
from .formatting import counted, scaled
from .terminal import heading, table, text


def listed(found: Contents) -> Iterator[RenderableType]:
    yield heading(found.folder)
    if found.cleared is not None:
        freed = scaled(sum(each.bytes for each in found.cleared), "B")
        in_use = " These were in use, and are kept:" * bool(found.entries)
        yield text(f"Removed {counted(len(found.cleared), 'model')}, {freed}.{in_use}")
    if found.entries:
        yield table(map(_row, found.entries), ["model", "graph", "precision", "size", "last use"], right=[3])
    limit = "no limit" if found.limit is None else f"a limit of {scaled(found.limit, 'B')}"
    yield text(f"{counted(len(found.entries), 'model')}, {scaled(found.bytes, 'B')}, with {limit}.")


def _row(entry: CachedModel) -> list[str]:
    last_use = f"{datetime.fromisoformat(entry.last_use):%Y-%m-%d %H:%M}" if entry.last_use else "unfinished"
    return [entry.model or "?", entry.graph or "?", entry.precision or "?", scaled(entry.bytes, "B"), last_use]
