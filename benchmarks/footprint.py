"""How much memory a package takes and gives back."""

import gc
import os
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .changing import CALLS, MINILM, TOKEN_AXES, random_shapes, tokens
from .figures import figure
from .models import exporting
from .packages import compiled
from .timing import Measure
from .workloads import WORKLOADS

MEGABYTE = 1e6


def _host_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / MEGABYTE


def _reserved_megabytes() -> float:
    return torch.cuda.memory_reserved() / MEGABYTE


def _peak_megabytes(load: Any, inputs: tuple[torch.Tensor, ...]) -> float:
    """Of loading a model and calling it three times, which leaves nothing behind but a library's workspace."""
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    model = load()
    for _ in range(3):
        model(*inputs)
    return (torch.cuda.max_memory_allocated() - before) / MEGABYTE


def _over_many_shapes(name: str, folder: Path) -> list[dict[str, Any]]:
    with exporting(MINILM, folder / f"{name}.onnx", TOKEN_AXES) as source:
        calls = [tokens(*shape) for shape in random_shapes(CALLS)]
    before, usage = _reserved_megabytes(), []
    with compiled(source, folder / name) as model:
        for _ in range(10):
            for inputs in calls:
                model(*inputs)
            usage.append((_reserved_megabytes(), _host_megabytes()))
    # A bucket that one shape has to itself is captured in the second round, and again once the arena has grown.
    (early_gpu, early_host), (gpu, host), row = usage[2], usage[-1], partial(figure, "memory")
    return [
        row("MiniLM-L6 on the GPU, after 10,000 calls over 1,000 shapes", gpu, "MB", early_gpu, "after 3,000"),
        row("on the host", host, "MB", early_host, "after 3,000"),
        row("on the GPU, after `close()`", _reserved_megabytes(), "MB", before, "before `load()`"),
    ]


@torch.no_grad()
def prepare_memory(name: str, folder: Path) -> Measure:
    rows = _over_many_shapes(name, folder)
    for key in ("bert_32x128", "resnet_32"):
        with exporting(WORKLOADS[key], folder / f"{name}_{key}.onnx") as source:
            model, inputs = WORKLOADS[key].seeded()
        inputs = tuple(tensor.cuda() for tensor in inputs)
        ours = _peak_megabytes(partial(compiled, source, source.with_suffix("")), inputs)
        eager = _peak_megabytes(model.cuda, inputs)
        rows.append(figure("memory", f"the peak of {WORKLOADS[key].title}", ours, "MB", eager, "torch, eager"))
    return lambda: rows
