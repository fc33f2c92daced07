"""Timings on a GPU. Run `python -m benchmarks --help`."""

import sys
from pathlib import Path

# `python -m` puts the repository first on the path, where transformers would take `kernels/` for Hugging Face's.
sys.path.sort(key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parents[1])
