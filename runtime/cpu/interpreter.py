"""Running the same kernels with no GPU, in Triton's interpreter, with every access checked."""

from collections.abc import Iterable, Sequence

import torch

from ...kernels.core.launch import Target
from ..execution.device import Device
from ..execution.executables import Executable
from ..execution.recorder import leaves
from ..forking import after_fork
from ..io.destinations import span_of
from ..lock import TRITON_LOCK
from .emulation import emulating, interpret

HUGE_TILES = Target(capability=0, num_sms=1, shared_bytes=2**40)


class Interpreter(Device):
    def __init__(self, target: Target = HUGE_TILES) -> None:
        super().__init__(torch.device("cpu"), target, "interpreter")
        # Work on the CPU starts torch's OpenMP threads, for which a forked child would wait for ever.
        after_fork(torch, lambda torch: torch.set_num_threads(1))

    def restarted(self) -> "Interpreter":
        fresh = Interpreter(self.target)
        fresh.hold(self.weights.items())
        fresh.use_tiles(self._tuned)
        return fresh

    def submit(self, executable: Executable, entries: Sequence[int], tensors: Iterable[torch.Tensor]) -> None:
        executable.table.write(*entries)
        self.execute(executable, [*tensors])

    def execute(self, executable: Executable, tensors: Sequence[torch.Tensor]) -> None:
        # Poison the arena with NaNs, so that a read of uninitialized memory shows in the result.
        self._arena.fill_(0xFF)
        spans = [*map(span_of, tensors)]
        with TRITON_LOCK, emulating() as allowed:
            for launch in executable.launches:
                given = [value for value in leaves(launch.args) if isinstance(value, torch.Tensor)]
                allowed[:] = [*map(span_of, given), *spans]
                try:
                    interpret(launch.kernel, launch.programs, launch.args, launch.options)
                except Exception as error:
                    error.add_note(f"in the kernel {launch.kernel.__name__}")
                    raise
