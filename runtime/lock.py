"""The lock that is held to interpret, compile or capture.

The first two patch Triton itself. Each package has a runtime of its own, so the lock lives on Triton's module.
"""

import threading

import triton

TRITON_LOCK = vars(triton).setdefault("_onnx2triton_lock", threading.RLock())
