"""What we take from CUDA's driver, because torch does not offer it or does more than we want."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_void_p

import torch

_NON_BLOCKING, _RELAXED = 1, 2
"""`CU_STREAM_NON_BLOCKING` and `CU_STREAM_CAPTURE_MODE_RELAXED`."""


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _check(status: int, purpose: str) -> None:
    if status:
        cause = ctypes.c_char_p()
        _library().cuGetErrorString(status, byref(cause))
        raise RuntimeError(f"CUDA could not {purpose}: {(cause.value or b'').decode()} (error {status})")


@functools.cache
def _primary_context(index: int) -> c_void_p:
    """The context that torch and Triton use on this device."""
    device, context = ctypes.c_int(), c_void_p()
    _check(_library().cuDeviceGet(byref(device), index), "find the device")
    _check(_library().cuDevicePrimaryCtxRetain(byref(context), device), "open the device")
    return context


@contextmanager
def _in_context(index: int) -> Iterator[None]:
    """The thread's current context may be another device's, or none."""
    _library().cuCtxPushCurrent_v2(_primary_context(index))
    try:
        yield
    finally:
        _library().cuCtxPopCurrent_v2(None)


@functools.cache
def private_stream(index: int) -> torch.cuda.Stream:
    """A stream of our own. Torch's come from a small shared pool, so a capture on one could take in unrelated work."""
    handle = c_void_p()
    with _in_context(index):
        _check(_library().cuStreamCreate(byref(handle), _NON_BLOCKING), "create a stream")
    return torch.cuda.ExternalStream(handle.value, index)


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """Let this thread allocate and synchronize, which CUDA forbids by default while a capture is under way."""
    mode = ctypes.c_int(_RELAXED)
    _library().cuThreadExchangeStreamCaptureMode(byref(mode))
    try:
        yield
    finally:
        _library().cuThreadExchangeStreamCaptureMode(byref(mode))


class CudaGraph:
    """A CUDA graph of kernels that allocate nothing.

    Torch's own graph takes over its random generator during a capture, which breaks `torch.randn` in other threads.
    """

    def __init__(self, index: int, launch: Callable[[], None]) -> None:
        """`launch` starts the kernels on the current stream."""
        self._cuda, self._context, self._executable = _library(), _primary_context(index), c_void_p()
        stream, graph = private_stream(index), c_void_p()
        handle = c_void_p(stream.cuda_stream)
        with _in_context(index), ExitStack() as cleanup:
            cleanup.callback(self._cuda.cuGraphDestroy, graph)
            # The garbage collector may free another model meanwhile, which a stricter mode would forbid.
            _check(self._cuda.cuStreamBeginCapture_v2(handle, _RELAXED), "begin a capture")
            try:
                with torch.cuda.stream(stream):
                    launch()
            finally:
                status = self._cuda.cuStreamEndCapture(handle, byref(graph))
            _check(status, "capture a graph")
            flags = ctypes.c_ulonglong(0)
            _check(self._cuda.cuGraphInstantiateWithFlags(byref(self._executable), graph, flags), "build a graph")
        weakref.finalize(self, _destroy, self._executable).atexit = False

    def replay(self, stream: int) -> None:
        # As `_in_context`, whose generator would add a microsecond to each call.
        self._cuda.cuCtxPushCurrent_v2(self._context)
        try:
            _check(self._cuda.cuGraphLaunch(self._executable, c_void_p(stream)), "launch a graph")
        finally:
            self._cuda.cuCtxPopCurrent_v2(None)


def _destroy(executable: c_void_p) -> None:
    """CUDA lets any replay that is under way finish."""
    with relaxed_capture():
        _library().cuGraphExecDestroy(executable)
