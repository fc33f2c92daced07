"""Compiling and loading a model as a user would."""

import importlib
import sys
from pathlib import Path
from typing import Any

import onnx

import onnx2triton


def compiled(source: Path | onnx.ModelProto, folder: Path) -> Any:
    onnx2triton.compile(source, folder)
    sys.path.insert(0, str(folder.parent))
    importlib.invalidate_caches()
    return importlib.import_module(folder.name).load("cuda")


def relative_error(actual: Any, expected: Any) -> float:
    return float((actual.float() - expected).norm() / expected.norm())
