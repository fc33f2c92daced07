"""The least memory traffic and arithmetic that each kernel needs, as sizes."""

from collections import defaultdict
from collections.abc import Iterator

from ...kernels.specs import LAUNCHERS
from ..fuse.kernels import Kernel
from ..ir.poly import Size, product, total
from ..ir.scalars import Apply, Expr
from ..ir.sizes import minimum
from ..ir.tensors import Load, Reduction, Tensor, WindowReduction, repeats
from ..ir.terms import walk
from .memory import MemoryPlan


def bytes_moved(kernel: Kernel, memory: MemoryPlan) -> Size:
    """Each element counts once, and a tensor that is only sampled, such as an embedding table, counts in part."""
    loaded: dict[Tensor, Size] = defaultdict(int)
    for term, count in _evaluations(kernel):
        if isinstance(term, Load):
            loaded[term.tensor] += count
    elements = {tensor: minimum(count, tensor.numel) for tensor, count in loaded.items()}
    elements |= {tensor: tensor.numel for tensor in kernel.writes}
    return total(count * memory.dtype(tensor).storage.numpy.itemsize for tensor, count in elements.items())


def operations(kernel: Kernel) -> Size:
    """Two for each term of a product. A kernel with no product counts one for each float function that it applies."""
    if kernel.call and (count_of := LAUNCHERS[kernel.call.kernel].operations):
        in_products: Size = count_of(kernel.call.settings, minimum)
        return in_products
    return total(count for term, count in _evaluations(kernel) if not isinstance(term, Load) and term.dtype.is_float)


def _evaluations(kernel: Kernel) -> Iterator[tuple[Expr, Size]]:
    """Each term of the kernel and its hooks that loads or computes, with how often it must."""
    functions = [([hook.body], hook.axes) for hook in kernel.hooks.values()]
    for bodies, variables in [*functions, (kernel.values, kernel.variables)]:
        for term in walk(*bodies):
            if isinstance(term, Load | Apply | Reduction | WindowReduction):
                free = term.value.free if isinstance(term, Reduction) else term.free
                yield term, repeats(term) * product(variable.extent for variable in variables if variable in free)
