"""Importing a package from a folder that is not on Python's path."""

import hashlib
import importlib.util
import os
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from .codegen.pipeline import Package
from .codegen.write import write

if TYPE_CHECKING:
    import torch

    from .runtime.model import Model

_IMPORTING = threading.Lock()


def import_package(folder: Path) -> ModuleType:
    """A folder is imported once, so that its models share their compiled kernels."""
    name = _module_name(folder)
    with _IMPORTING:
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
            assert spec and spec.loader
            sys.modules[name] = package = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(package)
            except BaseException:
                _forget(name)
                raise
        return sys.modules[name]


def load_temporary(package: Package, device: "str | torch.device") -> "Model":
    """The package's model, from a folder that goes when the model does."""
    scratch = tempfile.TemporaryDirectory(prefix="onnx2triton-")
    folder = Path(scratch.name, "package")
    try:
        write(folder, package.files, package.weights)
        model: Model = import_package(folder).load(device)
    except BaseException:
        _discard(folder, scratch)
        raise
    weakref.finalize(model, _discard, folder, scratch)
    return model


def _module_name(folder: Path) -> str:
    return f"onnx2triton_{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}"


def _forget(package: str) -> None:
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == package]:
        del sys.modules[name]


def _discard(folder: Path, scratch: tempfile.TemporaryDirectory[str]) -> None:
    _forget(_module_name(folder))
    scratch.cleanup()
