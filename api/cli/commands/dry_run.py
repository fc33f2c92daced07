"""A call with an H100's tiles that is recorded and not run, which tells the arena's size and each launch's cost."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...building import ARCHITECTURES
from ...codegen.errors import CompileError
from .estimates import Estimate, estimates
from .folder import Feed, Folder
from .samples import Given, Guess, Shapes, advising, guessed_feeds, shapes_of
from .tracing import Trace

GUESSES = [Guess(1, length) for length in (128, 256, 512, 32, 8, 1, 2**14)]


@dataclass(frozen=True)
class Arena:
    shapes: Shapes
    bytes: int
    whole_call: bool
    """False if the count stops at a size that is read back."""


@dataclass(frozen=True)
class DryRun:
    arena: Arena
    lines: dict[int, int | None]
    """Where `model.py` makes each launch that the call reached, by its place in the report."""
    estimates: dict[int, Estimate]


class _NeedsValuesError(Exception):
    pass


def dry_run(folder: Folder, given: Given) -> DryRun | None:
    """At the user's shapes, or else at the first guess that the model takes."""
    device = folder.runtime.simulated(*ARCHITECTURES["sm_90"])
    model = folder.load(device)  # A package that does not load is no fault of the shapes.
    feeds = guessed_feeds(folder, given, GUESSES)
    refusals = []
    try:
        for feed in feeds:
            try:
                return _recorded(folder, device, model, feed)
            except CompileError as refusal:
                refusals.append(refusal)
        raise refusals[0]
    except CompileError:
        if given != Given():
            raise
    return None


def _recorded(folder: Folder, device: Any, model: Any, feed: Feed) -> DryRun:
    trace, is_whole = Trace(folder, device, dry=True), False

    def read_an_input(tensor: Any) -> Any:
        if trace.steps:
            raise _NeedsValuesError
        return type(device).read(device, tensor)

    device.read = read_an_input
    with advising(feed), suppress(_NeedsValuesError):
        trace.call(model, feed)
        is_whole = True
    lines = {step.launch: step.line for step in trace.steps if step.launch is not None}
    return DryRun(
        Arena(shapes_of(feed), trace.arena_bytes, is_whole), lines, estimates(folder.report["launches"], trace.steps)
    )
