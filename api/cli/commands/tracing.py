"""The launches of one call, as the package's runtime tells of them, each with its place in the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...codegen.errors import CompileError
from ...kernels.costs import Grid
from .folder import Folder
from .matching import Matcher

if TYPE_CHECKING:
    import torch

    from ...runtime.introspect import Segment


@dataclass(frozen=True)
class Step:
    """One call of a launcher."""

    launch: int | None
    """Its place in the report, unless an edit added it."""
    line: int | None
    """In `model.py`."""
    grids: Sequence[Grid]
    """That of each kernel that it started."""
    dims: Mapping[str, int]
    written: "Mapping[str, torch.Tensor]"
    """Its buffers by the report's names, flat and on the host, if they were asked for."""

    def size(self, expression: str) -> int:
        """The value of a size in the report. That is no more trusted than the package, which has already run."""
        try:
            return int(eval(expression, {"__builtins__": {"min": min, "max": max}}, self.dims))
        except NameError as error:
            raise CompileError(
                f"an edit has renamed or removed the dim {error.name!r} in model.py, and report.json needs it;"
                " restore it, or compile the model again, with --force"
            ) from None


class Trace:
    """The steps of one call. It can `keep` what they write. In a `dry` call they are recorded and not run."""

    def __init__(self, folder: Folder, device: Any, *, keep: bool = False, dry: bool = False) -> None:
        self.steps: list[Step] = []
        self.arena_bytes = 0
        self._folder, self._device, self._keep, self._dry = folder, device, keep, dry
        self._matcher = Matcher(folder.report["launches"])
        self._input_dims: dict[str, int] = {}

    def call(self, model: Any, feed: Mapping[str, Any]) -> None:
        """If it raises, `steps` has those that ran."""
        for entry in self._folder.report["inputs"]:
            shape = getattr(feed.get(entry["name"]), "shape", ())
            self._input_dims |= {dim: size for dim, size in zip(entry["dims"], shape, strict=False) if dim}
        with self._folder.runtime.observing(self._device, self._add, keep=self._keep, dry=self._dry):
            model.run(None, feed)

    def _add(self, segment: "Segment") -> None:
        self.arena_bytes = max(self.arena_bytes, segment.arena_bytes)
        dims = {**self._input_dims, **segment.dims}
        for launch, place in zip(segment.launches, self._matcher.places(segment), strict=True):
            names = self._matcher.written(launch, place) if self._keep and place is not None else {}
            written = {name: segment.tensors[own].reshape(-1).to("cpu", copy=True) for name, own in names.items()}
            self.steps.append(Step(place, launch.line, launch.grids, dims, written))
