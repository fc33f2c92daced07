"""The runtime's own kernels, which go around a segment's."""

from typing import Any

import torch

from ...kernels.core.launch import Target, block_for
from ...kernels.core.table import report_kernel, upload_kernel
from ..execution.executables import Executable
from ..execution.faults import Faults
from ..execution.recorder import KernelLaunch

_PLAIN: dict[str, Any] = {"enable_fp_fusion": True}
"""Triton 3.9 warns at any launch that leaves this out."""


def sequence_of(executable: Executable, ring: torch.Tensor, faults: Faults, target: Target) -> list[KernelLaunch]:
    """The executable's launches, with the table's upload before them, and its report after the last check."""
    table, launches = executable.table, executable.launches
    arguments = ring, table.words, table.entries
    upload = KernelLaunch(upload_kernel, 1, arguments, _PLAIN | {"BLOCK": block_for(table.entries, 1024, least=128)})
    if not (checks := faults.checkers(launches)):
        return [upload, *launches]
    report = KernelLaunch(report_kernel, 1, arguments, _PLAIN | {"num_warps": 1, "launch_pdl": target.capability >= 90})
    return [upload, *launches[: checks[-1] + 1], report, *launches[checks[-1] + 1 :]]
