"""Running many races: side by side while they compile, and one at a time while they are timed."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import torch

from . import (
    attention,
    bindings,
    changing,
    detectors,
    float8,
    footprint,
    generation,
    models,
    operators,
    products,
    published_files,
    quantized,
    starting,
    trees,
)
from .timing import Measure
from .workloads import WORKLOADS

RACES = dict.fromkeys(WORKLOADS, models.prepare) | dict.fromkeys(operators.CASES, operators.prepare)
RACES |= dict.fromkeys(generation.CASES, generation.prepare_call)
RACES |= dict.fromkeys(detectors.CASES, detectors.prepare)
RACES |= dict.fromkeys(quantized.CASES, quantized.prepare)
RACES |= dict.fromkeys(starting.CASES, starting.prepare)
RACES |= {
    "state": generation.prepare_state,
    "sampling": generation.prepare_sampling,
    "llama_fp8": float8.prepare,
    "matmul": products.prepare,
    "attention": attention.prepare,
    "decoding": changing.prepare_decoding,
    "random_shapes": changing.prepare_random,
    "dynamic_dims": changing.prepare_dynamic,
    "detector": partial(published_files.prepare_detector, "fp16"),
    "detector_fp32": partial(published_files.prepare_detector, "fp32"),
    "voice": published_files.prepare_voice,
    "trees": trees.prepare,
    "io_binding": bindings.prepare_call,
    "optimum": bindings.prepare_optimum,
    "memory": footprint.prepare_memory,
}

HEAT = 8
"""How many races are prepared at once, which an 80 GB card has room for."""

_prepared: list[Measure] = []


def _lead_a_group() -> int:
    """So that a race can be stopped together with the processes that it starts."""
    os.setpgrp()
    return os.getpid()


def _prepare(name: str, folder: Path) -> None:
    torch.set_num_threads(1)
    _prepared.append(RACES[name](name, folder))
    torch.cuda.empty_cache()


def _measure() -> list[dict[str, Any]]:
    return _prepared.pop()()


def race(
    names: list[str], folder: Path, patience: float | None
) -> tuple[list[dict[str, Any]], dict[str, BaseException]]:
    """The results and the failures."""
    rows, failures = [], dict[str, BaseException]()
    for start in range(0, len(names), HEAT):
        rows += _heat(names[start : start + HEAT], folder, patience, failures)
    return rows, failures


def _heat(
    names: list[str], folder: Path, patience: float | None, failures: dict[str, BaseException]
) -> list[dict[str, Any]]:
    """Each race has a process of its own."""
    context = multiprocessing.get_context("spawn")
    workers = {name: ProcessPoolExecutor(1, context) for name in names}
    pids = {name: worker.submit(_lead_a_group) for name, worker in workers.items()}
    preparing = {name: worker.submit(_prepare, name, folder) for name, worker in workers.items()}
    ready, _ = wait(preparing.values(), patience)
    for name, future in preparing.items():
        if future not in ready:
            os.killpg(pids[name].result(), signal.SIGKILL)
            failures[name] = TimeoutError("it was not ready in time")
        elif error := future.exception():
            failures[name] = error
    rows = []
    for name in [name for name in names if name not in failures]:
        if error := (measured := workers[name].submit(_measure)).exception():
            failures[name] = error
        for row in () if error else measured.result():
            print(f"{row['group']:10}{row['title']:60}{_spelled(row)}", flush=True)
            rows.append(row)
    for worker in workers.values():
        worker.shutdown()
    return rows


def _spelled(row: dict[str, Any]) -> str:
    if "ratio" in row:
        return f"{row['ms']:10.4f} ms, beside {row['peer_ms']:.4f}: {row['ratio']:.2f} (error {row['error']:.0e})"
    beside = "" if row["baseline"] is None else f", beside {row['baseline']:.4g}: {row['of']}"
    return f"{row['ours']:10.4g} {row['unit']}{beside}"
