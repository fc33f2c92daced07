"""Each stored tensor's type and layout, and whether it lies in the arena.

Places in the arena are given out by the runtime, which knows the sizes.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TypeGuard

from ..fuse.kernels import Fusion, Kernel
from ..ir.dtypes import DType
from ..ir.indexing import flatten, permuted, positions
from ..ir.poly import Shape, Size
from ..ir.scalars import TRUE, Expr
from ..ir.sizes import Index
from ..ir.tensors import Input, KernelCall, Load, Origin, Tensor
from .precision import choose_precision


@dataclass(frozen=True)
class MemoryPlan:
    narrowed: dict[Tensor, DType]
    dots: dict[KernelCall, str]
    orders: dict[Tensor, tuple[int, ...]]
    """The axes from outermost to innermost, for what kernels write."""
    outside_arena: set[Tensor]
    """What outlives its segment. Its address changes from call to call, so kernels fetch it from the table."""
    allocated: Mapping[Tensor, Shape]
    """For a tensor that may be a corner of a larger one, the shape of that."""
    precision: str

    def dtype(self, tensor: Tensor) -> DType:
        return self.narrowed.get(tensor, tensor.dtype)

    def order(self, tensor: Tensor) -> tuple[int, ...]:
        return self.orders.get(tensor, tuple(range(tensor.rank)))

    def offset(self, tensor: Tensor, index: Shape) -> Size:
        order = self.order(tensor)
        return flatten(permuted(index, order), permuted(self.allocated.get(tensor, tensor.shape), order))

    def is_dense(self, tensor: Tensor, index: Shape, tile: Sequence[Index]) -> bool:
        """Whether these loops run through its memory in order."""
        return self.offset(tensor, index) == flatten(positions(tile), [axis.extent for axis in tile])

    def loads_densely(self, value: Expr, tile: Sequence[Index]) -> TypeGuard[Load]:
        """Whether the value is only a load, by which these loops run through a tensor's memory in order."""
        return isinstance(value, Load) and value.guard is TRUE and self.is_dense(value.tensor, value.indices, tile)

    def stores_densely(self, kernel: Kernel) -> bool:
        """Whether the loops of a kernel with one store run through its result's memory in order."""
        (store,) = kernel.stores
        return self.is_dense(store.tensor, store.indices, kernel.variables)


def plan_memory(fusion: Fusion, precision: str, kept: Set[Origin]) -> MemoryPlan:
    """With no layouts yet."""
    outside_arena = set(fusion.program.roots) | _crossing_segments(fusion.kernels)
    return MemoryPlan(
        *choose_precision(fusion, precision, kept), {}, outside_arena, fusion.program.allocated, precision
    )


def _crossing_segments(kernels: list[Kernel]) -> set[Tensor]:
    written_in = {tensor: kernel.segment for kernel in kernels for tensor in kernel.writes}
    return {
        tensor
        for kernel in kernels
        for tensor in kernel.reads
        if isinstance(tensor.definition, Input) or written_in.get(tensor, kernel.segment) != kernel.segment
    }
