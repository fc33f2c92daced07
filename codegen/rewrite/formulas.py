"""A weight of whole numbers that rises evenly along each axis becomes that formula of its index.

Exporters store position ids, index grids and all-true masks as tables. As formulas they cost no
load, and a gather through them is a plain view.
"""

import numpy as np

from ..ir.build import choose, tabulate
from ..ir.dtypes import Array, DType
from ..ir.poly import Shape, total
from ..ir.program import Program
from ..ir.scalars import SMALL_CONSTANT, Expr, const
from ..ir.tensors import Tensor, Weight

LARGEST_TABLE = 2**20
LONGEST_INDEX_TUPLE = 4


def recover_formulas(program: Program) -> None:
    roots = set(program.roots)
    for tensor in program.tensors():
        is_table = isinstance(tensor.definition, Weight) and tensor.dtype in (DType.BOOL, DType.INT32, DType.INT64)
        if is_table and tensor not in roots:
            _recover(tensor)


def _recover(tensor: Tensor) -> None:
    assert isinstance(tensor.definition, Weight)
    array = tensor.definition.array
    if not 1 < array.size <= LARGEST_TABLE:
        return
    if tensor.dtype is DType.BOOL:
        if array.min() == array.max():
            tensor.definition = tabulate(tensor.shape, DType.BOOL, lambda _: const(array.min(), DType.BOOL)).definition
        return
    # GatherND's indices hold a formula for each axis of its data, side by side.
    is_tuples = array.ndim > 1 and array.shape[-1] <= LONGEST_INDEX_TUPLE
    planes = [_plane(part) for part in (np.moveaxis(array, -1, 0) if is_tuples else [array])]
    if all(planes):

        def value(index: Shape) -> Expr:
            sizes = [total([start, *(a * b for a, b in zip(slopes, index, strict=False))]) for start, *slopes in planes]
            return choose(index[-1] if is_tuples else 0, sizes, tensor.dtype)

        tensor.definition = tabulate(tensor.shape, tensor.dtype, value).definition


def _plane(array: Array) -> list[int]:
    """The first value and the step along each axis, if those give every value; or else nothing."""
    if not -SMALL_CONSTANT <= array.min() <= array.max() <= SMALL_CONSTANT:
        return []
    steps = [np.unique(np.diff(array, axis=axis)) for axis in range(array.ndim)]
    if any(step.size > 1 for step in steps):
        return []
    return [int(array.flat[0]), *(int(step.sum()) for step in steps)]
