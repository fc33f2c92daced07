"""Finding the function for each launch on one card: loaded already, stored in the package, or compiled now."""

import warnings
from collections.abc import Hashable, Sequence
from contextlib import closing, suppress

from ...kernels.core.launch import Target
from ..execution.recorder import KernelLaunch
from ..progress import with_progress
from .compiling import compiled
from .driver import in_context
from .launching import Function
from .machine_code import Build, DamagedCodeError, NotBuiltError, Store
from .variants import key_of, variant_of

Loaded = Sequence[tuple[KernelLaunch, Function]]

_functions: dict[tuple[int, str], Function] = {}
"""By card and key. A package's models share them."""


class Loader:
    def __init__(self, index: int, target: Target) -> None:
        self._index, self._target = index, target
        self._by_variant: dict[Hashable, Function] = {}
        self.store: Store | None = None
        self.may_compile = True
        self.keeps_code = False
        """Whether what it compiles is added to the store."""

    def read_build(self) -> Build | None:
        try:
            return self.store.read_build() if self.store else None
        except DamagedCodeError as error:
            self._complain(error)
        return None

    def load_stored(self) -> None:
        """So that no call has to."""
        for key in self.store.keys() if self.store else ():
            self._stored(key)

    def load(self, launches: Sequence[KernelLaunch]) -> Loaded:
        variants = [*map(variant_of, launches)]
        new = {each: launch for each, launch in zip(variants, launches, strict=True) if each not in self._by_variant}
        keys = {variant: key_of(variant, self._target.capability) for variant in new}
        if missing := {key: new[variant] for variant, key in keys.items() if not self._stored(key)}:
            self._compile(missing)
        self._by_variant |= {variant: _functions[self._index, key] for variant, key in keys.items()}
        return [(launch, self._by_variant[variant]) for launch, variant in zip(launches, variants, strict=True)]

    def launch(self, loaded: Loaded, stream: int) -> None:
        with in_context(self._index):
            for launch, function in loaded:
                function.launch(launch, stream)

    def _stored(self, key: str) -> bool:
        """Whether it is loaded now."""
        try:
            if (self._index, key) not in _functions and self.store and (code := self.store.read(key)):
                with in_context(self._index):
                    _functions[self._index, key] = Function(code)
        except DamagedCodeError as error:
            self._complain(error)
        return (self._index, key) in _functions

    def _complain(self, error: DamagedCodeError) -> None:
        if not self.may_compile:
            raise error
        if not self.keeps_code:  # Otherwise it is replaced.
            warnings.warn(f"{error}. Until then, kernels are compiled as they are needed", stacklevel=1)

    def _compile(self, launches: dict[str, KernelLaunch]) -> None:
        if not self.may_compile:
            raise NotBuiltError(next(iter(launches.values())).kernel.__name__, self._target.capability)
        with closing(compiled([*launches.values()], self._target)) as codes:
            ready = [*with_progress(codes, len(launches), "Compiling kernels")]
        for key, code in zip(launches, ready, strict=True):
            with in_context(self._index):
                _functions[self._index, key] = Function(code)
            if self.store and self.keeps_code:
                with suppress(OSError):  # The folder may be read-only, or gone.
                    self.store.write(key, code)
