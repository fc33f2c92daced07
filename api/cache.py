"""Loading a model through the cache, which threads and processes share.

A reader takes no lock, and trusts only an entry that matches its seal. If the entry is missing or damaged, or is
dropped under it, it becomes a writer, and holds the entry's lock until its model is loaded.
"""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import metadata, resources
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import onnx

from .cache_folder import FOLDER_VARIABLE, LIMIT_VARIABLE, Entry, files_digest, size_limit, trim
from .codegen import library
from .codegen.errors import CompileError
from .codegen.frontend.read import OnnxModel
from .codegen.names import visible
from .codegen.options import Options
from .codegen.package.manifest import GENERATOR, digest
from .codegen.pipeline import PASSES, Package, build
from .loading import import_package, load_temporary
from .runtime.progress import progress

if TYPE_CHECKING:
    import torch

    from .runtime.model import Model


def load_cached(source: OnnxModel, options: Options, device: "torch.device") -> "Model":
    """The model, compiled only if the cache does not hold it."""
    entry, limit = Entry.of(_key(source, options)), size_limit()
    if module := _imported(entry):
        with suppress(ValueError):  # Its files may have just been dropped. Any other cause recurs below.
            return _loaded(module, device)
    with progress(f"Compiling {visible(source.title)}", len(PASSES)) as advance:

        def compiled() -> Package:
            package = build(source, options, lambda name: advance(PASSES.index(name)))
            advance(PASSES.index("write"))
            return package

        try:
            model, complaint = _load_as_writer(entry, source.title, compiled, device, limit)
        finally:
            with suppress(OSError):
                trim(limit)
    if complaint:
        warnings.warn(f"the compiled model cannot be cached {complaint}", stacklevel=1)
    return model


def _load_as_writer(
    entry: Entry, name: str, compiled: Callable[[], Package], device: "torch.device", limit: int | None
) -> tuple["Model", str | None]:
    """The model, and why it is not in the cache, if that is news to the user."""
    advice = f"set {FOLDER_VARIABLE} to a folder that can be written"
    with ExitStack() as held:
        try:
            held.enter_context(entry.locked())
        except OSError as error:
            return load_temporary(compiled(), device), f"({error}); {advice}"
        # Whoever had the lock before may have compiled it.
        if (module := _imported(entry)) is None:
            package = compiled()
            try:
                entry.store(package, name)
            except (OSError, CompileError) as error:
                return load_temporary(package, device), f"({error}); {advice}"
            module = import_package(entry.package)
        model = _loaded(module, device)
        if limit and (size := entry.size()) > limit:
            return model, f"(it takes {size:,} bytes, and the limit is {limit:,}); raise {LIMIT_VARIABLE}"
        return model, None


def _loaded(package: ModuleType, device: "torch.device") -> "Model":
    """The entry gains the machine code that the model compiles, for the next process."""
    model: Model = package.load(device)
    model._device.keep_code()
    return model


# The version number stays the same between releases, while the code changes. It is hashed on import, because that is
# the code that this process runs, whatever is installed later.
_COMPILER = files_digest(Path(str(resources.files("onnx2triton.codegen"))), "*.py")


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


def _imported(entry: Entry) -> ModuleType | None:
    """The entry's package, unless it is missing or damaged."""
    entry.mark_used()  # First, so that a trim passes over it while it loads.
    try:
        return import_package(entry.package) if entry.is_whole() else None
    except Exception:
        # Bytecode is not sealed, and damage to it can raise anything. Any other error recurs after the rebuild.
        return None
