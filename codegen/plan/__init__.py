"""Plan: how each stored tensor lies in memory, and how each kernel walks over it."""

from collections.abc import Set
from dataclasses import dataclass

from ..fuse.kernels import Fusion
from ..ir.program import Program
from ..ir.tensors import Origin, Tensor
from .launches import Launch, plan_launch
from .memory import MemoryPlan, plan_memory


@dataclass(frozen=True)
class Plan:
    program: Program
    memory: MemoryPlan
    launches: list[Launch]
    declined: dict[Tensor, str]
    """Why each stored tensor did not join its readers."""


def plan(fusion: Fusion, precision: str, kept: Set[Origin] = frozenset()) -> Plan:
    """The `kept` nodes are left as they are in fp32."""
    memory = plan_memory(fusion, precision, kept)
    return Plan(fusion.program, memory, [plan_launch(kernel, memory) for kernel in fusion.kernels], fusion.declined)
