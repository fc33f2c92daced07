"""Results that are not a race of two times, and a count of the kernels that are compiled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import triton


def figure(
    group: str, title: str, ours: float, unit: str, baseline: float | None = None, of: str = ""
) -> dict[str, Any]:
    """`of` says what the baseline is."""
    return {"group": group, "title": title, "ours": ours, "unit": unit, "baseline": baseline, "of": of}


@contextmanager
def compiles() -> Iterator[list[str]]:
    """Collects the name of each kernel that Triton builds, or fetches from its cache on disk."""
    names: list[str] = []
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = lambda src, **_: names.append(src.name)
        yield names
