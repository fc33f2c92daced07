"""Timings on a GPU. Run `python -m benchmarks --help`."""

import sys
from pathlib import Path

# `python -m` puts the repository on the path, where transformers would take `kernels/` for Hugging Face's package.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parents[1]]
