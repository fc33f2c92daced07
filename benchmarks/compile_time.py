"""How long some ONNX files take to compile, beside the compiler of an earlier commit.

Each compile has a process of its own, and the two compilers take turns. A figure is the median of the repeats, for the
whole `compile` command and for the call of `onnx2triton.compile`, which leaves out the imports.
"""

import argparse
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
_CALL = """
import sys, time, onnx2triton
start = time.process_time(), time.perf_counter()
onnx2triton.compile(*sys.argv[1:])
print([time.process_time() - start[0], time.perf_counter() - start[1]])
"""


def install(commit: str, site: Path) -> Path:
    """Lay a commit's source out as the installed package."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(site / "source", filter="data")
    (site / "source" / "api").rename(site / "onnx2triton")
    for folder in ("codegen", "kernels", "runtime"):
        (site / "source" / folder).rename(site / "onnx2triton" / folder)
    return site


def measure(site: Path, model: Path, precision: str) -> dict[str, float]:
    def run(*arguments: object) -> bytes:
        command, environment = [sys.executable, "-P", *map(str, arguments)], os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout

    package = site / "package"
    call_cpu, call_wall = json.loads(run("-c", _CALL, model, package, precision))
    shutil.rmtree(package)
    cpu, wall = sum(os.times()[2:4]), time.perf_counter()
    run("-m", "onnx2triton", "compile", model, "-o", package, "--precision", precision)
    cpu, wall = sum(os.times()[2:4]) - cpu, time.perf_counter() - wall
    shutil.rmtree(package)
    return {"call, CPU": call_cpu, "call, elapsed": call_wall, "command, CPU": cpu, "command, elapsed": wall}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.compile_time", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--against", metavar="COMMIT", help="the commit to compare HEAD with")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        commits = filter(None, ["HEAD", arguments.against])
        sites = [install(commit, Path(scratch, str(place))) for place, commit in enumerate(commits)]
        for model in arguments.models:
            turns = [[measure(site, model, arguments.precision) for site in sites] for _ in range(arguments.repeats)]
            for name in turns[0][0]:
                now, *earlier = (statistics.median(run[name] for run in runs) for runs in zip(*turns, strict=True))
                beside = "".join(f", against {seconds:.1f} s: {seconds / now:.1f} times as fast" for seconds in earlier)
                print(f"{model}: {name}: {now:.1f} s{beside}", flush=True)


if __name__ == "__main__":
    main()
