"""Each stored tensor's type, layout and home.

Places in the arena are given out by the runtime, which knows the sizes.
"""

from dataclasses import dataclass

from ..fuse.kernels import Fusion, Kernel
from ..ir.dtypes import DType
from ..ir.indexing import flatten, order_giving, permuted, positions
from ..ir.poly import Shape, Size
from ..ir.scalars import TRUE
from ..ir.tensors import Call, Input, Load, Tensor
from .precision import choose_precision


@dataclass(frozen=True)
class Memory:
    narrowed: dict[Tensor, DType]
    dots: dict[Call, str]
    orders: dict[Tensor, tuple[int, ...]]
    """The axes from outermost to innermost, for what kernels write."""
    outside_arena: set[Tensor]
    """What outlives its stage. Its address changes from call to call, so kernels fetch it from the table."""

    def dtype(self, tensor: Tensor) -> DType:
        return self.narrowed.get(tensor, tensor.dtype)

    def order(self, tensor: Tensor) -> tuple[int, ...]:
        return self.orders.get(tensor, tuple(range(tensor.rank)))

    def offset(self, tensor: Tensor, index: Shape) -> Size:
        order = self.order(tensor)
        return flatten(permuted(index, order), permuted(tensor.shape, order))


def plan_memory(fusion: Fusion, precision: str) -> Memory:
    roots = set(fusion.program.roots)
    orders = {
        kernel.result: kernel.order
        for kernel in fusion.kernels
        if kernel.result not in roots and (kernel.call is None or kernel.call.tile)
    }
    for kernel in fusion.kernels:
        _make_operands_dense(kernel, orders)
    return Memory(*choose_precision(fusion, precision), orders, roots | _crossing_stages(fusion.kernels))


def _make_operands_dense(kernel: Kernel, orders: dict[Tensor, tuple[int, ...]]) -> None:
    """Have a producer write in the order that a matmul reads, where its stores stay as wide."""
    if kernel.call is None or kernel.call.kernel != "matmul":
        return
    for hook in kernel.hooks.values():
        load = hook.body
        if isinstance(load, Load) and load.guard is TRUE and load.tensor in orders:
            order = order_giving(flatten(positions(hook.axes), hook.extents), load.indices, load.tensor.shape)
            if order and order[-1] == orders[load.tensor][-1]:
                orders[load.tensor] = order


def _crossing_stages(kernels: list[Kernel]) -> set[Tensor]:
    written_in = {tensor: kernel.result.stage for kernel in kernels for tensor in kernel.writes}
    return {
        tensor
        for kernel in kernels
        for tensor in kernel.reads
        if isinstance(tensor.definition, Input) or written_in.get(tensor, kernel.result.stage) != kernel.result.stage
    }
