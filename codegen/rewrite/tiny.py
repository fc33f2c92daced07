"""A batch of tiny products is pointwise. A program for each would spend its time starting, and its tile on padding."""

from functools import reduce
from operator import add

from ...kernels.costs import LAUNCH, NUM_SMS, Work, busy_time
from ..ir.build import reshaped_index, tabulate
from ..ir.poly import Shape
from ..ir.program import Program
from ..ir.scalars import Expr
from ..ir.sectors import LONE_LOAD_BYTES
from ..ir.tensors import MAX_UNROLLED_TAPS, KernelCall, Tensor, call_of

PROGRAM_TIME = 0.2
"""The microseconds for which a matmul's smallest program occupies an SM."""


def unroll_tiny_products(program: Program) -> None:
    for tensor in program.tensors():
        call = call_of(tensor, "matmul")
        if call and not call.takes_codes and (depth := _depth_if_tiny(call)):
            _unroll(tensor, call, depth)


def _depth_if_tiny(call: KernelCall) -> int | None:
    batch, m, n, k = (call.settings[name] for name in ("batch", "m", "n", "k"))
    if not (isinstance(m, int) and isinstance(n, int) and isinstance(k, int) and 2 * k <= MAX_UNROLLED_TAPS):
        return None
    saved = PROGRAM_TIME / NUM_SMS - busy_time(Work(sector_bytes=2 * m * n * k * LONE_LOAD_BYTES))
    # A dynamic batch may be of any size, and a small one loses little.
    is_worth_it = saved * batch > LAUNCH if isinstance(batch, int) else saved > 0
    return k if is_worth_it else None


def _unroll(tensor: Tensor, call: KernelCall, depth: int) -> None:
    a, b = call.hooks["a"], call.hooks["b"]

    def element(index: Shape) -> Expr:
        batch, row, col = reshaped_index(index, tensor.shape, (*a.extents[:2], b.extents[1]))
        return reduce(add, (a((batch, row, step)) * b((batch, col, step)) for step in range(depth)))

    tensor.definition = tabulate(tensor.shape, tensor.dtype, element).definition
