"""How a call is timed."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

WARM_UP_SECONDS = 0.05
ROUNDS, SECONDS_PER_ROUND = 10, 0.012

Call = Callable[[], object]
Measure = Callable[[], list[dict[str, Any]]]
"""Times what has been prepared, and gives a row of results for each race."""


def seconds(call: Call) -> float:
    """The wall time of a call and a synchronize."""
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _times(call: Call, total: float) -> list[float]:
    times: list[float] = []
    while sum(times) < total:
        times.append(seconds(call))
    return times


def median_ms(*calls: Call) -> list[float]:
    """They take turns, so that a drifting clock treats all alike."""
    for call in calls:
        _times(call, WARM_UP_SECONDS)
    rounds = [[_times(call, SECONDS_PER_ROUND) for call in calls] for _ in range(ROUNDS)]
    return [1e3 * statistics.median(each for turn in turns for each in turn) for turns in zip(*rounds, strict=True)]


def graphed(call: Call) -> Call:
    """A bare replay of `call` from a CUDA graph."""
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    # The graph holds only the addresses of what `call` reads.
    vars(graph)["call"] = call
    return graph.replay
