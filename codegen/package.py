"""The files of a package, other than its weights."""

import hashlib
import json
from importlib import metadata
from typing import Any

import numpy as np

from . import library
from .emit import Emitted
from .ir.dtypes import DType
from .ir.program import Port, Program
from .names import printable
from .options import Options
from .read import Model

GENERATOR = "onnx2triton"
FORMAT_VERSION = 1
MANIFEST = "manifest.json"

_INIT = '''"""An ONNX model, compiled to Triton kernels by onnx2triton.

    model = load()
    {call}

Inputs:
{inputs}

Outputs:
{outputs}

NumPy arrays in give NumPy arrays out, and torch tensors give torch tensors.
`model.run(None, feed)` takes the same inputs as a dictionary, as onnxruntime does.
"""

from pathlib import Path

import torch

from .runtime import requirements  # It checks Triton's version, before any kernel needs a newer one.
from .model import run as _run
from .runtime.model import Model

__all__ = ["Model", "load"]


def load(device: str | torch.device | None = None) -> Model:
    """The model on `device`, such as "cuda:1" or "cpu". The default is the GPU, or Triton's interpreter with none."""
    return Model(Path(__file__).parent, _run, device)
'''


def package_files(model: Model, options: Options, program: Program, emitted: Emitted) -> dict[str, str]:
    """The text of each file, by its path inside the package."""
    files = {"__init__.py": _init(program, emitted), "model.py": emitted.model, "fused.py": emitted.fused}
    for folder in ("kernels", "runtime"):
        files |= {f"{folder}/{name}": text for name, text in library.sources(folder).items()}
    inputs = [
        described(argument.port) | {"parameter": parameter, "default": emitted.defaults.get(argument.port.name)}
        for argument, parameter in zip(program.arguments, emitted.parameters, strict=True)
    ]
    manifest = {
        "generator": GENERATOR,
        "generator_version": metadata.version(GENERATOR),
        "format_version": FORMAT_VERSION,
        "source_sha256": model.sha256,
        "weights_id": emitted.weights_digest,
        "options": {
            "precision": options.precision,
            "dims": dict(sorted(options.dims.items())),
            "consts": {name: np.asarray(options.consts[name]).tolist() for name in sorted(options.consts)},
        },
        "inputs": inputs,
        "outputs": [described(port) for port, _ in program.outputs],
        "reads_back": program.reads_back,
        "data_dims": emitted.data_dims,
        "metadata": model.metadata,
        "files": {path: digest(text.encode()) for path, text in files.items()},
    }
    return files | {MANIFEST: json.dumps(manifest, indent=2) + "\n"}


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def described(port: Port) -> dict[str, Any]:
    """Its entry in the manifest."""
    dtype = DType(port.onnx_type)
    shape = port.shape if port.has_rank else None
    containers = {"sequence": port.is_sequence, "optional": port.is_optional}
    return {"name": port.name, "dtype": str(dtype), "storage": str(dtype.storage), "shape": shape, **containers}


def _spelled(port: Port) -> str:
    shape = ", ".join("?" if dim is None else str(dim) for dim in port.shape) if port.has_rank else "..."
    tensor = f"{DType(port.onnx_type)}[{shape}]"
    return f"{port.name}: {'a list of ' * port.is_sequence}{tensor}{', or None' * port.is_optional}"


def _init(program: Program, emitted: Emitted) -> str:
    def table(ports: list[Port]) -> str:
        return "\n".join(f"    {printable(row)}" for row in [*map(_spelled, ports)] or ["none"])

    results = "output" if len(program.outputs) == 1 else "outputs"
    return _INIT.format(
        call=f"{results} = model({', '.join(emitted.parameters)})",
        inputs=table([argument.port for argument in program.arguments]),
        outputs=table([port for port, _ in program.outputs]),
    )
