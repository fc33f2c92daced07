"""A call into the caller's own CUDA graph, which may be replayed at any time, and so shares nothing that changes."""

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch

from .compiling import Compiler
from .device import Device
from .plans import Bucket, Plan

_RELAXED = 2
"""CUDA's `CU_STREAM_CAPTURE_MODE_RELAXED`."""


@contextmanager
def _beside_capture(stream: torch.cuda.Stream) -> Iterator[None]:
    """Work that happens now, on another stream. By default a capture forbids its thread to allocate or to wait."""
    exchange, mode = ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode, ctypes.c_int(_RELAXED)
    exchange(ctypes.byref(mode))
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        exchange(ctypes.byref(mode))


class CapturedCall(Device):
    """Each stage gets a table that is filled once, and an arena from the memory of the caller's graph."""

    def __init__(self, gpu: Device, compiler: Compiler, side_stream: torch.cuda.Stream, kept: list[object]) -> None:
        """What the graph will read is added to `kept`."""
        super().__init__(gpu.location, gpu.target, gpu.name)
        self.weights, self._tuned, self._faults = gpu.weights, gpu._tuned, gpu._faults
        self._serving, self._compiler, self._side_stream, self._kept = gpu.plans.serving, compiler, side_stream, kept

    @torch.inference_mode(False)
    def _new_plan(self, bucket: Bucket, tensors: Iterable[torch.Tensor]) -> Plan:
        dtypes, bucket = [tensor.dtype for tensor in tensors], self._serving(bucket)
        with _beside_capture(self._side_stream):
            table = self.table_type(len(bucket.capacities) + len(dtypes), self.location)
            self._stages[bucket.forward] = table, dtypes
            stage, needed = self._recording(bucket)
        self._kept.append((table, self._counters))
        return self._bound(bucket, stage, self.empty((needed,), torch.uint8))

    def submit(self, plan: Plan, entries: Sequence[int], tensors: Iterable[torch.Tensor]) -> None:
        with _beside_capture(self._side_stream):
            plan.table.write(*entries)
            self._compiler.build(plan.launches)
        self._compiler.launch(plan.launches)
