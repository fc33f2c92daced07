"""A call into the caller's own CUDA graph, which may be replayed at any time, and so shares nothing that changes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch

from .compiling import Compiler
from .device import Device
from .driver import private_stream, relaxed_capture
from .lock import TRITON_LOCK
from .plans import Bucket, Plan


class CapturedCall(Device):
    """Each stage gets a table that is filled once, and an arena from the memory of the caller's graph."""

    def __init__(self, gpu: Device, compiler: Compiler, kept: list[object]) -> None:
        """What the graph will read is added to `kept`."""
        super().__init__(gpu.location, gpu.target, gpu.name)
        self.weights, self._tuned, self._faults = gpu.weights, gpu._tuned, gpu._faults
        self._serving, self._compiler, self._kept = gpu.plans.serving, compiler, kept

    @contextmanager
    def _beside_capture(self) -> Iterator[None]:
        """For work that happens now, and is no part of the graph."""
        with TRITON_LOCK, relaxed_capture(), torch.cuda.stream(private_stream(self.location.index)):
            yield

    @torch.inference_mode(False)
    def _new_plan(self, bucket: Bucket, tensors: Iterable[torch.Tensor]) -> Plan:
        bucket = self._serving(bucket)
        with self._beside_capture():
            self._give_table(bucket, tensors)
            stage, needed = self._recording(bucket)
        self._kept.append((self._stages[bucket.forward], self._counters))
        return self._bound(bucket, stage, self.empty((needed,), torch.uint8))

    def submit(self, plan: Plan, entries: Sequence[int], tensors: Iterable[torch.Tensor]) -> None:
        with self._beside_capture():
            plan.table.write(*entries)
            self._compiler.build(plan.launches)
        self._compiler.launch(plan.launches)
