"""Tuning a package on this machine's GPU. The package's own runtime times the tiles, so any package can be tuned."""

import multiprocessing
import statistics
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from .folder import Feed, Folder, refusing
from .samples import Given, advising, sample_feed
from .timing import latencies, on_device, open_gpu

MIN_GAIN = 0.02
"""A tile must save this share of its launch's time, or the rule's is kept."""
TIMED_SECONDS = 0.2

Tiles = dict[str, str]


@dataclass(frozen=True)
class Tuning:
    device: str
    kernels: int
    before_ms: float
    after_ms: float


def tune(folder: Folder, given: Given, on_step: Callable[[str], None]) -> Tuning:
    """Store the best tiles for this call; or the rules' own, if the whole call is no faster with those."""
    feed = sample_feed(folder, given)
    device, rounds = open_gpu(folder, "tune"), count(1)
    model = folder.load(device)
    with advising(feed):
        call = partial(model.run, None, on_device(folder, model, feed))
        times = folder.runtime.sweep(device, call, lambda total: on_step(f"tried {next(rounds)} of {total} tiles"))
    usual, best = ({problem: pick(tried) for problem, tried in times.items()} for pick in (_first, _fastest))
    on_step("timing whole calls")
    # The sweep has run torch's profiler here.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with refusing("cannot time the tuned model"), fresh:
        before, after = fresh.submit(_median_ms, folder.path, feed, [usual, best]).result()
    with refusing(f"cannot write to {folder.path}"):
        folder.runtime.store_tiles(folder.path, device.name, best if after < before else usual)
    return Tuning(device.name, len(times), before, min(before, after))


def _first(times: Mapping[str, float]) -> str:
    return next(iter(times))


def _fastest(times: Mapping[str, float]) -> str:
    usual, best = _first(times), min(times, key=times.__getitem__)
    return best if times[best] < (1 - MIN_GAIN) * times[usual] else usual


def _median_ms(path: Path, feed: Feed, choices: Sequence[Tiles]) -> list[float]:
    folder = Folder(path)
    device = open_gpu(folder, "tune")
    model = folder.load(device)
    call, medians = partial(model.run, None, on_device(folder, model, feed)), []
    for tiles in choices:
        device.use_tiles(tiles)
        medians.append(1e3 * statistics.median(latencies(call, TIMED_SECONDS)))
    return medians
