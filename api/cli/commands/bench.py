"""Timing a package on this machine's GPU: the whole call, and then each launch against the hardware's limits."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ...codegen.errors import CompileError
from ...codegen.package.manifest import digest
from ...codegen.package.write import TIMES
from .folder import Feed, Folder
from .roofline import PLAIN, Roofline, measure_roofline
from .samples import Given, Shapes, advising, sample_feed, shapes_of
from .timing import calls_per_second, latencies, on_device, open_gpu
from .tracing import Step, Trace

FORMAT_VERSION = 1
PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


@dataclass(frozen=True)
class LaunchTime:
    """Totals over a call, in which a loop may run the launch many times."""

    launch: int | None
    """Its place in the report; None for all that edits have added."""
    kernel: str
    node: str
    microseconds: float
    bytes: int
    operations: int
    bound: str
    """Which of "memory" and "compute" would take longer at the hardware's limit."""
    share_of_limit: float


@dataclass(frozen=True)
class Benchmark:
    device: str
    shapes: Shapes
    calls: int
    latency_ms: dict[str, float]
    calls_per_second: float
    samples_per_second: float | None
    arena_bytes: int
    ceilings: Roofline
    launches: list[LaunchTime]


def bench(folder: Folder, given: Given, seconds: float, on_step: Callable[[str], None]) -> Benchmark:
    feed = sample_feed(folder, given)
    device = open_gpu(folder, "bench")
    model, trace = folder.load(device), Trace(folder, device)
    with advising(feed):
        inputs = on_device(folder, model, feed)
        call = partial(model.run, None, inputs)
        on_step("compiling kernels")
        trace.call(model, inputs)
        on_step("timing calls")
        times = latencies(call, seconds / 2)
        rate = calls_per_second(call, len(times))
        on_step("measuring the hardware's limits")
        roofline = measure_roofline(launch["dot"] for launch in folder.report["launches"] if launch["dot"])
        on_step("timing kernels")
        profiled = folder.runtime.launch_times(device, call)
    launches = launch_times(folder, trace.steps, [microseconds for _, microseconds in profiled], roofline)
    latency = {name: 1e3 * float(np.percentile(times, rank)) for name, rank in PERCENTILES.items()}
    samples = batch * rate if (batch := _batch(feed)) else None
    return Benchmark(
        device.name, shapes_of(feed), len(times), latency, rate, samples, trace.arena_bytes, roofline, launches
    )


def _batch(feed: Feed) -> int | None:
    """The first axis of the first input that has several."""
    return next((len(array) for array in feed.values() if array.ndim > 1), None)


def launch_times(
    folder: Folder, steps: Sequence[Step], microseconds: Sequence[float], roofline: Roofline
) -> list[LaunchTime]:
    """`microseconds` has the time of each kernel that the steps started."""
    if sum(len(step.grids) for step in steps) != len(microseconds):
        raise CompileError(
            "the kernels cannot be timed, as they differ from call to call: a Loop, an If or a size depends on random"
            " numbers; turn those off with --value or --inputs, if the model has an input for that"
        )
    remaining = iter(microseconds)
    runs: dict[int | None, list[tuple[Step, float]]] = defaultdict(list)
    for step in steps:
        runs[step.launch].append((step, sum(islice(remaining, len(step.grids)))))
    return [_launch_time(folder, launch, timed, roofline) for launch, timed in runs.items()]


def _launch_time(
    folder: Folder, launch: int | None, runs: Sequence[tuple[Step, float]], roofline: Roofline
) -> LaunchTime:
    microseconds = sum(taken for _, taken in runs)
    if launch is None:
        return LaunchTime(None, "added by an edit", "", microseconds, 0, 0, "memory", 0)
    entry = folder.report["launches"][launch]
    moved = sum(step.size(entry["bytes"]) for step, _ in runs)
    operations = sum(step.size(entry["operations"]) for step, _ in runs)
    seconds = {
        "memory": moved / roofline.bytes_per_second,
        "compute": operations / roofline.operations_per_second[entry["dot"] or PLAIN],
    }
    bound = max(seconds, key=seconds.__getitem__)
    share = 1e6 * seconds[bound] / microseconds if microseconds > 0 else 0
    node = entry["nodes"][-1]["name"] if entry["nodes"] else ""
    return LaunchTime(launch, folder.kernel_name(launch), node, microseconds, moved, operations, bound, share)


def _code_id(folder: Folder) -> str:
    return digest(json.dumps(folder.digests).encode())


def store(folder: Folder, result: Benchmark) -> None:
    content = {"format_version": FORMAT_VERSION, "code_id": _code_id(folder)} | asdict(result)
    (folder.path / TIMES).write_text(json.dumps(content, indent=1) + "\n")


def stored(folder: Folder) -> Benchmark | None:
    """The last result, unless the code has changed since."""
    try:
        content: dict[str, Any] = json.loads((folder.path / TIMES).read_bytes())
        if (content.pop("format_version"), content.pop("code_id")) != (FORMAT_VERSION, _code_id(folder)):
            return None
        parts: Mapping[str, Any] = {
            "ceilings": Roofline(**content["ceilings"]),
            "launches": [LaunchTime(**each) for each in content["launches"]],
        }
        return Benchmark(**{**content, **parts})
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
