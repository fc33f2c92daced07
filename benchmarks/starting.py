"""How soon a package gives its first answer, with and without stored machine code."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

import onnx2triton

from .changing import BERT, TOKEN_AXES
from .figures import figure
from .models import exporting
from .timing import Measure
from .workloads import WORKLOADS

_TIMED = """
import json, time, numpy, torch, onnxruntime
torch.ones(1).cuda()
def tokens(*shape): return [numpy.ones(shape, "int64")] * 2
def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
def ours():
    global model
    import {name}
    model = {name}.load(jit={jit})
    model(*inputs)
def theirs():
    session = onnxruntime.InferenceSession("{name}.onnx", providers=["CUDAExecutionProvider"])
    session.run(None, {{port.name: x for port, x in zip(session.get_inputs(), inputs)}})
inputs = {inputs}
print(json.dumps([timed({who}), *(timed(lambda: model(*tokens(*shape))) for shape in {later})]))
"""
CASES = {
    "start": ("BERT-base", BERT, TOKEN_AXES, "tokens(1, 128)", {"batch": range(1, 33), "length": range(4, 513)}),
    "start_yolo": ("YOLO11s", WORKLOADS["yolo_1"], None, '[numpy.ones((1, 3, 640, 640), "float16")]', {}),
}
NEW_BUCKETS = [(1, 16), (2, 64), (4, 200), (8, 128), (32, 128)]


def prepare(name: str, folder: Path) -> Measure:
    title, workload, axes, inputs, ranges = CASES[name]
    with exporting(workload, folder / f"{name}.onnx", axes) as source:
        pass
    for package in name, f"{name}_unbuilt":
        onnx2triton.compile(source, folder / package)
    onnx2triton.build(folder / name, "sm_{}{}".format(*torch.cuda.get_device_capability()), ranges)

    def seconds(package: str, who: str, later: list[tuple[int, int]]) -> list[float]:
        """In a new process, with an empty cache for Triton."""
        program = _TIMED.format(name=package, jit=package != name, who=who, inputs=inputs, later=later)
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"TRITON_CACHE_DIR": cache}
            return [*json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=folder, env=environment))]

    seconds(name, "ours", [])  # This brings the files into the page cache.

    def measure() -> list[dict[str, Any]]:
        built, *later = seconds(name, "ours", NEW_BUCKETS if ranges else [])
        (theirs,), (unbuilt,) = seconds(name, "theirs", []), seconds(f"{name}_unbuilt", "ours", [])
        rows = [
            figure("start", f"{title}, built", built, "s", theirs, "onnxruntime's CUDA session and its first run"),
            figure("start", f"{title}, not built", unbuilt, "s"),
        ]
        if later:
            rows.insert(1, figure("start", "the slowest first call in five more buckets", 1e3 * max(later), "ms"))
        return rows

    return measure
