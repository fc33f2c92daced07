"""Compiling and loading a model as a user would, and checking what it gives."""

import importlib
import sys
from pathlib import Path
from typing import Any

import onnx
import torch

import onnx2triton

from .timing import Call


def compiled(source: Path | onnx.ModelProto, folder: Path, **options: Any) -> Any:
    onnx2triton.compile(source, folder, **options)
    sys.path.insert(0, str(folder.parent))
    importlib.invalidate_caches()
    return importlib.import_module(folder.name).load("cuda")


def flat(outputs: Any) -> tuple[torch.Tensor, ...]:
    return (outputs,) if isinstance(outputs, torch.Tensor) else tuple(outputs)


def checked_error(call: Call, expected: Any, limit: float) -> float:
    """The largest relative error of a float output, over three calls: the third is the first to only replay a graph."""
    errors = [
        (ours.double() - theirs).norm() / theirs.double().norm()
        for _ in range(3)
        for ours, theirs in zip(flat(call()), flat(expected), strict=True)
        if theirs.is_floating_point()
    ]
    if not (error := float(torch.stack(errors).max())) < limit:
        raise ArithmeticError(f"the relative error is {error:.1e}")
    return error
