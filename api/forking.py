"""Keeping a forked child from waiting for a thread that stayed in its parent."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .runtime.gc_tuning import resume_full_collections

_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_compiling: list[int] = []
"""The threads that are inside `fork_guard`."""
_was_interrupted = False


def fork_safe_lock() -> threading.Lock:
    """A lock that is free in a forked child."""
    _locks.add(lock := threading.Lock())
    return lock


@contextmanager
def fork_guard() -> Iterator[None]:
    """Guards compiling and importing, whose import and file locks a forked child cannot free."""
    if _was_interrupted:
        raise RuntimeError(
            "this process was forked while another thread was compiling or loading a model, so it cannot do either;"
            " fork when that is done, or start processes with multiprocessing's 'spawn' method"
        )
    _compiling.append(thread := threading.get_ident())
    try:
        yield
    finally:
        _compiling.remove(thread)


def _after_fork() -> None:
    global _was_interrupted
    _was_interrupted |= any(thread != threading.get_ident() for thread in _compiling)
    resume_full_collections()
    for lock in _locks:
        lock._at_fork_reinit()  # As the standard library does with its own.


os.register_at_fork(after_in_child=_after_fork)
