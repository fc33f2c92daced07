"""Packages of the first release, whose runtime has other module names, no observer and no names for its buffers.

This gives the commands what `runtime/introspect.py` does in a later package. The names come from the variables of
`model.py`, and so do the dims, for which it is traced.
"""

import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from itertools import chain
from types import FrameType
from typing import Any

from ...kernels.costs import Grid
from ...runtime.introspect import Launch, LaunchLog, Segment

OnSegment = Callable[[Segment], None]


class ReleaseRuntime:
    def __init__(self, module: Callable[[str], Any]) -> None:
        """`module` imports one of the package's by its name."""
        self._module = module
        self.Input, self.store_tiles = module("runtime.signature").Input, module("runtime.tuning").store
        self.open_device, profiling = module("runtime.opening").open_device, module("runtime.profiling")
        self.launch_times, self.sweep = profiling.launch_times, profiling.sweep

    def simulated(self, capability: int, num_sms: int, shared_bytes: int) -> Any:
        target = self._module("kernels.launch").Target(capability, num_sms, shared_bytes, concurrent=True)
        return self._module("runtime.interpreter").Interpreter(target)

    @contextmanager
    def observing(self, device: Any, on_segment: OnSegment, *, keep: bool = False, dry: bool = False) -> Iterator[None]:
        tracer, previous = _Tracer(self._module, device, on_segment, keep=keep, dry=dry), sys.gettrace()
        device.play = tracer.play
        sys.settrace(tracer.on_call)
        try:
            yield
        finally:
            sys.settrace(previous)
            del device.play


class _Recorded:
    """What a `forward` did as it was recorded."""

    def __init__(self, module: Callable[[str], Any], forward: Any, stage: Any, weights: Any, *arguments: Any) -> None:
        self._model, self._stage = module("model"), module("runtime.stage")
        self._log, self._repeats = LaunchLog(self._model.__package__), Counter[str]()
        self.parameters: Sequence[str] = forward.__code__.co_varnames[2 : 2 + len(arguments)]
        pairs = zip(arguments, self.parameters, strict=True)
        self._names = {each: name for each, name in pairs if isinstance(each, self._stage.Address)}

        def launch(kernel: Any, programs: int, *args: Any, **options: Any) -> None:
            type(stage).launch(stage, kernel, programs, *args, **options)
            if programs:
                self._log.add(kernel, Grid(programs), [*filter(None, map(self._name, self._stage.leaves(args)))])

        stage.launch = launch
        forward(stage, weights, *arguments)
        self.buffers = {self._names[each]: each for each in stage.buffers if each in self._names}
        self.launches: Sequence[Launch] = self._log.finish({name: each.first for name, each in self.buffers.items()})
        self.arena_bytes: int = module("runtime.arena").place(stage.buffers)

    def _name(self, value: Any) -> str | None:
        """A buffer goes by the outermost variable that holds it when it is first touched."""
        if isinstance(value, self._stage.Buffer) and value not in self._names:
            frames = [each for each, _ in traceback.walk_stack(sys._getframe()) if each.f_globals is vars(self._model)]
            holders = (name for frame in reversed(frames) for name, held in frame.f_locals.items() if held is value)
            if name := next(holders, None):
                self._names[value] = f"{name}[{self._repeats[name]}]" if self._repeats[name] else name
                self._repeats[name] += 1
        return self._names.get(value) if isinstance(value, self._stage.Buffer | self._stage.Address) else None


class _Tracer:
    def __init__(
        self, module: Callable[[str], Any], device: Any, on_segment: OnSegment, *, keep: bool, dry: bool
    ) -> None:
        self._module, self._device, self._on_segment, self._keep, self._dry = module, device, on_segment, keep, dry
        self._globals, self._stand_in = vars(module("model")), cache(self._observed)
        self._dims: dict[str, int] = {}
        self._latest: _Recorded | None = None
        self._recorded: dict[object, _Recorded | None] = {}

    def on_call(self, frame: FrameType, event: str, _: object) -> Any:
        return self._in_sizes if frame.f_globals is self._globals and frame.f_code.co_name.startswith("sizes") else None

    def _in_sizes(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "return":
            self._note_dims(frame)
        return self._in_sizes

    def _note_dims(self, frame: FrameType) -> None:
        self._dims |= {name: value for name, value in frame.f_locals.items() if isinstance(value, int)}

    def _observed(self, forward: Any) -> Callable[..., None]:
        """To the device this is a new segment, which it records anew."""

        @wraps(forward)
        def observed(stage: Any, *arguments: Any) -> None:
            self._latest = _Recorded(self._module, forward, stage, *arguments)
            for buffer in self._latest.buffers.values() if self._keep else ():
                buffer.last = len(stage.launches)

        return observed

    def play(self, forward: Any, dims: Sequence[int], tensors: Sequence[Any], *stacks: Any) -> None:
        self._note_dims(sys._getframe(1))
        with self._device.watched(dry=self._dry) as played:
            type(self._device).play(self._device, self._stand_in(forward), dims, tensors, *stacks)
        recorded = self._recorded.setdefault(played[0], self._latest)
        assert recorded
        memory = dict(zip(recorded.parameters[len(dims) :], chain(tensors, *stacks), strict=True))
        memory |= {name: buffer.memory for name, buffer in recorded.buffers.items()}
        self._on_segment(Segment(forward.__name__, recorded.launches, recorded.arena_bytes, dict(self._dims), memory))
