"""Compile an ONNX model to a Python package of readable Triton kernels."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from . import backend
from .building import build
from .codegen.errors import CompileError
from .codegen.options import Options
from .codegen.pipeline import compile_package
from .forking import fork_guard
from .generation import generate
from .ort import interface as _interface
from .ort.environment import VERSION as _ONNXRUNTIME_VERSION
from .ort.patch import patch_onnxruntime
from .ort.session import InferenceSession
from .ort.stand_in import StandIn as _StandIn

if TYPE_CHECKING:
    from .ort.interface import *  # noqa: F403

__all__ = ["CompileError", "InferenceSession", "backend", "build", "compile", "generate", "patch_onnxruntime"]

# The rest is for `import onnx2triton as onnxruntime`, so this version is onnxruntime's.
__version__ = _ONNXRUNTIME_VERSION
_onnxruntime = _StandIn("onnxruntime", partial(getattr, _interface))


def __getattr__(name: str) -> Any:
    if name not in _onnxruntime.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_onnxruntime, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_onnxruntime.__all__})


def compile(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto,
    output: str | os.PathLike[str],
    precision: str = "fp32",
    dims: Mapping[str, int] | None = None,
    consts: Mapping[str, Any] | None = None,
    *,
    keep_fp32: str | Sequence[str] = (),
    force: bool = False,
) -> None:
    """Write the package for `model` to the folder `output`, or raise `CompileError` and write nothing.

    `precision` is "fp32", "tf32", "fp16" or "bf16". `dims` fixes dynamic dims by name, and `consts`
    fixes inputs to values. `keep_fp32` has patterns for the nodes that the precision should leave alone.
    `force` replaces an earlier package even if its code was edited.
    """
    with fork_guard():
        options = Options(precision, {} if dims is None else dims, {} if consts is None else consts, keep_fp32)
        compile_package(model, Path(output), options, force=force)
