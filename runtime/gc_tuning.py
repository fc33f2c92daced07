"""Postponing Python's full garbage collections, during work that makes many objects and next to no garbage.

They take a fifth of the time to compile 50,000 nodes. With torch imported, each also stalls a call for a tenth of a
second.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1
_YOUNG_OBJECTS = 100_000
"""How many objects may be made between two collections of the young ones."""
_usual: list[tuple[int, int, int]] = []
"""The thresholds to go back to, while they are changed."""


@contextmanager
def full_collections_postponed() -> Iterator[None]:
    """Young objects are still collected. The setting is the process's, so only the first of several threads sets it."""
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        yield
        return
    try:
        _usual[:] = [(young, middle, old)]
        gc.set_threshold(young and max(young, _YOUNG_OBJECTS), middle, _NEVER)
        yield
    finally:
        resume_full_collections()


def resume_full_collections() -> None:
    """A forked child calls this, as the thread that postponed them may have stayed in its parent."""
    if _usual:
        gc.set_threshold(*_usual.pop())
