"""Running many races: side by side while they compile, and one at a time while they are timed."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import torch

from . import models, operators, products
from .timing import Measure
from .workloads import WORKLOADS

RACES = dict.fromkeys(WORKLOADS, models.prepare) | dict.fromkeys(operators.CASES, operators.prepare)
RACES["matmul"] = products.prepare

_prepared: list[Measure] = []


def _prepare(name: str, folder: Path) -> None:
    torch.set_num_threads(1)
    _prepared.append(RACES[name](name, folder))


def _measure() -> list[dict[str, Any]]:
    return _prepared.pop()()


def race(
    names: list[str], folder: Path, patience: float | None
) -> tuple[list[dict[str, Any]], dict[str, BaseException]]:
    """The results and the failures. Each race has a process of its own."""
    context = multiprocessing.get_context("spawn")
    workers = {name: ProcessPoolExecutor(1, context) for name in names}
    pids = {name: worker.submit(os.getpid) for name, worker in workers.items()}
    preparing = {name: worker.submit(_prepare, name, folder) for name, worker in workers.items()}
    ready, _ = wait(preparing.values(), patience)
    failures: dict[str, BaseException] = {}
    for name, future in preparing.items():
        if future not in ready:
            os.kill(pids[name].result(), signal.SIGKILL)
            failures[name] = TimeoutError("it was not ready in time")
        elif error := future.exception():
            failures[name] = error
    rows = []
    print(f"{'':58}{'ours, ms':>10}{'peer, ms':>10}{'ratio':>7}{'error':>9}")
    for name in (name for name in names if name not in failures):
        for row in workers[name].submit(_measure).result():
            figures = f"{row['ms']:10.4f}{row['peer_ms']:10.4f}{row['ratio']:7.2f}{row['error']:9.1e}"
            print(f"{row['group']:10}{row['title']:48}{figures}", flush=True)
            rows.append(row)
    return rows, failures
