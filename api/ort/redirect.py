"""Making the real onnxruntime's modules hand out our classes, to everyone but its own tools and our `verify`.

Those do `import onnxruntime` as any program does, so it is one module for all, and it answers by who is asking.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .stand_in import COLLECTION

REPLACED = frozenset(
    "IOBinding InferenceSession ModelMetadata NodeArg OrtArenaCfg OrtDevice OrtMemoryInfo OrtValue RunOptions"
    " SessionOptions copy_tensors create_and_register_allocator create_and_register_allocator_v2"
    " get_available_providers get_device preload_dlls set_seed".split()
)
"""The enums, the errors, the version and the switches for logs and telemetry serve both libraries as they are."""

_OUR_FOLDER = f"{Path(__file__).parents[1]}/"


class Redirection:
    def __init__(self, real: ModuleType, member: Callable[[str], Any]) -> None:
        self._member, self._folder = member, f"{Path(real.__file__ or '').parent}/"
        self._originals = {name: vars(real)[name] for name in REPLACED if name in vars(real)}
        self._modules = [each for each in (real, sys.modules.get(COLLECTION)) if each]
        self._served: dict[int, dict[str, Any]] = {}
        """The globals of the modules that have been given one of ours."""
        self._given: dict[str, Any] = {}

        def answer(module: ModuleType, name: str) -> Any:
            value = ModuleType.__getattribute__(module, name)
            if name in self._originals and value is self._originals[name]:
                return self._for(sys._getframe(1).f_globals, name)
            return value

        redirected = type("module", (ModuleType,), {"__getattribute__": answer})
        for module in self._modules:
            module.__class__ = redirected
        # Modules that were imported earlier may hold the real ones under names of their own.
        loaded = [each for each in [*sys.modules.values()] if issubclass(type(each), ModuleType)]
        _rebind((ModuleType.__getattribute__(each, "__dict__") for each in loaded), self._originals, self._for)

    def _for(self, asking: dict[str, Any], name: str) -> Any:
        # By its file, as onnxruntime's tools import each other under bare names.
        file = str(asking.get("__file__"))
        if file.startswith((self._folder, _OUR_FOLDER)) and not file.startswith(f"{self._folder}backend/"):
            return self._originals[name]
        self._served[id(asking)], self._given[name] = asking, self._member(name)
        return self._given[name]

    def undo(self) -> None:
        for module in self._modules:
            module.__class__ = ModuleType
        _rebind(self._served.values(), self._given, lambda _, name: self._originals[name])


def _rebind(
    namespaces: Iterable[dict[str, Any]], old: Mapping[str, Any], new: Callable[[dict[str, Any], str], Any]
) -> None:
    names = {id(value): name for name, value in old.items()}
    for namespace in [*namespaces]:
        for key, value in [*namespace.items()]:
            if id(value) in names:
                namespace[key] = new(namespace, names[id(value)])
