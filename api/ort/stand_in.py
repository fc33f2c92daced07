"""onnxruntime's modules and its installed metadata, for where it is not installed."""

import importlib
import os
import re
from collections.abc import Callable, Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from . import interface
from .environment import VERSION
from .errors import EXTENSION, KINDS
from .providers import has_gpu

PACKAGE, GPU_BUILD = "onnxruntime", "onnxruntime-gpu"
COLLECTION = "onnxruntime.capi.onnxruntime_inference_collection"

_FACTS = {"__version__": VERSION, "package_name": PACKAGE}
_CONTENTS: dict[str, dict[str, Any]] = {
    PACKAGE: _FACTS | {"version": VERSION, "cuda_version": ""},
    "onnxruntime.capi": {},
    "onnxruntime.capi._pybind_state": KINDS,
    "onnxruntime.capi.build_and_package_info": _FACTS,
    COLLECTION: {},
    EXTENSION: KINDS,
}


def by_name(module: ModuleType) -> tuple[Any, ...]:
    """cloudpickle sends a function's modules along with it, but does not know a subclass for a module."""
    return importlib.import_module, (module.__name__,)


class StandIn(ModuleType):
    """One of onnxruntime's modules. `member` gives the classes and functions of the interface."""

    def __init__(self, name: str, member: Callable[[str], Any]) -> None:
        super().__init__(name)
        children = {each.rpartition(".")[2]: StandIn(each, member) for each in _CONTENTS if _parent(each) == name}
        vars(self).update(_CONTENTS[name], **children, _member=member, __file__=__file__)
        self.__all__ = [each for each in (*vars(self), *interface.__all__) if not each.startswith("_")]

    __reduce__ = by_name

    def __getattr__(self, name: str) -> Any:
        if name not in interface.__all__:
            raise AttributeError(f"onnx2triton, in the place of {self.__name__!r}, has no attribute {name!r}")
        return self._member(name)

    def __dir__(self) -> list[str]:
        return [*vars(self), *interface.__all__]


def _parent(name: str) -> str:
    return name.rpartition(".")[0]


class Loader:
    """Hands out the modules of one `StandIn` for the package."""

    def __init__(self, member: Callable[[str], Any]) -> None:
        self._package = StandIn(PACKAGE, member)

    def spec(self, name: str) -> ModuleSpec | None:
        is_package = any(_parent(each) == name for each in _CONTENTS)
        return ModuleSpec(name, self, origin=__file__, is_package=is_package) if name in _CONTENTS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module: ModuleType = self._package
        for child in spec.name.split(".")[1:]:
            module = getattr(module, child)
        return module

    def exec_module(self, module: ModuleType) -> None:
        """It is complete already."""


class _Distribution(metadata.Distribution):
    def __init__(self, name: str, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(path)


def missing_distributions(name: str | None) -> Iterator[metadata.Distribution]:
    """Libraries ask for a build by name before they use it, and some install it if it is not there."""
    name = re.sub(r"[-_.]+", "-", name or "").lower()
    if name in (PACKAGE, GPU_BUILD) and not _installed(name) and (name == PACKAGE or has_gpu()):
        yield _Distribution(name, _installed(PACKAGE) or _installed(GPU_BUILD) or VERSION)


def _installed(name: str) -> str | None:
    found = metadata.MetadataPathFinder().find_distributions(metadata.DistributionFinder.Context(name=name))
    return next((each.version for each in found), None)
