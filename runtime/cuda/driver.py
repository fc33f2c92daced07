"""Contexts, streams and graphs from CUDA's driver, because torch does not offer them or does more than we want."""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@functools.cache
def bindings() -> Any:
    """NVIDIA's, which come with every CUDA build of torch. The interpreter does without them."""
    from cuda.bindings import driver

    return driver


def checked(returned: tuple[Any, ...], purpose: str) -> Any:
    """A function of the driver's returns its status, and then any result."""
    if status := returned[0]:
        cause = bindings().cuGetErrorString(status)[1] or b""
        raise RuntimeError(f"CUDA could not {purpose}: {cause.decode()} (error {int(status)})")
    return returned[-1]


@functools.cache
def _primary_context(index: int) -> Any:
    """The context that torch uses on this device."""
    device = checked(bindings().cuDeviceGet(index), "find the device")
    return checked(bindings().cuDevicePrimaryCtxRetain(device), "open the device")


@contextmanager
def in_context(index: int) -> Iterator[None]:
    """The thread's current context may be another device's, or none."""
    bindings().cuCtxPushCurrent(_primary_context(index))
    try:
        yield
    finally:
        bindings().cuCtxPopCurrent()


@functools.cache
def private_stream(index: int) -> torch.cuda.Stream:
    """A stream of our own. Torch's come from a small shared pool, so a capture on one could take in unrelated work."""
    cuda = bindings()
    with in_context(index):
        handle = checked(cuda.cuStreamCreate(int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)), "create a stream")
    return torch.cuda.ExternalStream(int(handle), index)


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """Let this thread allocate and synchronize, which CUDA forbids by default while a capture is under way."""
    cuda = bindings()
    _, before = cuda.cuThreadExchangeStreamCaptureMode(cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        cuda.cuThreadExchangeStreamCaptureMode(before)


class CudaGraph:
    """A CUDA graph of kernels that allocate nothing.

    Torch's own graph takes over its random generator during a capture, which breaks `torch.randn` in other threads.
    """

    def __init__(self, index: int, launch: Callable[[int], None]) -> None:
        """`launch` starts the kernels on the stream that it is given."""
        cuda = self._cuda = bindings()
        self._context, stream = _primary_context(index), private_stream(index).cuda_stream
        with in_context(index):
            # The garbage collector may free another model meanwhile, which a stricter mode would forbid.
            relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            checked(cuda.cuStreamBeginCapture(stream, relaxed), "begin a capture")
            try:
                launch(stream)
            finally:
                ended = cuda.cuStreamEndCapture(stream)
            graph = checked(ended, "capture a graph")
            try:
                self._executable = checked(cuda.cuGraphInstantiate(graph, 0), "build a graph")
            finally:
                cuda.cuGraphDestroy(graph)
        weakref.finalize(self, _destroy, self._executable).atexit = False

    def replay(self, stream: int) -> None:
        # As `in_context`, whose generator would add a microsecond to each call.
        self._cuda.cuCtxPushCurrent(self._context)
        try:
            checked(self._cuda.cuGraphLaunch(self._executable, stream), "launch a graph")
        finally:
            self._cuda.cuCtxPopCurrent()


def _destroy(executable: Any) -> None:
    """CUDA lets any replay that is under way finish."""
    with relaxed_capture():
        bindings().cuGraphExecDestroy(executable)
