"""Compiled packages on disk, shared between threads and processes.

An entry is a folder named by its key. It holds the `package`, and a `seal` that is written last: a digest of the key
and the package's files. Readers take no lock and trust only what matches its seal. Anything else is rebuilt, by one
writer at a time.
"""

import fcntl
import hashlib
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata, resources
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import onnx

from .codegen import library
from .codegen.errors import CompileError
from .codegen.frontend.read import OnnxModel
from .codegen.options import Options
from .codegen.package.manifest import GENERATOR, digest
from .codegen.package.write import write
from .codegen.pipeline import Package, build
from .loading import import_package, load_temporary

if TYPE_CHECKING:
    import torch

    from .runtime.model import Model

FOLDER_VARIABLE = "ONNX2TRITON_CACHE_DIR"


def load_cached(source: OnnxModel, options: Options, device: "torch.device") -> "Model":
    """The model, compiled only if the cache does not hold it."""
    entry = _folder() / "packages" / _key(source, options)
    if (module := _imported(entry)) is None:
        with ExitStack() as held:
            try:
                held.enter_context(_locked(entry))
            except OSError as error:
                return _load_uncached(build(source, options), device, error)
            # Whoever had the lock before may have compiled it.
            if (module := _imported(entry)) is None:
                package = build(source, options)
                try:
                    _store(package, entry)
                except (OSError, CompileError) as error:
                    return _load_uncached(package, device, error)
                module = import_package(entry / "package")
    model: Model = module.load(device)
    return model


def _folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike Path's, this expanduser does not raise for a user with no home.
    return Path(os.path.expanduser(os.environ.get(FOLDER_VARIABLE) or f"{user_cache}/{GENERATOR}")).absolute()  # noqa: PTH111


def _files_digest(folder: Path, pattern: str) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.rglob(pattern)):
        if path.is_file() and path.parent.name != "__pycache__":
            with path.open("rb") as file:
                total.update(os.fsencode(path.relative_to(folder)) + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


# The version number stays the same between releases, while the code changes. It is hashed on import, because that is
# the code that this process runs, whatever is installed later.
_COMPILER = _files_digest(Path(str(resources.files("onnx2triton.codegen"))), "*.py")


def _key(source: OnnxModel, options: Options) -> str:
    """Everything that the package's bytes depend on."""
    consts = [(name, np.asarray(value)) for name, value in sorted(options.consts.items())]
    versions = metadata.version(GENERATOR), onnx.__version__, np.__version__
    parts = (
        (source.sha256, options.precision, options.keep_fp32, sorted(options.dims.items())),
        [(name, value.dtype.name, value.shape, value.tobytes()) for name, value in consts],
        (versions, _COMPILER, library.sources("kernels"), library.sources("runtime")),
    )
    return digest(repr(parts).encode())


def _seal(entry: Path) -> bytes:
    return f"{entry.name} {_files_digest(entry / 'package', '*')}\n".encode()


def _imported(entry: Path) -> ModuleType | None:
    """The entry's package, unless it is missing or damaged."""
    try:
        return import_package(entry / "package") if (entry / "seal").read_bytes() == _seal(entry) else None
    except Exception:
        # Bytecode is not sealed, and damage to it can raise anything. Any other error recurs after the rebuild.
        return None


@contextmanager
def _locked(entry: Path) -> Iterator[None]:
    """Lock the entry against other writers. The system releases the lock if its holder dies."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with entry.with_suffix(".lock").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough if the process has forked in the meantime.
            fcntl.flock(file, fcntl.LOCK_UN)


def _store(package: Package, entry: Path) -> None:
    if entry.is_dir():
        shutil.rmtree(entry)
    entry.unlink(missing_ok=True)
    write(entry / "package", package.files, package.weights)
    (entry / "seal").write_bytes(_seal(entry))


def _load_uncached(package: Package, device: "torch.device", cause: Exception) -> "Model":
    advice = f"set {FOLDER_VARIABLE} to a folder that can be written"
    warnings.warn(f"the compiled model cannot be cached ({cause}); {advice}", stacklevel=1)
    return load_temporary(package, device)
