"""Export a torch module to ONNX, once. The other examples use it for models that are published without an ONNX file."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

MODELS = Path.home() / ".cache" / "onnx2triton" / "models"


def exported(name: str, export: Callable[[], torch.onnx.ONNXProgram | None]) -> Path:
    """The model's file. `export` is called only if there is none yet."""
    path = MODELS / f"{name}.onnx"
    if not path.exists():
        print(f"Exporting {name} to {path}.")
        program = export()
        assert program
        MODELS.mkdir(parents=True, exist_ok=True)
        # An export that is interrupted must not leave half a file for the next run.
        with tempfile.TemporaryDirectory(dir=MODELS) as scratch:
            program.save(Path(scratch, path.name), external_data=False)
            Path(scratch, path.name).replace(path)
    return path
