"""A call during the caller's own CUDA graph capture. It shares no mutable state, as it may be replayed at any time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch

from ..execution.device import Device
from ..execution.executables import Bucket, Executable
from ..lock import TRITON_LOCK
from .driver import private_stream, relaxed_capture
from .loading import Loader


class CapturedCall(Device):
    """Each segment gets a table that is filled once, and an arena from the memory of the caller's graph."""

    def __init__(self, gpu: Device, loader: Loader, kept: list[object]) -> None:
        """What the graph will read is added to `kept`."""
        super().__init__(gpu.location, gpu.target, gpu.name)
        self.weights, self._tuned, self._faults = gpu.weights, gpu._tuned, gpu._faults
        self.parameters = gpu.parameters
        self._serving, self._loader, self._kept = gpu.executables.serving, loader, kept

    @contextmanager
    def _beside_capture(self) -> Iterator[None]:
        """Run work now, on a stream that is not being captured."""
        with TRITON_LOCK, relaxed_capture(), torch.cuda.stream(private_stream(self.location.index)):
            yield

    @torch.inference_mode(False)
    def _new_executable(self, bucket: Bucket) -> Executable:
        bucket = self._serving(bucket)
        with self._beside_capture():
            self._give_table(bucket.forward)
            recording, needed = self._recording(bucket)
        self._kept.append((self._tables[bucket.forward], self._counters))
        return self._bound(bucket, recording, self.empty((needed,), torch.uint8))

    def submit(self, executable: Executable, entries: Sequence[int], tensors: Iterable[torch.Tensor]) -> None:
        with self._beside_capture():
            executable.table.write(*entries)
            loaded = self._loader.load(executable.launches)
        self._loader.launch(loaded, torch.cuda.current_stream(self.location).cuda_stream)
