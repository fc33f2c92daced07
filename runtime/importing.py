"""Importing a package's code fresh from its folder, and detecting later that the files have changed.

A reload runs the copy of this module that was imported before it, so this one imports no other of the package.
"""

import importlib
import io
import linecache
import sys
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, SOURCE_SUFFIXES, ExtensionFileLoader, FileFinder, SourceFileLoader
from importlib.util import MAGIC_NUMBER, decode_source, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

_CHECKED_BY_HASH = MAGIC_NUMBER + (0b11).to_bytes(4, "little")
"""How bytecode starts if Python checks it against the hash of its source (PEP 552)."""


class Code(NamedTuple):
    """One import of a package."""

    package: str
    folder: Path
    model: ModuleType
    fused: ModuleType
    sources: dict[str, bytes]
    """What each module was run from, by its path in the folder."""


def import_afresh(name: str) -> Code:
    """Import the package's modules anew. The old ones are left as they are, so models that use them keep working."""
    package = sys.modules[name]
    for each in _submodules(name):
        del sys.modules[each]
        vars(package).pop(each.removeprefix(f"{name}."), None)
    folder, loaders = Path(package.__path__[0]), [(ExtensionFileLoader, EXTENSION_SUFFIXES), (_Loader, SOURCE_SUFFIXES)]
    for path in map(str, (each.parent for each in folder.rglob("__init__.py"))):
        sys.path_importer_cache[path] = FileFinder(path, *loaders)
    # The first checks Triton's version, before any kernel needs a newer one.
    _, fused, model, _ = (
        importlib.import_module(f"{name}.{each}")
        for each in ("runtime.requirements", "fused", "model", "runtime.model")
    )
    used: list[Any] = [each.__loader__ for each in _submodules(name).values()]
    sources = {str(Path(each.path).relative_to(folder)): each.source for each in used if hasattr(each, "source")}
    return Code(name, folder, model, fused, sources)


def require_current(code: Code, stamp: str) -> None:
    """Refuse code that is no longer the folder's, or that was not generated along with the manifest of this stamp."""
    for name, imported in code.sources.items():
        path = code.folder / name
        try:
            source = path.read_bytes()
        except OSError as error:
            raise ValueError(f"cannot use {path}: {error.strerror}; compile the model again") from None
        if source != imported:
            raise ValueError(
                f"{path} has changed since it was imported, by a new compile or an edit;"
                f" call importlib.reload({code.package}) or restart Python, and load again"
            )
    for module in (code.model, code.fused):
        found = getattr(module, "CODE_STAMP", None)
        if found != stamp:
            lost = f'it is cut short, or has lost its last line, CODE_STAMP = "{stamp}"'
            cause = "it was compiled for another package" if found else lost
            raise ValueError(
                f"cannot use {module.__file__}: {cause}; restore it, or compile the model again with --force"
            )


def _submodules(package: str) -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if name.startswith(f"{package}.")}


class _Loader(SourceFileLoader):
    """Reads each file once, and caches by hash. Python goes by time and size, which a quick edit can leave the same."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self.source = Path(path).read_bytes()

    def exec_module(self, module: ModuleType) -> None:
        if "__builtins__" in vars(module):  # A reload of this module in place would change the models that use it.
            assert module.__spec__
            parent, _, child = self.name.rpartition(".")
            module = sys.modules[self.name] = vars(sys.modules[parent])[child] = module_from_spec(module.__spec__)
        # `triton.jit` reads a kernel's source through this cache, which never checks an entry that has no time.
        lines = io.StringIO(decode_source(self.source)).readlines()
        linecache.cache[self.path] = len(self.source), None, lines, self.path
        try:
            super().exec_module(module)
        finally:
            linecache.cache.pop(self.path, None)

    def get_data(self, path: str) -> bytes:
        if not path.endswith(".pyc"):
            return self.source if path == self.path else super().get_data(path)
        with suppress(OSError):
            if (bytecode := super().get_data(path)).startswith(_CHECKED_BY_HASH):
                return bytecode
        return _CHECKED_BY_HASH + bytes(8)  # No source has this hash, so Python compiles it, and caches that by hash.
