"""How large a package's arena would be, from a call that is recorded and not run."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...codegen.errors import CompileError
from .folder import Feed, Folder
from .samples import Given, Guess, Shapes, advising, guessed_feeds, shapes_of
from .tracing import Trace

H100 = {"capability": 90, "num_sms": 132, "shared_bytes": 227 * 1024, "concurrent": True}
GUESSES = [Guess(1, length) for length in (128, 256, 512, 32, 8, 1, 2**14)]


@dataclass(frozen=True)
class Arena:
    shapes: Shapes
    bytes: int
    whole_call: bool
    """False if the count stops at a size that is read back."""


class _NeedsValuesError(Exception):
    pass


def measure_arena(folder: Folder, given: Given) -> Arena | None:
    """At the user's shapes, or else at the first guess that the model takes."""
    device = folder.module("runtime.cpu.interpreter").Interpreter(folder.module("kernels.core.launch").Target(**H100))
    model = folder.load(device)  # A package that does not load is no fault of the shapes.
    feeds = guessed_feeds(folder, given, GUESSES)
    refusals = []
    try:
        for feed in feeds:
            try:
                return _rehearsed(folder, device, model, feed)
            except CompileError as refusal:
                refusals.append(refusal)
        raise refusals[0]
    except CompileError:
        if given != Given():
            raise
    return None


def _rehearsed(folder: Folder, device: Any, model: Any, feed: Feed) -> Arena:
    """The call with an H100's tiles, whose launches are recorded and not run."""
    device.use_tiles({})  # This drops the plans of an earlier guess, so that the trace sees each being recorded.
    trace = Trace(folder, device, dry=True)

    def read_an_input(tensor: Any) -> Any:
        if trace.steps:
            raise _NeedsValuesError
        return type(device).read(device, tensor)

    device.read = read_an_input
    with advising(feed), suppress(_NeedsValuesError):
        trace.call(model, feed)
        return Arena(shapes_of(feed), trace.arena_bytes, whole_call=True)
    return Arena(shapes_of(feed), trace.arena_bytes, whole_call=False)
