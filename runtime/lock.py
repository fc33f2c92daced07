"""The lock that is held to interpret, compile or capture.

Interpreting and compiling patch Triton. Each package has its own runtime, so they share the lock on Triton's module.
"""

import threading

import triton

from .forking import after_fork, free_if_orphaned

TRITON_LOCK = vars(triton).setdefault("_onnx2triton_lock", threading.RLock())
after_fork(TRITON_LOCK, free_if_orphaned)
