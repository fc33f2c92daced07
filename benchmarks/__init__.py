"""Timings on a GPU. Run `python -m benchmarks --help`."""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Otherwise onnxruntime reports to Microsoft, from its import on.

# `python -m` puts the repository first on the path, where transformers would take `kernels/` for Hugging Face's.
sys.path.sort(key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parents[1])
