"""Keeping Python's garbage collector from walking the whole IR again and again as it grows.

Those walks take a twelfth of the time for 5,000 nodes and a fifth for 50,000, and free next to nothing.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1
_YOUNG_OBJECTS = 100_000
"""How many objects may be made between two collections of the young ones."""
_postponing = threading.Lock()


@contextmanager
def full_collections_postponed() -> Iterator[None]:
    """Young objects are still collected. The setting is the process's, so only the first of several threads sets it."""
    if not _postponing.acquire(blocking=False):
        yield
        return
    thresholds = gc.get_threshold()
    try:
        gc.set_threshold(thresholds[0] and max(thresholds[0], _YOUNG_OBJECTS), thresholds[1], _NEVER)
        yield
    finally:
        gc.set_threshold(*thresholds)
        _postponing.release()
