"""Build each workload, compile it, check its outputs, and time it beside its peer in the same run."""

import argparse
import json
import tempfile
from importlib import metadata
from pathlib import Path

import torch

from . import bandwidth, models

RACES = dict.fromkeys(models.MODELS, models.race) | dict.fromkeys(bandwidth.STREAMS, bandwidth.race)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(RACES)}; all by default")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in RACES]:
        parser.error(f"there is no workload {unknown[0]!r}")
    if not torch.cuda.is_available():
        raise SystemExit("The benchmarks need a GPU.")

    setting = {"gpu": torch.cuda.get_device_name()} | {name: metadata.version(name) for name in ("torch", "triton")}
    print(*(f"{key}: {value}" for key, value in setting.items()), sep=", ")
    print(f"{'workload':20}{'ours, ms':>10}{'peer, ms':>10}{'ratio':>7}{'error':>9}  peer")
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.workloads or RACES:
            results[name] = row = RACES[name](name, Path(scratch))
            print(
                f"{name:20}{row['ms']:10.3f}{row['peer_ms']:10.3f}{row['ratio']:7.2f}{row['error']:9.1e}  {row['peer']}"
            )
    if arguments.json:
        arguments.json.write_text(json.dumps(setting | {"results": results}, indent=2) + "\n")


if __name__ == "__main__":
    main()
