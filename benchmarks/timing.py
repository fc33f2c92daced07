"""How a call is timed, and what it launches."""

import statistics
import time
from collections import Counter
from collections.abc import Callable

import torch

WARM_UP_CALLS = 20
ROUNDS, CALLS_PER_ROUND = 10, 30

Call = Callable[[], object]


def median_ms(*calls: Call) -> list[float]:
    """The wall time of each call and a synchronize. They take turns, so that a drifting clock treats all alike."""
    for call in calls * WARM_UP_CALLS:
        call()
    torch.cuda.synchronize()
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            for _ in range(CALLS_PER_ROUND):
                start = time.perf_counter()
                call()
                torch.cuda.synchronize()
                taken.append(time.perf_counter() - start)
    return [1e3 * statistics.median(taken) for taken in times]


def graphed(call: Call) -> Call:
    """A bare replay of `call` from a CUDA graph."""
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def device_work(call: Call) -> dict[str, int]:
    """How many times one call runs each kernel or copy on the GPU."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return dict(Counter(event.name for event in profile.events() if event.device_type.name == "CUDA"))
