"""Plan: how each stored tensor lies in memory, and how each kernel walks over it."""

from dataclasses import dataclass

from ..fuse.kernels import Fusion
from ..ir.program import Program
from .launches import Launch, plan_launch
from .memory import Memory, plan_memory


@dataclass(frozen=True)
class Plan:
    program: Program
    memory: Memory
    launches: list[Launch]


def plan(fusion: Fusion, precision: str) -> Plan:
    memory = plan_memory(fusion, precision)
    return Plan(fusion.program, memory, [plan_launch(kernel, memory) for kernel in fusion.kernels])
