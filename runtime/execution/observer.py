"""Following what a device records and plays."""

from collections.abc import Callable, Sequence

import torch

from ..dims import Dims
from .executables import Executable
from .recorder import KernelLaunch, Recording


class Observer:
    """This one only collects the executables as they are played. If it is `dry`, they are recorded and not run."""

    def __init__(self, *, dry: bool = False) -> None:
        self.played: list[Executable] = []
        self._is_dry = dry

    def on_launch(self, launch: KernelLaunch) -> None:
        """A launcher has just recorded this kernel."""

    def on_recording(self, recording: Recording) -> None:
        """`forward` has returned, and its buffers are about to be placed in the arena."""

    def on_play(
        self, executable: Executable, dims: Dims, tensors: Sequence[torch.Tensor], submit: Callable[[], None]
    ) -> None:
        """`tensors` are those of the caller's, in the order of their addresses in the table."""
        self.played.append(executable)
        if not self._is_dry:
            submit()
