"""Tuning a package on this machine's GPU. The package's own runtime does the timing, so any package can be tuned."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .codegen.errors import CompileError
from .codegen.write import manifest_section
from .loading import import_package
from .samples import Entry, sample_feed


class Report(NamedTuple):
    device_name: str
    problems: int
    before_ms: float
    after_ms: float


def tune_package(
    folder: Path, shapes: Mapping[str, Sequence[int]], inputs: Path | None, on_round: Callable[[int], None]
) -> Report:
    """`on_round` is told how many rounds there are, as each ends."""
    import torch

    entries = manifest_section(folder, "inputs", list[Entry])
    if entries is None:
        raise CompileError(f"{folder} is not a generated package")
    feed = sample_feed(entries, shapes, inputs)
    if not torch.cuda.is_available():
        raise CompileError("tuning times kernels on a GPU, and this machine has none")
    package = import_package(folder.resolve())
    gpu, signature, tuning = (
        importlib.import_module(f"{package.__name__}.runtime.{name}") for name in ("gpu", "signature", "tuning")
    )
    device = gpu.Gpu(torch.cuda.current_device())
    try:
        model, ports = package.load(device), {entry["name"]: entry for entry in entries}
        on_gpu = {
            name: signature.Input(ports[name], device.location).prepare(array) if name in ports else array
            for name, array in feed.items()
        }
        tuned = tuning.tune(device, partial(model.run, None, on_gpu), on_round)
        tuning.store(folder, device.name, tuned.tiles)
    except (ValueError, TypeError, IndexError, OSError) as error:
        raise CompileError(str(error)) from None
    return Report(device.name, len(tuned.tiles), tuned.before_ms, tuned.after_ms)
