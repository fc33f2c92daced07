"""Following one call through a package's `model.py`, as a debugger would, so that the package needs no probes."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from ...codegen.errors import CompileError
from .folder import Folder

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Step:
    """One call of a launcher."""

    launch: int | None
    """Its place in the report, unless an edit added it."""
    kernels: int
    """How many kernels it started."""
    dims: Mapping[str, int]
    written: "Mapping[str, torch.Tensor]"
    """Its buffers by name, flat and on the host, if they were asked for."""

    def size(self, expression: str) -> int:
        """The value of a size in the report. That is no more trusted than the package, which has already run."""
        try:
            return int(eval(expression, {"__builtins__": {"min": min, "max": max}}, self.dims))
        except NameError as error:
            raise CompileError(f"model.py has lost the dim {error.name!r}, which report.json needs") from None


@dataclass
class _Recorded:
    """What a `forward` did as its plan was recorded."""

    lines: list[int] = field(default_factory=list)
    """The line that started each kernel."""
    line: int = 0
    variables: dict[str, Any] = field(default_factory=dict)


class Trace:
    """The steps of a call on a `device` that has not run yet.

    To `keep` what they write, no buffer is reused. In a `dry` call they are recorded and not run.
    """

    def __init__(self, folder: Folder, device: Any, *, keep: bool = False, dry: bool = False) -> None:
        self.steps: list[Step] = []
        self.arena_bytes = 0
        self._folder, self._device, self._keep, self._dry = folder, device, keep, dry
        self._module, self._place = folder.module("model"), folder.module("runtime.execution.arena").place
        self._launch_at = {line: place for place, site in enumerate(folder.sites) if site for line in site.lines}
        self._dims: dict[str, int] = {}
        self._run: FrameType | None = None
        self._forward: CodeType | None = None
        self._latest = _Recorded()
        self._plans: dict[int, tuple[object, _Recorded]] = {}

    def call(self, model: Any, feed: Mapping[str, Any]) -> None:
        """If it raises, `steps` has those that ran."""
        previous = sys.gettrace()
        self._device.play = self._play
        sys.settrace(self._on_call)
        try:
            model.run(None, feed)
        finally:
            sys.settrace(previous)
            del self._device.play

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if frame.f_globals is not vars(self._module):
            return None
        if frame.f_code is self._forward:
            self._latest = _Recorded()
            return self._in_forward
        if frame.f_code.co_name == "run":
            self._run = frame
            for entry in self._folder.report["inputs"]:
                shape = getattr(frame.f_locals.get(entry["variable"]), "shape", ())
                self._dims |= {dim: size for dim, size in zip(entry["dims"], shape, strict=False) if dim}
            return None
        return self._in_sizes

    def _in_sizes(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "return":
            self._note_dims(frame)
        return self._in_sizes

    def _note_dims(self, frame: FrameType) -> None:
        self._dims |= {name: value for name, value in frame.f_locals.items() if isinstance(value, int)}

    def _in_forward(self, frame: FrameType, event: str, _: object) -> Any:
        recorder, recorded = frame.f_locals["recorder"], self._latest
        recorded.lines += [recorded.line] * (len(recorder.launches) - len(recorded.lines))
        recorded.line = frame.f_lineno
        if event == "return":
            recorded.variables = dict(frame.f_locals)
            self.arena_bytes = max(self.arena_bytes, self._place(recorder.buffers))
            for buffer in recorder.buffers if self._keep else ():
                buffer.last = len(recorder.launches)
        return self._in_forward

    def _play(self, forward: Any, dims: Sequence[int], tensors: Sequence[Any], *stacks: Any) -> None:
        assert self._run
        self._note_dims(self._run)
        self._forward = code = forward.__code__
        with self._device.watched(dry=self._dry) as played:
            type(self._device).play(self._device, forward, dims, tensors, *stacks)
        (plan,) = played
        _, recorded = self._plans.setdefault(id(plan), (plan, self._latest))
        memory = {name: getattr(value, "memory", None) for name, value in recorded.variables.items()}
        memory |= zip(code.co_varnames[2 + len(dims) :], chain(tensors, *stacks), strict=False)
        known = dict(self._dims)
        for launch, kernels in groupby(map(self._launch_at.get, recorded.lines)):
            writes = self._folder.report["launches"][launch]["writes"] if self._keep and launch is not None else []
            found = {each["name"]: tensor for each in writes if (tensor := memory.get(each["name"])) is not None}
            written = {name: tensor.reshape(-1).to("cpu", copy=True) for name, tensor in found.items()}
            self.steps.append(Step(launch, len(list(kernels)), known, written))
