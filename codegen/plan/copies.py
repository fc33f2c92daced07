"""Which of a hook's reads are plain copies. A library kernel can make those itself, and well ahead of their use."""

from collections.abc import Sequence

from ...kernels.specs import VECTOR_BYTES
from ..ir.bounds import nonnegative
from ..ir.dtypes import DType
from ..ir.poly import Size, content, linear_in
from ..ir.scalars import Apply, Expr
from ..ir.sizes import Index, ceildiv
from ..ir.tensors import Weight
from ..ir.terms import Term, free_indices, substitute, walk
from .access import Read, conjuncts, in_bounds, slack_of
from .memory import MemoryPlan

OPERAND_TYPES = {"fp16": DType.FLOAT16, "bf16": DType.BFLOAT16, "int8": DType.INT8, "fp8": DType.FLOAT8_E4M3FN}
"""The products whose operands a kernel may copy, with the type that those must already have."""
RESIDUAL_TYPES = {*OPERAND_TYPES.values(), DType.UINT8}
"""A wider one would take too many registers."""


def is_in_vectors(value: Read, col: Index, dtype: DType, memory: MemoryPlan) -> bool:
    """Whether it is a read of `dtype` in which each `VECTOR_BYTES` of columns are aligned and masked as one."""
    if memory.dtype(value.tensor) is not dtype or any(isinstance(term, Read) for term in walk(*value.parts)):
        return False
    width = VECTOR_BYTES * 8 // dtype.bits
    lane = Index("lane", width)
    split = {col: Index("vector", ceildiv(col.extent, width)).size * width + lane.size}

    def rises_from_a_boundary(size: Size) -> bool:
        first = substitute(size, split) - lane.size
        return lane not in free_indices(first) and content(first) % width == 0

    def is_uniform(condition: Expr) -> bool:
        match condition:
            case Apply("and" | "or" | "not", parts):
                return all(map(is_uniform, parts))
            case Apply("lt" | "ge", sides) if (slack := slack_of(*sides)) is not None:
                return lane not in free_indices(substitute(slack, split)) or rises_from_a_boundary(slack)
        return col not in condition.free

    return rises_from_a_boundary(value.offset) and is_uniform(value.mask)


def is_matrix(value: Read, row: Index, col: Index) -> bool:
    """Whether it reads all of one, whose columns lie side by side, and whose rows follow each other at one stride."""
    stride, start = linear_in(value.offset - col.size, row)
    is_whole = {*conjuncts(value.mask)} == {in_bounds(row), in_bounds(col)}
    is_even = not free_indices(stride) and free_indices(start).isdisjoint([row, col])
    return is_whole and is_even and stride != 0 and nonnegative(stride)


def residual_in(epilogue: Term, tile: Sequence[Index], memory: MemoryPlan) -> Read | None:
    """Its only read of an activation that lies as the product does."""
    reads, bounds = [term for term in walk(epilogue) if isinstance(term, Read)], {*map(in_bounds, tile)}
    for read in reads:
        tensor = read.tensor
        is_whole = bounds.issuperset(conjuncts(read.mask)) and memory.is_dense(tensor, read.indices, tile)
        is_alone = sum(each.tensor is tensor for each in reads) == 1
        is_narrow = memory.dtype(tensor) in RESIDUAL_TYPES
        if is_whole and is_alone and is_narrow and not isinstance(tensor.definition, Weight):
            return read
    return None
