"""A weight that rises evenly along each axis, or is uniform or triangular, becomes that formula of its index.

Exporters store position ids, index grids and masks as tables. As formulas they cost no
load, and a gather through them is a plain view.
"""

import numpy as np

from ..ir.build import Body, choose, tabulate
from ..ir.dtypes import Array, DType
from ..ir.poly import Shape, total
from ..ir.program import Program
from ..ir.scalars import SMALL_CONSTANT, Expr, const, less, where
from ..ir.tensors import Weight, is_product

MAX_TABLE_ELEMENTS = 2**22
MAX_INDEX_TUPLE = 4


def recover_formulas(program: Program) -> None:
    tensors = program.tensors()
    # An integer product's bias may be all zeros by chance. As a weight, it leaves its layer like the others.
    epilogues = [tensor for tensor in tensors if any(map(is_product, tensor.sources))]
    kept = {*program.roots, *(each for tensor in epilogues for each in tensor.sources if each.dtype is DType.INT32)}
    for tensor in tensors:
        if (
            isinstance(table := tensor.definition, Weight)
            and tensor not in kept
            and 1 < table.array.size <= MAX_TABLE_ELEMENTS
        ):
            is_whole = tensor.dtype in (DType.INT32, DType.INT64)
            if formula := (_steps if is_whole else _mask)(table.array, tensor.dtype):
                tensor.definition = tabulate(tensor.shape, tensor.dtype, formula).definition


def _mask(array: Array, dtype: DType) -> Body | None:
    """One value throughout, or one up to a diagonal of the last two axes and another beyond it."""
    # Exporters give masks every axis of the scores. A float matrix is a product's operand, which is better loaded.
    if not (dtype is DType.BOOL or (dtype.compute is DType.FLOAT32 and array.ndim > 2)):
        return None
    bits = array.view(f"u{array.itemsize}")
    square = bits.reshape(-1, *(1, *array.shape)[-2:])
    near, far = square[0, -1, 0], square[0, 0, -1]
    diagonal = int((square[0, 0] == near).sum()) - 1
    if not (square == np.where(np.tri(square.shape[1], square.shape[2], diagonal, bool), near, far)).all():
        return None
    below, beyond = (const(value.view(array.dtype), dtype) for value in (near, far))
    return lambda index: where(less((0, *index)[-2] + diagonal, index[-1]), beyond, below)


def _steps(array: Array, dtype: DType) -> Body | None:
    # GatherND's indices hold a formula for each axis of its data, side by side.
    is_tuples = array.ndim > 1 and array.shape[-1] <= MAX_INDEX_TUPLE
    planes = [_plane(part) for part in (np.moveaxis(array, -1, 0) if is_tuples else [array])]

    def value(index: Shape) -> Expr:
        sizes = [total([start, *(a * b for a, b in zip(slopes, index, strict=False))]) for start, *slopes in planes]
        return choose(index[-1] if is_tuples else 0, sizes, dtype)

    return value if all(planes) else None


def _plane(array: Array) -> list[int]:
    """The first value and the step along each axis, if those give every value; or else nothing."""
    if not -SMALL_CONSTANT <= array.min() <= array.max() <= SMALL_CONSTANT:
        return []
    steps = [np.diff(array, axis=axis).ravel() for axis in range(array.ndim)]
    if any((step != step[:1]).any() for step in steps):
        return []
    return [int(array.flat[0]), *(int(step[:1].sum()) for step in steps)]
