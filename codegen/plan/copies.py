"""Which of a hook's reads are plain copies. A library kernel can make those itself, and well ahead of their use."""

from collections.abc import Sequence

from ...kernels.specs import VECTOR_BYTES
from ..ir.bounds import nonnegative
from ..ir.dtypes import DType
from ..ir.poly import Size, content, linear_in
from ..ir.scalars import Apply, Expr
from ..ir.sizes import Index, ceildiv
from ..ir.tensors import Weight
from ..ir.terms import Term, free_indices, postorder, substitute, walk
from .access import Read, arms, conjuncts, difference_of, in_bounds
from .choices import ChosenRead
from .memory import MemoryPlan
from .precision import OPERAND_TYPES

RESIDUAL_TYPES = {*OPERAND_TYPES.values(), DType.UINT8}
"""A wider one would take too many registers."""


def is_deferrable(value: Term, tile: Sequence[Index], dot: str, memory: MemoryPlan, *, by_tma: bool) -> bool:
    """Whether a product of the kind `dot` can move this operand without looking at it. TMA moves only a matrix."""
    if not isinstance(value, Read | ChosenRead):
        return False
    (_, row, col), dtype = tile, OPERAND_TYPES.get(dot)
    if by_tma and not (isinstance(value, Read) and _is_matrix(value, row, col)):
        return False
    choices = [*postorder([value.address], arms)] if isinstance(value, ChosenRead) else [value]
    reads = [each for each in choices if isinstance(each, Read)]
    conditions = [value.mask, *(each.args[0] for each in choices if isinstance(each, Apply))]
    if dtype is None or any(memory.dtype(read.tensor) is not dtype for read in reads):
        return False
    return _are_in_vectors([read.offset for read in reads], conditions, col, dtype)


def _are_in_vectors(offsets: Sequence[Size], conditions: Sequence[Expr], col: Index, dtype: DType) -> bool:
    """Whether each `VECTOR_BYTES` of the columns lie side by side, are aligned, and are masked or chosen as one."""
    if any(isinstance(term, Read) for term in walk(*offsets, *conditions)):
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
            case Apply("lt" | "ge", sides) if (difference := difference_of(*sides)) is not None:
                return lane not in free_indices(substitute(difference, split)) or rises_from_a_boundary(difference)
        return col not in condition.free

    return all(map(rises_from_a_boundary, offsets)) and all(map(is_uniform, conditions))


def _is_matrix(value: Read, row: Index, col: Index) -> bool:
    """Whether it reads all of one, whose columns lie side by side, and whose rows follow each other at one stride."""
    stride, start = linear_in(value.offset - col.size, row)
    is_whole = {*conjuncts(value.mask)} == {in_bounds(row), in_bounds(col)}
    is_even = not free_indices(stride) and free_indices(start).isdisjoint([row, col])
    return is_whole and is_even and stride != 0 and nonnegative(stride)


def residual_in(epilogue: Term, tile: Sequence[Index], memory: MemoryPlan) -> Read | None:
    """The first activation that the epilogue reads just once, and that lies in memory as the product's result does."""
    reads, bounds = [term for term in walk(epilogue) if isinstance(term, Read)], {*map(in_bounds, tile)}
    for read in reads:
        tensor = read.tensor
        is_whole = bounds.issuperset(conjuncts(read.mask)) and memory.is_dense(tensor, read.indices, tile)
        is_alone = sum(each.tensor is tensor for each in reads) == 1
        is_narrow = memory.dtype(tensor) in RESIDUAL_TYPES
        if is_whole and is_alone and is_narrow and not isinstance(tensor.definition, Weight):
            return read
    return None
