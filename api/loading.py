"""Importing a package from a folder that is not on Python's path."""

import hashlib
import importlib.util
import os
import sys
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from .codegen.package.write import manifest_section, write
from .codegen.pipeline import Package
from .forking import fork_safe_lock

if TYPE_CHECKING:
    import torch

    from .runtime.model import Model

_IMPORTING = fork_safe_lock()


def is_package(folder: Path) -> bool:
    """One that has lost its manifest counts too, so that the user is told of the damage."""
    return manifest_section(folder, "files", dict[str, str]) is not None or (folder / "fused.py").exists()


def import_package(folder: Path) -> ModuleType:
    """A folder is imported once for as long as its code stays the same, so that its models share compiled kernels."""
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
    with ExitStack() as discard:
        discard.callback(scratch.cleanup)
        write(folder, package.files, package.weights)
        module = import_package(folder)
        discard.callback(_forget, module.__name__)
        model: Model = module.load(device)
        weakref.finalize(model, discard.pop_all().close)
    return model


def _module_name(folder: Path) -> str:
    total = hashlib.sha256(os.fsencode(folder))
    for path in sorted(filter(Path.is_file, folder.rglob("*.py"))):
        total.update(os.fsencode(path) + hashlib.sha256(path.read_bytes()).digest())
    return f"onnx2triton_{total.hexdigest()[:32]}"


def _forget(package: str) -> None:
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == package]:
        del sys.modules[name]
