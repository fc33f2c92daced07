"""Compile random graphs, and compare their answers with onnxruntime's. The exit status is 1 if any fails."""

import argparse
import math
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

# The libraries read these as they load, here and in each worker. The workers fill the cores already.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import torch

from .runner import Options, Runner
from .settings import LARGE, SMALL
from .verdicts import Verdict
from .worker import examine_on


def seed_list(text):
    seeds = []
    for part in text.split(","):
        start, colon, stop = part.partition(":")
        seeds += range(int(start), int(stop)) if colon else [int(start)]
    return seeds


def job_count(text):
    return len(os.sched_getaffinity(0)) if text == "auto" else int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cpu is Triton's interpreter")
    parser.add_argument("--seeds", type=seed_list, default="0:1000", help="such as 0:1000, or 17,230,400:410")
    parser.add_argument("--large", action="store_true", help="draw the graphs that a GPU gets, also on the CPU")
    parser.add_argument("--specialized", action="store_true", help="take a warp-specialized tile wherever there is one")
    parser.add_argument("--jobs", type=job_count, default=1, help="how many worker processes, or auto")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop by then, even in the middle of a seed")
    parser.add_argument(
        "--timeout", type=float, default=Options.timeout, help="the seconds after which a seed has hung"
    )
    parser.add_argument("--no-shrink", action="store_true", help="print only a line for each failure")
    parser.add_argument("--verbose", action="store_true", help="print a line for every seed")
    parser.add_argument("--out", type=Path, help="a folder for each failure's model, inputs and text")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    return arguments


def main():
    arguments, start = parse_arguments(), time.monotonic()
    options = Options(
        scale=LARGE if arguments.large or arguments.device == "cuda" else SMALL,
        jobs=arguments.jobs,
        seconds=arguments.seconds,
        timeout=arguments.timeout,
        shrinks=not arguments.no_shrink,
        is_verbose=arguments.verbose,
        folder=arguments.out,
    )
    # A worker that is killed cannot remove its own files.
    with tempfile.TemporaryDirectory(prefix="fuzz-", ignore_cleanup_errors=True) as scratch:
        examine = partial(examine_on, arguments.device, scratch, specializes=arguments.specialized)
        counts = Runner(examine, options).run(arguments.seeds)

    failures = sum(count for verdict, count in counts.items() if verdict.is_failure)
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "no verdicts"
    done = f"{counts.total()} of {len(arguments.seeds)} seeds on {arguments.device} in {time.monotonic() - start:.0f} s"
    print(f"{done}, {failures} failing: {verdicts}", flush=True)
    has_judged_nothing = counts.total() == counts[Verdict.SKIPPED]
    return 1 if failures or has_judged_nothing else 0


if __name__ == "__main__":
    sys.exit(main())
