"""Fork safety. Only the forking thread survives in a child, which must repair what the others left half done.

Python never drops a fork handler, so all packages share one, which lives on Triton's module.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import triton

Owner = TypeVar("Owner")

_ours: tuple[Any, ...] = threading.RLock(), weakref.WeakKeyDictionary()
_shared = vars(triton).setdefault("_onnx2triton_forking", _ours)
FORK_LOCK, _repairs = _shared
"""A fork waits for this lock, so the short sections that hold it are atomic to a child."""


def after_fork(owner: Owner, repair: Callable[[Owner], object]) -> None:
    """Call `repair(owner)` in each child that is forked while `owner` lives."""
    _repairs[owner] = repair


def free_if_orphaned(lock: Any) -> bool:
    """Free a reentrant lock whose holder stayed in the parent, and say whether it had one."""
    if lock.acquire(blocking=False):
        lock.release()
        return False
    lock._at_fork_reinit()  # As the standard library does with its own.
    return True


def _repair_all() -> None:
    FORK_LOCK.release()
    for owner, repair in list(_repairs.items()):
        repair(owner)


if _shared is _ours:
    os.register_at_fork(before=FORK_LOCK.acquire, after_in_parent=FORK_LOCK.release, after_in_child=_repair_all)
