"""What `verify`, `bench`, `inspect`, `tune` and `build` ask of a package.

They run a package with its own runtime, and import no other module of it. So a later release may rearrange the rest,
but its commands must still find these names here.
"""

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from ..kernels.core.launch import Target
from ..kernels.core.table import SLOT_WORDS
from ..kernels.costs import Grid
from .cpu.interpreter import Interpreter
from .cuda.building import build
from .cuda.profiling import launch_times, sweep
from .dims import Dims
from .execution.arena import place
from .execution.device import Device
from .execution.executables import Executable
from .execution.observer import Observer
from .execution.recorder import Address, Buffer, KernelLaunch, Recording, leaves
from .execution.tuning import store as store_tiles
from .io.signature import Input
from .opening import open_device

__all__ = [
    "Input",
    "Launch",
    "Segment",
    "build",
    "launch_times",
    "observing",
    "open_device",
    "simulated",
    "store_tiles",
    "sweep",
]


@dataclass(eq=False)
class Launch:
    """One call of a launcher."""

    launcher: str
    line: int | None
    """Where `model.py` makes it."""
    grids: list[Grid] = field(default_factory=list)
    """That of each kernel that it starts."""
    touches: set[str] = field(default_factory=set)
    """The names of the tensors that those are handed, less the weights."""
    creates: list[str] = field(default_factory=list)
    """The names of the arena's buffers that no earlier launch touches."""


@dataclass(frozen=True)
class Segment:
    """One play of a `forward` function."""

    name: str
    launches: Sequence[Launch]
    arena_bytes: int
    dims: Mapping[str, int]
    """Those that the call has worked out so far."""
    tensors: Mapping[str, torch.Tensor]
    """By name, and valid only until the next segment."""


def simulated(capability: int, num_sms: int, shared_bytes: int) -> Device:
    """The interpreter, with the tiles of such a GPU. It is for dry calls, as some kernels would wait for ever in it."""
    return Interpreter(Target(capability, num_sms, shared_bytes, concurrent=True))


@contextmanager
def observing(
    device: Device, on_segment: Callable[[Segment], None], *, keep: bool = False, dry: bool = False
) -> Iterator[None]:
    """Report each segment once it is played. To `keep` its tensors, no buffer is reused. If `dry`, nothing runs."""
    device.forget_executables()
    with device.observed(_Segments(on_segment, keep=keep, dry=dry)):
        yield


class LaunchLog:
    """Sorts the kernels of one recording by the call of a launcher that started them, which the call stack tells."""

    def __init__(self, package: str) -> None:
        self._model, self._kernels = f"{package}.model", f"{package}.kernels."
        self._launcher: FrameType | None = None
        self._by_kernel: list[Launch] = []

    def add(self, kernel: Any, grid: Grid, touches: Sequence[str]) -> None:
        """It must be called while the launcher is still running."""
        stack = [(frame.f_globals.get("__name__", ""), frame) for frame, _ in traceback.walk_stack(sys._getframe())]
        launcher = next((frame for module, frame in reversed(stack) if module.startswith(self._kernels)), None)
        if launcher and launcher is self._launcher:
            launch = self._by_kernel[-1]
        else:
            line = next((frame.f_lineno for module, frame in stack if module == self._model), None)
            launch = Launch(launcher.f_code.co_name if launcher else kernel.__name__, line)
        launch.grids.append(grid)
        launch.touches.update(touches)
        self._launcher = launcher
        self._by_kernel.append(launch)

    def finish(self, first_kernels: Mapping[str, int]) -> list[Launch]:
        """`first_kernels` has, for each buffer, the number of the first kernel to touch it."""
        for name, first in first_kernels.items():
            self._by_kernel[first].creates.append(name)
        return [*dict.fromkeys(self._by_kernel)]


@dataclass
class _Recorded:
    log: LaunchLog = field(default_factory=lambda: LaunchLog(__name__.removesuffix(".runtime.introspect")))
    named: dict[str, Buffer | Address] = field(default_factory=dict)
    launches: Sequence[Launch] = ()
    arena_bytes: int = 0


class _Segments(Observer):
    def __init__(self, on_segment: Callable[[Segment], None], *, keep: bool, dry: bool) -> None:
        super().__init__(dry=dry)
        self._on_segment, self._keep = on_segment, keep
        self._current = _Recorded()
        self._recorded: dict[Executable, _Recorded] = {}

    def on_launch(self, launch: KernelLaunch) -> None:
        named = {each.name: each for each in leaves(launch.args) if isinstance(each, Buffer | Address) and each.name}
        self._current.named |= named
        self._current.log.add(launch.kernel, launch.grid, [*named])

    def on_recording(self, recording: Recording) -> None:
        buffers = {each.name: each for each in recording.buffers if each.name and each.first >= 0}
        self._current.launches = self._current.log.finish({name: each.first for name, each in buffers.items()})
        self._current.arena_bytes = place(recording.buffers)
        for buffer in buffers.values() if self._keep else ():
            buffer.last = len(recording.launches)

    def on_play(
        self, executable: Executable, dims: Dims, tensors: Sequence[torch.Tensor], submit: Callable[[], None]
    ) -> None:
        # An executable is played straight after it is recorded.
        recorded, self._current = self._recorded.setdefault(executable, self._current), _Recorded()
        super().on_play(executable, dims, tensors, submit)
        addressed = dict(enumerate(tensors, len(executable.bucket.capacities)))
        memory = {
            name: each.memory if isinstance(each, Buffer) else addressed[each.slot // SLOT_WORDS]
            for name, each in recorded.named.items()
        }
        bound = {name: tensor for name, tensor in memory.items() if tensor is not None}
        name = executable.bucket.forward.__name__
        self._on_segment(Segment(name, recorded.launches, recorded.arena_bytes, dict(vars(dims)), bound))
