"""Compiling kernels in parallel, ahead of their first launch, and launching them."""

import os
import threading
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch
import triton
from triton.runtime.cache import triton_key
from triton.tools.tensor_descriptor import TensorDescriptor

from ..execution.recorder import KernelLaunch
from ..lock import TRITON_LOCK
from ..requirements import explaining_setup
from .progress import with_progress
from .ptx import ptx_workarounds

MAX_THREADS = 16


class Compiler:
    def __init__(self, device: int, shared_bytes: int) -> None:
        self._device, self._shared_bytes = device, shared_bytes
        self._options: dict[Hashable, dict[str, Any]] = {}
        """For each kernel that is built, the options with which it fits the card."""
        # Triton hashes its whole library for its cache key. Do that while the weights load.
        self._hashing = threading.Thread(target=triton_key)
        self._hashing.start()

    def build(self, launches: Sequence[KernelLaunch]) -> None:
        """Compile and load what the launches need, and set their options to those that it was built with."""
        keys = [*map(variant_of, launches)]
        if new := {key: launch for key, launch in zip(keys, launches, strict=True) if key not in self._options}:
            with TRITON_LOCK, ptx_workarounds(), explaining_setup(), torch.cuda.device(self._device):
                triton.runtime.driver.active.get_current_device()  # The first use runs the C compiler.
                self._hashing.join()
                self._build_all(new)
        for key, launch in zip(keys, launches, strict=True):
            launch.options.update(self._options[key])

    def _build_all(self, launches: dict[Any, KernelLaunch]) -> None:
        pool = ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1))
        try:
            built = [*with_progress(pool.map(self._built, launches.values()), len(launches), "Compiling kernels")]
        finally:
            pool.shutdown(cancel_futures=True)
        for key, (compiled, options) in zip(launches, built, strict=True):
            compiled[1, 1, 1]  # Asking for a launcher loads the kernel.
            self._options[key] = options

    def _built(self, launch: KernelLaunch) -> tuple[Any, dict[str, Any]]:
        options = dict(launch.options)
        with torch.cuda.device(self._device):
            # Tile rules only estimate shared memory, as hooks use some too. A shallower pipeline gives the same result.
            while True:
                compiled = launch.kernel.warmup(*launch.args, grid=(1,), **options)
                if compiled.metadata.shared <= self._shared_bytes or options.get("num_stages", 1) == 1:
                    break
                options["num_stages"] -= 1
            # This runs the C compiler, and leaves the result on disk. It must not be used: all launchers are modules of
            # one name, and threads that load them together can get each other's.
            with suppress(Exception):
                triton.runtime.driver.active.launcher_cls(compiled.src, compiled.metadata)
        return compiled, options

    def launch(self, launches: Sequence[KernelLaunch]) -> None:
        """Launch on the current stream. `build` must have seen the launches."""
        with TRITON_LOCK, ptx_workarounds(), torch.cuda.device(self._device):
            for launch in launches:
                launch.kernel[launch.programs,](*launch.args, **launch.options)


def variant_of(launch: KernelLaunch) -> Hashable:
    """A key that is equal for launches that Triton serves with the same specialization of a kernel."""
    return launch.kernel, _variant(launch.args), *launch.options.items()


def _variant(argument: Any) -> Hashable:
    """What Triton specializes on in an argument."""
    match argument:
        case tuple():
            return tuple(map(_variant, argument))
        case torch.Tensor():
            return argument.dtype
        case TensorDescriptor():
            return argument.base.dtype, *argument.block_shape
    return argument if callable(argument) else repr(argument)
