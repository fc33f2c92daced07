"""The compiler's time and memory on long graphs, on 5 GB of weights, and on small files that ask for too much.

Each measurement has a process of its own. Time is CPU time, with that of child processes, and memory is the peak
resident set, with mapped pages. Only `load` needs a GPU. The 5 GB models need 11 GB of temporary disk.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import platform
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import onnx2triton

from .scale_models import GRAPHS, GREEDY, HEAVY, save_graph, save_heavy

RESULTS = Path(__file__).with_name("scale.json")
SHORT, LONG, REPEATS = 5_000, 50_000, 4
Row = dict[str, Any]


def _seconds() -> float:
    return sum(os.times()[:4])


def _megabytes(field: str = "VmHWM") -> int:
    """`ru_maxrss` would include the process that started this one."""
    return round(int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6)


def _alone(measure: Callable[..., Row], *arguments: object) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def _compile(folder: Path, precision: str = "fp32") -> Row:
    start, outcome = _seconds(), "compiled"
    try:
        onnx2triton.compile(folder / "model.onnx", folder / "package", precision)
    except onnx2triton.CompileError as error:
        outcome = str(error)
    return {"outcome": outcome, "seconds": round(_seconds() - start, 2), "peak_mb": _megabytes()}


def _package(folder: Path) -> Any:
    sys.path.insert(0, str(folder))
    return importlib.import_module("package")


def _first_call(folder: Path) -> Row:
    """Import the package, record its launches, and have Triton build the longest of its kernels for sm_90."""
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    devices = importlib.import_module("support.devices")
    start = _seconds()
    package, executables = _package(folder), []
    imported = _seconds()
    device = devices.interpreter(package, devices.H100 | {"concurrent": True})
    device.execute = lambda executable, tensors: executables.append(executable)
    package.load(device)(np.zeros((100, 64), np.float32))
    recorded, (executable,) = _seconds(), executables
    launches, builds = len(executable.launches), []
    distinct = {launch.kernel.src: launch for launch in executable.launches}
    for source in sorted(distinct, key=len)[-3:]:
        before = _seconds()
        devices.built_for(devices.H100, [distinct[source]])
        builds.append(_seconds() - before)
    times = {"import_seconds": imported - start, "record_seconds": recorded - imported, "kernel_seconds": max(builds)}
    return {"launches": launches, "kernels": len(distinct)} | {name: round(time, 2) for name, time in times.items()}


def _load(folder: Path) -> Row:
    torch = importlib.import_module("torch")
    package = _package(folder)
    torch.zeros(1).cuda()
    before = _megabytes("VmRSS")
    package.load("cuda")
    return {"gpu": torch.cuda.get_device_name(), "before_mb": before, "peak_mb": _megabytes()}


def nodes(kind: str, folder: Path) -> Iterator[Row]:
    """A shared machine's speed drifts, so the short compile's time is a mean of runs before and after the long one."""
    short, long = folder / "short", folder / "long"
    for each, count in ((short, SHORT), (long, LONG)):
        each.mkdir()
        save_graph(each / "model.onnx", kind, count)
    runs = [_alone(_compile, each) for each in [short] * REPEATS + [long] + [short] * REPEATS]
    long_run = runs.pop(REPEATS)
    times = [run["seconds"] for run in runs]
    mean = {"seconds": round(statistics.mean(times), 2), "each_seconds": times}
    yield {"nodes": SHORT} | runs[0] | mean | _alone(_first_call, short)
    yield {"nodes": LONG} | long_run | _alone(_first_call, long)


def weights(kind: str, folder: Path) -> Iterator[Row]:
    size = save_heavy(folder / "model.onnx", kind)
    for precision in ("fp32", "fp16"):
        yield {"precision": precision, "model_mb": round(size / 1e6)} | _alone(_compile, folder, precision)
        (folder / "package" / "weights.safetensors").unlink()


def limits(folder: Path) -> Iterator[Row]:
    for name, model in GREEDY.items():
        (folder / "model.onnx").write_bytes(model().SerializeToString())
        yield {"file": name} | _alone(_compile, folder)


def load(folder: Path) -> Iterator[Row]:
    if not importlib.import_module("torch").cuda.is_available():
        print("load: left out, as there is no GPU")
        return
    size = save_heavy(folder / "model.onnx", "decoder")
    onnx2triton.compile(folder / "model.onnx", folder / "package")
    yield {"model_mb": round(size / 1e6)} | _alone(_load, folder)


CASES: dict[str, Callable[[Path], Iterator[Row]]] = {
    **{kind: partial(nodes, kind) for kind in GRAPHS},
    **{kind: partial(weights, kind) for kind in HEAVY},
    "limits": limits,
    "load": load,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--json", type=Path, default=RESULTS, help="the file in which to replace these cases' results")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}")
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    for name in arguments.cases or CASES:
        rows = []
        with tempfile.TemporaryDirectory() as scratch:
            for row in CASES[name](Path(scratch)):
                print(f"{name}: {row}", flush=True)
                rows.append(row)
        if rows:
            results = json.loads(arguments.json.read_bytes()) if arguments.json.exists() else {}
            results[name] = {"cpu": processor[0], "python": platform.python_version(), "rows": rows}
            arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
