"""What a function must know besides its own terms."""

from collections.abc import Set
from typing import NamedTuple

from ...ir.exactness import find_extremes
from ...ir.poly import Poly, Size
from ...ir.tensors import Tensor
from ...plan import Plan
from ...plan.memory import MemoryPlan
from .axes import AxisNames, name_axes
from .indices import primitive


class Context(NamedTuple):
    """What every function of a model shares."""

    memory: MemoryPlan
    axes: AxisNames
    extents: Set[Size]
    """The dynamic sizes that launches are given anyway, each without its constant factor."""
    sequence_lengths: Set[Size]
    """The dynamic ones that attention takes."""
    extremes: Set[Tensor]
    """The tensors that may hold a reduction's maximum or minimum."""

    @staticmethod
    def of(plan: Plan) -> "Context":
        kernels = [launch.kernel for launch in plan.launches]
        sizes: list[object] = [size for kernel in kernels if kernel.call for size in kernel.call.settings.values()]
        sizes += [
            tensor.numel for kernel in kernels for tensor in kernel.writes if tensor not in plan.memory.outside_arena
        ]
        extents = {primitive(size) for size in sizes if isinstance(size, Poly)}
        calls = [kernel.call for kernel in kernels if kernel.call and kernel.call.kernel == "attention"]
        lengths = {
            size for call in calls for role in ("queries", "keys") if isinstance(size := call.settings[role], Poly)
        }
        return Context(plan.memory, name_axes(plan), extents, lengths, find_extremes(plan.program.tensors()))
