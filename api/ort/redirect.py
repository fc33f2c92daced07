"""Making the real onnxruntime's modules hand out our classes, to everyone but its own tools and our `verify`.

Those do `import onnxruntime` as any program does, so it is one module for all, and it answers by who is asking.
"""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .stand_in import COLLECTION, by_name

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
        self._served: dict[int, tuple[dict[str, Any], dict[str, int]]] = {}
        """The globals of each module that has been given one of ours, and the ids of their values before that."""
        self._given: dict[str, Any] = {}

        def answer(module: ModuleType, name: str) -> Any:
            value = ModuleType.__getattribute__(module, name)
            if name in self._originals and value is self._originals[name]:
                return self._for(sys._getframe(1).f_globals, name)
            return value

        redirected = type("module", (ModuleType,), {"__getattribute__": answer, "__reduce__": by_name})
        for module in self._modules:
            module.__class__ = redirected
        # Modules that were imported earlier may hold the real ones under names of their own.
        for module in [each for each in [*sys.modules.values()] if issubclass(type(each), ModuleType)]:
            namespace = ModuleType.__getattribute__(module, "__dict__")  # Asking a lazy module would load it.
            namespace.update({key: self._for(namespace, name) for key, name in _holding(namespace, self._originals)})

    def _for(self, asking: dict[str, Any], name: str) -> Any:
        # By its file, as onnxruntime's tools import each other under bare names.
        file = str(asking.get("__file__"))
        if file.startswith((self._folder, _OUR_FOLDER)) and not file.startswith(f"{self._folder}backend/"):
            return self._originals[name]
        if id(asking) not in self._served:
            self._served[id(asking)] = asking, {key: id(value) for key, value in [*asking.items()]}
        self._given[name] = self._member(name)
        return self._given[name]

    def undo(self) -> None:
        for module in self._modules:
            module.__class__ = ModuleType
        for namespace, before in self._served.values():
            for key, name in _holding(namespace, self._given):
                if before.get(key) != id(namespace[key]):  # Otherwise the module imported it from us.
                    namespace[key] = self._originals[name]


def _holding(namespace: Mapping[str, Any], members: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each variable that holds one of `members`, with that one's name."""
    names = {id(value): name for name, value in members.items()}
    return [(key, names[id(value)]) for key, value in [*namespace.items()] if id(value) in names]
