"""Timing each launch, and each of its candidate tiles, in its place in the model."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from ..execution.device import Device
from ..execution.recorder import KernelLaunch

PROFILED_CALLS = 7

Call = Callable[[], object]


def _warm(call: Call) -> None:
    for _ in ("launched", "captured", "replayed"):
        call()
    torch.cuda.synchronize()


def launch_times(device: Device, call: Call) -> list[tuple[KernelLaunch, float]]:
    """Each launch of a call, with the microseconds from the end of the one before to its own. Launches overlap.

    Torch's profiler leaves every later launch of the process slower, so take any wall times first.
    """
    _warm(call)
    with (
        device.watched() as executables,
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile,
    ):
        for _ in range(PROFILED_CALLS):
            call()
        torch.cuda.synchronize()
    launches = [
        (launch, number == 0) for executable in executables for number, launch in enumerate(executable.launches)
    ]
    names = {launch.kernel.__name__ for launch, _ in launches}
    events: list[Any] = [event for event in profile.events() if event.name in names]
    spans = sorted((event.time_range for event in events), key=lambda span: span.end)
    if len(spans) != len(launches):
        raise RuntimeError("torch's profiler did not see every launch, so they cannot be timed")
    times = [
        span.end - (span.start if is_first else spans[place - 1].end)
        for place, (span, (_, is_first)) in enumerate(zip(spans, launches, strict=True))
    ]
    count = len(launches) // PROFILED_CALLS
    return [(launches[place][0], statistics.median(times[place::count])) for place in range(count)]


def sweep(device: Device, call: Call, on_round: Callable[[int], None]) -> dict[str, dict[str, float]]:
    """The microseconds that each problem takes with each tile, the rule's first. All try their n-th tile together."""
    offers: dict[str, list[str]] = {}
    times: dict[str, dict[str, float]] = defaultdict(dict)
    turn = 0
    while turn == 0 or any(turn < len(tiles) for tiles in offers.values()):
        device.use_tiles({problem: tiles[turn] for problem, tiles in offers.items() if turn < len(tiles)})
        totals: dict[tuple[str, str], float] = defaultdict(float)
        for launch, microseconds in launch_times(device, call):
            if launch.choice:
                offers[launch.choice.problem] = list(launch.choice.candidates)
                totals[launch.choice.problem, launch.choice.taken] += microseconds
        for (problem, tile), total in totals.items():
            times[problem].setdefault(tile, total)
        turn += 1
        on_round(max(map(len, offers.values()), default=1))
    return times
