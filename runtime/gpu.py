"""Running on a GPU: a plan is launched from Python once, and replayed from a CUDA graph after that."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from triton.runtime.errors import OutOfResources

from ..kernels.launch import Target, blocks
from ..kernels.table import upload_kernel
from .compiling import compile_all
from .device import TRITON_LOCK, Device, Plan
from .ptx import mended_ptx
from .stage import Launch

UPLOAD_BLOCK = 256


class Gpu(Device):
    def __init__(self, index: int) -> None:
        chip: Any = torch.cuda.get_device_properties(index)
        capability, shared_bytes = 10 * chip.major + chip.minor, chip.shared_memory_per_block_optin
        target = Target(capability, chip.multi_processor_count, shared_bytes, concurrent=True)
        super().__init__(torch.device("cuda", index), target, chip.name)
        self._index = index
        self._capture_stream = torch.cuda.Stream(index)
        self._finished, self._is_busy = torch.cuda.Event(), False

    def __del__(self) -> None:
        """Kernels that are still running need the table and the arena."""
        with suppress(Exception):
            self.wait()

    def wait(self) -> None:
        if self._is_busy:
            self._finished.synchronize()
            self._is_busy = False

    def execute(self, plan: Plan, tensors: Sequence[torch.Tensor]) -> None:
        try:
            if plan.graph is None and plan.uses > 1:
                plan.graph = self._capture(plan)
            if plan.graph is None:
                with TRITON_LOCK, mended_ptx():
                    compile_all(plan.launches, self._index)
                self._launch(plan)
            else:
                plan.graph.replay()
        finally:
            self._finished.record(torch.cuda.current_stream(self._index))
            self._is_busy = True

    def _launch(self, plan: Plan) -> None:
        with TRITON_LOCK, mended_ptx(), torch.cuda.device(self._index):
            count = plan.table.words.numel()
            upload_kernel[blocks(count, UPLOAD_BLOCK),](plan.table.staged, plan.table.words, count, UPLOAD_BLOCK)
            for launch in plan.launches:
                _run(launch)

    def _capture(self, plan: Plan) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with TRITON_LOCK, torch.cuda.device(self._index), torch.cuda.stream(self._capture_stream):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._launch(plan)
            finally:
                graph.capture_end()
        return graph


def _run(launch: Launch) -> None:
    """Tile rules only estimate shared memory, as the hooks use some too. A shallower pipeline gives the same result."""
    while True:
        try:
            launch.kernel[launch.programs,](*launch.args, **launch.options)
            return
        except OutOfResources:
            if launch.options.get("num_stages", 1) == 1:
                raise
            launch.options["num_stages"] -= 1
