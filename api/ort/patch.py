"""`patch_onnxruntime`: from then on, a program that imports onnxruntime gets our sessions."""

import multiprocessing.spawn
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

from ..codegen.options import Options
from . import interface, session
from .options import SessionOptions
from .providers import ProviderOptions, Providers
from .redirect import Redirection
from .stand_in import PACKAGE, Loader, StandIn, missing_distributions

_patches: list["Patch"] = []
"""Those that are in force. The last one's settings count."""


class InferenceSession(session.InferenceSession):
    """Our session with the patch's settings. Like onnxruntime's, it takes any keyword."""

    # A library puts its tensors where the first provider says, and its caller's are where that caller asked for.
    _reports_as_asked = True

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: object,
    ) -> None:
        settings = _patches[-1]._settings if _patches else {}
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **settings)


def _member(name: str) -> Any:
    return InferenceSession if name == "InferenceSession" else getattr(interface, name)


class Patch:
    """What `patch_onnxruntime` returns. Call `undo`, or use it in a `with`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._hook: _Hook = _patches[0]._hook if _patches else _Hook()
        _patches.append(self)

    def undo(self) -> None:
        """Sessions that have been made keep working."""
        if self in _patches:
            _patches.remove(self)
            if not _patches:
                self._hook.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling it patches that process."""
        return Patch, (self._settings,)


def patch_onnxruntime(precision: str = "fp32", *, device: str | None = None) -> Patch:
    """From here on onnxruntime's sessions are ours, whether or not it is installed or has been imported.

    Its `quantization` and `transformers` subpackages keep the real one. The arguments are as for `InferenceSession`.
    """
    return Patch({"precision": Options(precision).precision, "device": device})


class _Hook(metadata.DistributionFinder):
    """Waits for onnxruntime's import, as a program may have to set variables before that."""

    def __init__(self) -> None:
        self._loader = Loader(_member)
        self._redirection: Redirection | None = None
        if real := sys.modules.get(PACKAGE):
            self._redirect(real)
        sys.meta_path.insert(0, self)
        # A worker that is spawned unpickles this dictionary before it imports anything of the program's.
        self._preparation = prepare = multiprocessing.spawn.get_preparation_data
        multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), __name__: _patches[-1]}

    def _redirect(self, real: ModuleType) -> None:
        self._redirection = Redirection(real, _member)

    def remove(self) -> None:
        multiprocessing.spawn.get_preparation_data = self._preparation
        sys.meta_path.remove(self)
        if self._redirection:
            self._redirection.undo()
        for name in [name for name, module in [*sys.modules.items()] if type(module) is StandIn]:
            del sys.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != PACKAGE:
            return self._loader.spec(name) if type(sys.modules.get(PACKAGE)) is StandIn else None
        others = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is None or spec.origin is None:  # A folder of this name with no code is what an uninstall leaves.
            return self._loader.spec(name)
        loader: Any = spec.loader

        def execute(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if self in sys.meta_path and not self._redirection:
                self._redirect(module)

        loader.exec_module = execute
        return spec

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        return missing_distributions(context and context.name)
