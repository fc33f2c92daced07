"""Plan: how each stored tensor lies in memory, and how each kernel walks over it."""

from collections.abc import Set
from dataclasses import dataclass

from ..fuse.kernels import Fusion, Kernel
from ..ir.program import Program
from ..ir.tensors import Origin, Tensor
from .folded_norms import fold_norms
from .launches import Launch, plan_launch
from .layout import choose_layouts
from .memory import MemoryPlan, plan_memory
from .multi_output import merge_launches


@dataclass(frozen=True)
class Plan:
    program: Program
    memory: MemoryPlan
    launches: list[Launch]
    declined: dict[Tensor, str]
    """Why each stored tensor did not join its readers."""

    def stored_because(self, kernel: Kernel) -> str:
        if kernel.call and (reason := self.program.unfused_attention.get(kernel.call)):
            return f"this attention is not one kernel, as {reason}"
        return "; ".join(dict.fromkeys(self.declined[store.tensor] for store in kernel.stores))


def plan(fusion: Fusion, precision: str, kept: Set[Origin] = frozenset()) -> Plan:
    """The `kept` nodes are left as they are in fp32."""
    memory = plan_memory(fusion, precision, kept)
    choose_layouts(fusion.kernels, set(fusion.program.roots), memory)
    kernels = fold_norms(fusion.kernels, memory)
    launches = merge_launches([plan_launch(kernel, memory) for kernel in kernels], memory)
    return Plan(fusion.program, memory, launches, fusion.declined)
