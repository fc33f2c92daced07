"""What onnxruntime's interface costs: a call through `io_binding`, and Optimum's Whisper."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

import onnx2triton

from .figures import figure
from .packages import checked_error, compiled
from .timing import Measure, median_ms

WIDTH = 256
GRAPH = f"""<ir_version: 10, opset_import: ["" : 21]>
    layers (float[n,{WIDTH}] x, float[n,{WIDTH}] skip) => (float[n,{WIDTH}] y) {{
        up = MatMul(x, first)  bent = Relu(up)  down = MatMul(bent, second)  y = Add(down, skip)
    }}"""
"""So small that the host's work is most of a call."""


def prepare_call(name: str, folder: Path) -> Measure:
    source, random = onnx.parser.parse_model(GRAPH), np.random.default_rng(0)
    weights = {each: random.standard_normal((WIDTH, WIDTH), np.float32) for each in ("first", "second")}
    source.graph.initializer.extend(onnx.numpy_helper.from_array(array, each) for each, array in weights.items())
    os.environ["ONNX2TRITON_CACHE_DIR"] = str(folder / "cache")
    model, session = compiled(source, folder / name), onnx2triton.InferenceSession(source.SerializeToString())
    x, skip, y = (torch.randn(8, WIDTH, device="cuda") for _ in range(3))
    binding = session.io_binding()

    def bind() -> None:
        for method, port, tensor in (
            (binding.bind_input, "x", x),
            (binding.bind_input, "skip", skip),
            (binding.bind_output, "y", y),
        ):
            method(port, "cuda", 0, np.float32, tensor.shape, tensor.data_ptr())

    bound, stream = partial(session.run_with_iobinding, binding), torch.cuda.current_stream()

    def own() -> Any:
        """A call through a binding returns once its outputs are written, so this waits too."""
        output = model(x, skip)
        stream.synchronize()
        return output

    def rebound() -> torch.Tensor:
        bind()
        bound()
        return y

    checked_error(rebound, own(), 1e-6)

    def measure() -> list[dict[str, Any]]:
        own_ms, bound_ms, rebound_ms = median_ms(own, bound, rebound)
        row = partial(figure, "bindings", unit="µs", baseline=1e3 * own_ms, of="the package's own call, and a wait")
        return [
            row("two small layers through `io_binding`", 1e3 * bound_ms),
            row("the same, binding three addresses for each call", 1e3 * rebound_ms),
        ]

    return measure


def prepare_optimum(name: str, folder: Path) -> Measure:
    """In a process of its own, as Optimum needs an older transformers. `OPTIMUM_PATH` is a folder that has both."""
    paths = os.environ.get("OPTIMUM_PATH"), os.environ.get("PYTHONPATH")
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "ONNX2TRITON_CACHE_DIR": str(folder / "cache")}

    def times(rounds: int) -> Any:
        command = [sys.executable, "-m", f"{__package__}.whisper", str(folder / name), str(rounds)]
        done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout.splitlines()[-1])

    times(1)  # It exports, and fills the caches.

    def measure() -> list[dict[str, Any]]:
        return [
            figure("bindings", f"Optimum's Whisper-tiny, {title}", ours_ms, "ms", peer_ms, "onnxruntime")
            for title, (ours_ms, peer_ms) in times(9).items()
        ]

    return measure
