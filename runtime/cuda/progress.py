"""A progress bar, for a package that depends on no library for one."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 0.5
WIDTH = 30


def with_progress(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    """The bar shows only on a terminal, once the wait is noticeable, and is wiped at the end."""
    start, line = time.monotonic(), ""
    try:
        for done, item in enumerate(items, 1):
            if time.monotonic() - start >= QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
                line = f"{label} [{'#' * (WIDTH * done // count):{WIDTH}}] {done}/{count}"
                print(f"\r{line}", end="", file=sys.stderr, flush=True)
            yield item
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
