"""Compiling kernels for a chip, in parallel. It needs neither the chip nor a C compiler."""

import ast
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import triton_key

from ...kernels.core.launch import Target
from ..execution.recorder import KernelLaunch
from ..lock import TRITON_LOCK
from ..requirements import explaining_setup
from .machine_code import MachineCode
from .ptx import ptx_workarounds
from .variants import compiler_options


def compiled(launches: Sequence[KernelLaunch], target: Target) -> Generator[MachineCode, None, None]:
    """The code for each, as it becomes ready. Triton is patched until the last."""
    with compiling_for(target.capability) as enlist, _parsing_in_turn(), explaining_setup():
        triton_key()  # It hashes its whole library, which each thread would otherwise do again.
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)), initializer=enlist)
        try:
            yield from pool.map(partial(_compiled, shared_bytes=target.shared_bytes), launches)
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _parsing_in_turn() -> Iterator[None]:
    """Before Python 3.11.8, `ast.parse` may raise a SystemError if two threads are in it (cpython#106905)."""
    parse, lock = ast.parse, threading.RLock()

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return parse(*args, **kwargs)

    ast.parse = in_turn
    try:
        yield
    finally:
        ast.parse = parse


def _compiled(launch: KernelLaunch, shared_bytes: int) -> MachineCode:
    options = compiler_options(launch)
    # Tile rules only estimate shared memory, as hooks use some too. A shallower pipeline gives the same result.
    while (kernel := launch.kernel.warmup(*launch.args, grid=(1,), **options)).metadata.shared > shared_bytes:
        if options.get("num_stages", 1) == 1:
            raise ValueError(
                f"{kernel.name} needs {kernel.metadata.shared:,} bytes of shared memory, and has {shared_bytes:,}"
            )
        options["num_stages"] -= 1
    metadata = kernel.metadata
    workspace = launch.workspace.nbytes // launch.programs if launch.workspace else 0
    if metadata.num_ctas != 1 or metadata.global_scratch_size > workspace or metadata.profile_scratch_size:
        raise ValueError(f"{kernel.name} needs clusters, or more of Triton's scratch memory than its launch gives it")
    parameters, descriptors = dict(kernel.src.signature), metadata.tensordesc_meta or []
    return MachineCode(metadata.name, metadata.num_warps, metadata.shared, parameters, descriptors, kernel.kernel)


@contextmanager
def compiling_for(capability: int) -> Iterator[Callable[[], None]]:
    """It gives a function that enlists the calling thread. In that thread, `kernel.warmup` compiles for this chip."""
    drivers = triton.runtime.driver
    with TRITON_LOCK, ptx_workarounds():
        previous = drivers._active
        drivers.set_active(stand_in := _StandIn(_AbsentGpu(capability), previous))
        try:
            yield stand_in.enlist
        finally:
            drivers.set_active(previous)


class _AbsentGpu:
    """All that Triton asks of its driver to compile. The real one starts by running a C compiler."""

    def __init__(self, capability: int) -> None:
        self._target = GPUTarget("cuda", capability, 32)

    def get_current_device(self) -> str:
        return f"sm_{self._target.arch}"

    def get_current_stream(self, device: str) -> int:
        return 0

    def get_current_target(self) -> Any:
        return self._target


class _StandIn:
    """Triton has one driver for the process, and the program's other threads may be launching kernels of their own."""

    def __init__(self, ours: _AbsentGpu, theirs: Any) -> None:
        self._ours, self._theirs, self._thread = ours, theirs, threading.local()

    def enlist(self) -> None:
        self._thread.is_ours = True

    def __getattr__(self, name: str) -> Any:
        if getattr(self._thread, "is_ours", False):
            return getattr(self._ours, name)
        return getattr(self._theirs or triton.runtime.driver.default, name)
