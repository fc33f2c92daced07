"""Wall times of calls on the GPU. None may be taken once torch's profiler has run in the process."""

import time
from collections.abc import Callable
from typing import Any

from ...codegen.errors import CompileError
from .folder import Feed, Folder

Call = Callable[[], object]

WARM_UP_SECONDS, MIN_CALLS = 0.1, 10


def open_gpu(folder: Folder, command: str) -> Any:
    import torch

    if not torch.cuda.is_available():
        raise CompileError(f"{command} times kernels on a GPU, and this machine has none")
    return folder.device("cuda")


def on_device(folder: Folder, model: Any, feed: Feed) -> dict[str, Any]:
    entries = {entry["name"]: entry for entry in folder.inputs}
    return {name: folder.runtime.Input(entries[name], model.device).prepare(array) for name, array in feed.items()}


def latencies(call: Call, seconds: float) -> list[float]:
    """The seconds from each call to its results, after a warm-up."""
    _timed(call, WARM_UP_SECONDS)
    return _timed(call, seconds)


def _timed(call: Call, seconds: float) -> list[float]:
    import torch

    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < MIN_CALLS:
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return times


def calls_per_second(call: Call, count: int) -> float:
    """With no wait between them, so that the host works on one while the GPU runs the last."""
    import torch

    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return count / (time.perf_counter() - start)
