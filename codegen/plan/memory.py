"""Each stored tensor's type and layout, and whether it lies in the arena.

Places in the arena are given out by the runtime, which knows the sizes.
"""

from collections.abc import Set
from dataclasses import dataclass

from ..fuse.kernels import Fusion, Kernel
from ..ir.dtypes import DType
from ..ir.indexing import flatten, order_giving, permuted, positions, typical_stride
from ..ir.poly import Shape, Size
from ..ir.tensors import Input, KernelCall, Load, Origin, Tensor
from ..ir.terms import walk
from .precision import choose_precision


@dataclass(frozen=True)
class MemoryPlan:
    narrowed: dict[Tensor, DType]
    dots: dict[KernelCall, str]
    orders: dict[Tensor, tuple[int, ...]]
    """The axes from outermost to innermost, for what kernels write."""
    outside_arena: set[Tensor]
    """What outlives its segment. Its address changes from call to call, so kernels fetch it from the table."""

    def dtype(self, tensor: Tensor) -> DType:
        return self.narrowed.get(tensor, tensor.dtype)

    def order(self, tensor: Tensor) -> tuple[int, ...]:
        return self.orders.get(tensor, tuple(range(tensor.rank)))

    def offset(self, tensor: Tensor, index: Shape) -> Size:
        order = self.order(tensor)
        return flatten(permuted(index, order), permuted(tensor.shape, order))


def plan_memory(fusion: Fusion, precision: str, kept: Set[Origin]) -> MemoryPlan:
    roots = set(fusion.program.roots)
    orders = {
        kernel.result: kernel.order
        for kernel in fusion.kernels
        if kernel.result not in roots and (kernel.call is None or kernel.call.tile)
    }
    generated = {kernel.result for kernel in fusion.kernels if kernel.call is None}.intersection(orders)
    for kernel in fusion.kernels:
        if kernel.result in generated:
            _follow_source(kernel, orders)
    for kernel in fusion.kernels:
        if kernel.call and kernel.call.kernel == "matmul":
            _suit_operands(kernel, orders, generated)
    return MemoryPlan(*choose_precision(fusion, precision, kept), orders, roots | _crossing_segments(fusion.kernels))


def _follow_source(kernel: Kernel, orders: dict[Tensor, tuple[int, ...]]) -> None:
    """What is computed from a tensor with its channels last, as a pool or a norm is, keeps them there."""
    result, index, value = kernel.stores[0]
    for load in walk(value):
        if isinstance(load, Load) and (source := load.tensor) in orders and source.rank == result.rank > 2:
            innermost = orders[source][-1]
            is_aligned = result.shape[innermost] != 1 and load.indices[innermost] == index[innermost]
            if is_aligned and innermost != result.rank - 1:
                orders[result] = orders[source]
                return


def _suit_operands(kernel: Kernel, orders: dict[Tensor, tuple[int, ...]], generated: set[Tensor]) -> None:
    """Have a producer write in the order that a matmul reads. A library kernel keeps its innermost axis."""
    for hook in kernel.hooks.values():
        for load in walk(hook.body):
            if not (isinstance(load, Load) and (source := load.tensor) in orders):
                continue
            order = order_giving(flatten(positions(hook.axes), hook.extents), load.indices, source.shape)
            along = [axis for axis, index in enumerate(load.indices) if typical_stride(index, hook.axes[2]) == 1]
            if order is None and len(along) == 1:
                order = (*(axis for axis in range(source.rank) if axis != along[0]), along[0])
            if order and (source in generated or order[-1] == orders[source][-1]):
                orders[source] = order


def _crossing_segments(kernels: list[Kernel]) -> set[Tensor]:
    written_in = {tensor: kernel.segment for kernel in kernels for tensor in kernel.writes}
    return {
        tensor
        for kernel in kernels
        for tensor in kernel.reads
        if isinstance(tensor.definition, Input) or written_in.get(tensor, kernel.segment) != kernel.segment
    }
