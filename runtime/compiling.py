"""Compiling a stage's kernels side by side, ahead of their first launch."""

import os
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from .stage import Launch

MOST_THREADS = 16


def compile_all(launches: Sequence[Launch], device: int) -> None:
    """Errors are left for the launch to raise. The caller holds Triton's lock."""

    def build(launch: Launch) -> None:
        with suppress(Exception), torch.cuda.device(device):
            compiled = launch.kernel.warmup(*launch.args, grid=(1,), **launch.options)
            # This runs the C compiler, and leaves the result on disk. It must not be used: all launchers are modules of
            # one name, and threads that load them together can get each other's.
            triton.runtime.driver.active.launcher_cls(compiled.src, compiled.metadata)

    distinct = {(each.kernel, _variant(each.args), *each.options.items()): each for each in launches}
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        pool.map(build, distinct.values())


def _variant(argument: Any) -> Hashable:
    """What Triton compiles an argument for."""
    match argument:
        case tuple():
            return tuple(map(_variant, argument))
        case torch.Tensor():
            return argument.dtype
        case TensorDescriptor():
            return argument.base.dtype, *argument.block_shape
    return argument if callable(argument) else repr(argument)
