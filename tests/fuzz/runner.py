"""Running many seeds side by side. Each thread here waits on one worker process."""

import math
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import onnx

from .cases import case_of
from .judge import describe
from .protos import as_text
from .settings import Scale
from .shrink import shrink
from .themes import draw_graph
from .verdicts import Verdict
from .worker import OutOfTimeError, Worker


@dataclass(frozen=True)
class Options:
    scale: Scale
    jobs: int = 1
    seconds: float = math.inf
    timeout: float = 180
    shrinks: bool = True
    is_verbose: bool = False
    folder: Path | None = None


class Runner:
    def __init__(self, examine, options):
        self._examine, self._options = examine, options
        self._lock, self._counts = threading.Lock(), Counter()

    def run(self, seeds):
        """The count of each verdict. Seeds that are under way when the time is up get none."""
        seeds, deadline = iter(seeds), time.monotonic() + self._options.seconds

        def work(_):
            worker = Worker(self._examine, timeout=self._options.timeout, deadline=deadline)
            try:
                with suppress(OutOfTimeError):
                    while (seed := self._next(seeds)) is not None and time.monotonic() < deadline:
                        self._try(worker, seed)
            finally:
                worker.stop()

        with ThreadPool(self._options.jobs) as pool:
            pool.map(work, range(self._options.jobs), chunksize=1)
        return self._counts

    def _next(self, seeds):
        with self._lock:
            return next(seeds, None)

    def _say(self, text):
        with self._lock:
            print(text, flush=True)

    def _try(self, worker, seed):
        outcome = worker.judge_seed(seed, self._options.scale)
        with self._lock:
            self._counts[outcome.verdict] += 1
        if outcome.verdict.is_failure or self._options.is_verbose:
            self._say(f"seed {seed} {outcome.verdict} {outcome.detail}")
        if outcome.verdict.is_failure and outcome.verdict is not Verdict.FUZZER_ERROR:
            try:
                self._follow_up(worker, seed, outcome)
            except Exception as error:  # One report is not worth the rest of the run.
                self._say(f"# Seed {seed} could not be shrunk or saved: {describe(error)}")

    def _follow_up(self, worker, seed, outcome):
        graph = draw_graph(seed, self._options.scale)
        smallest = case_of(graph), outcome
        if self._options.shrinks and outcome.verdict is not Verdict.HUNG:  # Each trial would take the whole timeout.
            with suppress(OutOfTimeError):
                for smaller in shrink(graph, outcome.verdict, worker.judge_case):
                    smallest = smaller
            self._say(_report(seed, *smallest))
        if self._options.folder:
            _save(self._options.folder, seed, *smallest)


def _report(seed, case, outcome):
    return f"# The smallest case of seed {seed}: {case}\n# {outcome.verdict} {outcome.detail}\n{as_text(case.file)}"


def _save(folder, seed, case, outcome):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{seed}.txt").write_text(_report(seed, case, outcome))
    onnx.save(case.file, folder / f"{seed}.onnx")
    for run, feed in enumerate(case.file_feeds):
        np.savez_compressed(folder / f"{seed}.inputs{run}.npz", **feed)
