"""Running on a GPU: an executable is launched from Python once, and replayed from a CUDA graph after that."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from typing import Any

import torch

from ...kernels.core.launch import Target
from ..execution.device import Device
from ..execution.executables import Bucket, Coverage, Executable
from ..execution.recorder import KernelLaunch
from ..execution.table import QueuedTable
from ..gc_tuning import full_collections_postponed
from ..importing import Code
from ..lock import TRITON_LOCK
from ..requirements import require_card
from .capture import CapturedCall
from .driver import CudaGraph, relaxed_capture
from .loading import Loaded, Loader
from .machine_code import Store, StoredBucket, digest
from .sequence import sequence_of

MAX_POLLS = 1000
"""How often to poll for a call's index checks before sleeping until it ends. A poll takes about 0.1 microseconds."""


class Gpu(Device):
    table_type = QueuedTable

    def __init__(self, index: int) -> None:
        chip: Any = torch.cuda.get_device_properties(index)
        capability, shared_bytes = 10 * chip.major + chip.minor, chip.shared_memory_per_block_optin
        require_card(chip.name, capability)
        target = Target(capability, chip.multi_processor_count, shared_bytes, concurrent=True)
        super().__init__(torch.device("cuda", index), target, chip.name)
        self._index, self._loader = index, Loader(index, target)
        self._stream = torch.cuda.current_stream(index)
        self._raw_stream = self._stream.cuda_stream
        self._finished, self._previous = torch.cuda.Event(), torch.cuda.Event()
        """The end of the last segment that was submitted, and of the one before."""

    def _hold_nothing(self) -> None:
        super()._hold_nothing()
        self._unchecked: QueuedTable | None = None
        """The table of the last segment that checks indices, until it has reported."""
        self._captured: list[object] = []

    @contextmanager
    def loading_code(self, code: Code, *, jit: bool) -> Iterator[None]:
        self._loader.store, self._loader.may_compile = Store(code.folder, self.target.capability), jit
        if build := self._loader.read_build():
            self.target = replace(
                self.target,
                num_sms=build.num_sms,
                present_sms=self.target.resident,
                triton_version=build.triton_version,
            )
            # A kernel's key vouches for it. A bucket has only its place among the dims, which an edit could change.
            if build.sources.get("model.py") == digest(code.sources.get("model.py", b"")):
                self.executables.built = Coverage(_buckets(code, build.buckets), _buckets(code, build.floors))
        with ThreadPoolExecutor(1) as pool:
            loaded = pool.submit(self._loader.load_stored)
            yield
            loaded.result()

    def keep_code(self) -> None:
        self._loader.keeps_code = True

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        before, self._loader.may_compile = self._loader.may_compile, True
        try:
            yield
        finally:
            self._loader.may_compile = before

    def __del__(self) -> None:
        """Wait, as kernels that are still running need the table and the arena."""
        with suppress(Exception), relaxed_capture():
            self.wait()

    def close(self) -> None:
        super().close()
        gc.collect()  # Reference cycles, such as a traceback's frames, can hold tensors.
        with TRITON_LOCK:  # Freeing memory would spoil another model's capture.
            torch.cuda.empty_cache()

    def wait(self) -> None:
        self._finished.synchronize()

    def wait_for_checks(self) -> None:
        """Indices are mostly checked at the start, so the rest of a call can run while its caller goes on."""
        if (table := self._unchecked) is not None:
            self._previous.synchronize()
            for _ in repeat(None, MAX_POLLS):
                if table.is_checked:
                    break
            else:
                self.wait()
            self._unchecked = None

    def capturing(self) -> Device | None:
        # The default stream, which is 0, cannot capture.
        if not (torch._C._cuda_getCurrentRawStream(self._index) and torch.cuda.is_current_stream_capturing()):
            return None
        return CapturedCall(self, self._loader, self._captured)

    @full_collections_postponed()
    def compile(self, executables: Sequence[Executable]) -> None:
        sequences = [*map(self._sequence, executables)]
        loaded = iter(self._loader.load([launch for sequence in sequences for launch in sequence]))
        for executable, sequence in zip(executables, sequences, strict=True):
            executable.sequence = [*islice(loaded, len(sequence))]

    def submit(self, executable: Executable, entries: Sequence[int], tensors: Iterable[torch.Tensor]) -> None:
        if torch._C._cuda_getCurrentRawStream(self._index) != self._raw_stream:
            self._stream = torch.cuda.current_stream(self._index)
            self._stream.wait_event(self._finished)
            self._raw_stream = self._stream.cuda_stream
        if executable.sequence is None:
            self.compile([executable])
        elif executable.graph is None:
            executable.graph = self._capture(executable.sequence)
        table, sequence = executable.table, executable.sequence
        assert isinstance(table, QueuedTable) and sequence
        try:
            table.write(*entries)
            if executable.graph is None:
                self._loader.launch(sequence, self._raw_stream)
            else:
                executable.graph.replay(self._raw_stream)
            if executable.reports:
                self._unchecked = table
            self._finished, self._previous = self._previous, self._finished
            self._finished.record(self._stream)
        except BaseException:
            self._stream.synchronize()
            table.resynchronize()
            raise

    def _sequence(self, executable: Executable) -> list[KernelLaunch]:
        assert isinstance(executable.table, QueuedTable)
        return sequence_of(executable, executable.table.ring, self._faults, self.target)

    def _capture(self, sequence: Loaded) -> CudaGraph:
        with TRITON_LOCK:
            return CudaGraph(self._index, partial(self._loader.launch, sequence))


def _buckets(code: Code, stored: Iterable[StoredBucket]) -> list[Bucket]:
    functions = vars(code.model)
    return [Bucket(functions[name], is_wide, (*sizes,)) for name, is_wide, sizes in stored if name in functions]
