"""What a user of the release did in a folder of ONNX files. `test_release.py` runs this with the release's code."""

import importlib
import sys
from pathlib import Path

import numpy as np

import onnx2triton
from onnx2triton.tools import bench
from onnx2triton.tools.ceilings import Ceilings
from onnx2triton.tools.folder import Folder


def keep_times(path):
    times = [bench.LaunchTime(0, "gather", "embed", 2.5, 64, 0, "memory", 0.25)]
    result = bench.Benchmark("a card", {"ids": [3, 5]}, 9, {"p50": 0.75}, 1, 3, 256, Ceilings(1, {}), times)
    bench.store(Folder(path), result)


def tune_to_second_tiles(path):
    """As if each launch's second candidate had been the fastest on an H100."""
    package = importlib.import_module(path.name)
    target = importlib.import_module(f"{path.name}.kernels.launch").Target(90, 132, 227 * 1024, concurrent=True)
    device = importlib.import_module(f"{path.name}.runtime.interpreter").Interpreter(target)
    model = package.load(device)
    with device.watched(dry=True) as plans:
        model(*(np.zeros(port.shape, np.float32) for port in model.get_inputs()))
    choices = [launch.choice for launch in plans[0].launches if launch.choice]
    tiles = {choice.problem: choice.candidates[1] for choice in choices if len(choice.candidates) > 1}
    importlib.import_module(f"{path.name}.runtime.tuning").store(path, device.name, tiles)


if __name__ == "__main__":
    sys.path.insert(0, ".")
    for source in Path().glob("*.onnx"):
        onnx2triton.compile(source, source.stem, precision="fp16" if source.stem == "tiled" else "fp32")
    keep_times(Path("layers"))
    tune_to_second_tiles(Path("tiled"))
    onnx2triton.InferenceSession("layers.onnx", device="cpu").get_outputs()
