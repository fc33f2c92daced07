"""Look for cliffs with no GPU: compile many architectures, and list the kernels that are far above their floor."""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from .architectures import ARCHITECTURES
from .networks import Flat
from .workloads import Workload

MIN_SHARE = 0.05
"""A kernel that takes less of the call than this is not listed."""


@torch.no_grad()
def export(name: str, path: Path) -> None:
    """With a dynamic batch, and a dynamic length for text. The shapes go beside the file, and mark it as whole."""
    model, inputs = Workload(name, ARCHITECTURES[name]).seeded()
    names = [f"x{number}" for number in range(len(inputs))]
    axes = tuple(dict.fromkeys(range(1 if x.is_floating_point() else x.ndim), torch.export.Dim.AUTO) for x in inputs)
    flat = Flat(lambda inner, *given: inner(*given), model).eval()
    torch.onnx.export(flat, inputs, path, input_names=names, dynamic_shapes=(axes,), verbose=False)
    path.with_suffix(".json").write_text(json.dumps({each: x.shape for each, x in zip(names, inputs, strict=True)}))


def inspected(path: Path) -> dict[str, Any]:
    shapes = json.loads(path.with_suffix(".json").read_text())
    flags = [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]
    command = [sys.executable, "-P", "-m", "onnx2triton", "inspect", str(path), "--precision", "fp16", "--json", *flags]
    found: dict[str, Any] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return found


def summary(launches: list[dict[str, Any]]) -> str:
    estimated = [launch for launch in launches if launch["estimate"]]
    total, floor = (sum(launch["estimate"][key] for launch in estimated) for key in ("microseconds", "floor"))
    cliffs = Counter[str]()
    for launch in estimated:
        cliffs[launch["kernel"]] += launch["estimate"]["is_cliff"] * launch["estimate"]["microseconds"] / total
    listed = ", ".join(f"{kernel} {share:.0%}" for kernel, share in cliffs.most_common() if share >= MIN_SHARE)
    return f"{len(launches):5} launches {total / 1e3:8.2f} ms, floor {floor / 1e3:6.2f} ms  {listed}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(ARCHITECTURES)}; all by default")
    parser.add_argument("--keep", type=Path, default=Path("build/survey"), help="where the ONNX files are kept")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in ARCHITECTURES]:
        parser.error(f"there is no architecture {unknown[0]!r}")
    arguments.keep.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or ARCHITECTURES:
        path = arguments.keep / f"{name}.onnx"
        if not path.with_suffix(".json").exists():
            export(name, path)
        print(f"{name:30}{summary(inspected(path)['launches'])}", flush=True)


if __name__ == "__main__":
    main()
