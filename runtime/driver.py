"""Two things of CUDA's that torch does not offer."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_NON_BLOCKING, _RELAXED = 1, 2
"""`CU_STREAM_NON_BLOCKING` and `CU_STREAM_CAPTURE_MODE_RELAXED`."""


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def private_stream(index: int) -> torch.cuda.Stream:
    """Torch deals its streams out of a small pool, so a capture on one of those could take in a stranger's work."""
    handle = ctypes.c_void_p()
    with torch.cuda.device(index):
        torch.cuda.current_stream().query()  # This gives the thread its context.
        if status := _library().cuStreamCreate(ctypes.byref(handle), _NON_BLOCKING):
            raise RuntimeError(f"CUDA could not create a stream (error {status})")
    return torch.cuda.ExternalStream(handle.value, index)


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """By default, a capture that is under way forbids its thread to allocate or to wait."""
    mode = ctypes.c_int(_RELAXED)
    _library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        _library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
