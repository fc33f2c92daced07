"""Tensors made from attributes and sizes."""

from collections.abc import Sequence

import numpy as np

from ...errors import CompileError
from ...ir.build import full, tabulate, vector, weight
from ...ir.dtypes import Array, DType
from ...ir.poly import Size
from ...ir.scalars import Expr, apply, const, number, where
from ...ir.sizes import ceildiv, maximum
from ...ir.tensors import Tensor
from ..refusals import require_at_least
from ..registry import op
from ..scope import require
from ..values import as_sizes, element, elements, sizes


@op("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    forms = [(value, None), (sparse_value, None), (value_float, "f4"), (value_floats, "f4")]
    forms += [(value_int, "i8"), (value_ints, "i8")]
    given = [np.asarray(form, dtype) for form, dtype in forms if form is not None]
    if len(given) != 1:
        raise CompileError(f"it must have exactly one of the value attributes, not {len(given)}")
    return weight(given[0])


def extents(shape: Tensor, name: str = "shape") -> list[Size]:
    """The elements of a tensor that is to be a shape. `name` is the input's, in the operator's specification."""
    found = sizes(shape, "extent")
    for extent in found:
        require_at_least(f"each element of {name}", extent, 0)
    return found


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros(1, np.float32) if value is None else value
    require(fill.size == 1, f"its attribute 'value' to have one element, not {fill.size}")
    return full(extents(shape, "its input"), const(fill.flat[0], DType.of(fill)), DType.of(fill))


@op("Shape")
def shape_(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return vector(x.shape[start:end])


@op("Size")
def size_(x: Tensor) -> Tensor:
    return full((), x.numel, DType.INT64)


@op("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, _, step = map(element, (start, limit, delta))
    count = _count(*(elements(tensor)[0] for tensor in (start, limit, delta)))
    return tabulate((count,), start.dtype, lambda index: first + number(index[0], first.dtype) * step)


def _count(start: Expr, limit: Expr, delta: Expr) -> Size:
    if start.dtype.is_float:
        steps = (limit - start).to(DType.FLOAT64) / delta.to(DType.FLOAT64)
        return maximum(as_sizes([apply("ceil", steps).to(DType.INT64)], "count")[0], 0)
    first, end, step = as_sizes([start, limit, delta], "bound")
    require(~number(step).equal(0), "a delta that is not 0")
    if isinstance(step, int):
        return maximum(ceildiv(end - first, step) if step > 0 else ceildiv(first - end, -step), 0)
    span = where(number(step) > 0, number(end - first), number(first - end))
    stride = maximum(step, -step)
    return maximum(ceildiv(as_sizes([span], "span")[0], stride), 0)
