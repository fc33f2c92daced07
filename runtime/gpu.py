"""Running on a GPU: a plan is launched from Python once, and replayed from a CUDA graph after that."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from ..kernels.launch import Target
from .device import TRITON_LOCK, Device, Plan


class Gpu(Device):
    def __init__(self, index: int) -> None:
        chip: Any = torch.cuda.get_device_properties(index)
        target = Target(10 * chip.major + chip.minor, chip.multi_processor_count, chip.shared_memory_per_block_optin)
        super().__init__(torch.device("cuda", index), target)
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
                self._launch(plan)
            else:
                plan.graph.replay()
        finally:
            self._finished.record(torch.cuda.current_stream(self._index))
            self._is_busy = True

    def _launch(self, plan: Plan) -> None:
        with TRITON_LOCK, torch.cuda.device(self._index):
            plan.table.words.copy_(plan.table.staged, non_blocking=True)
            for number, launch in enumerate(plan.launches):
                # Kernels read the table before they wait, so the first must not start ahead of its copy.
                overlaps = number > 0 and self.target.capability >= 90
                run = launch.kernel[launch.programs,]
                run(*launch.args, **launch.options, launch_pdl=overlaps, enable_fp_fusion=True)

    def _capture(self, plan: Plan) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with TRITON_LOCK, torch.cuda.device(self._index), torch.cuda.stream(self._capture_stream):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._launch(plan)
            finally:
                graph.capture_end()
        return graph
