"""Loads at indices that come from data."""

from ...errors import CompileError
from ...ir.build import replaced, tabulate, view
from ...ir.dtypes import DType
from ...ir.poly import Shape, Size
from ...ir.scalars import Expr, equal, less, number, where
from ...ir.tensors import Tensor, lookup
from ..registry import op
from ..scope import require, require_at_most, require_equal, scope
from ..values import as_sizes, axis_in, element, elements


def checked(index: Expr, extent: Size) -> Size:
    """`index` along an axis, counting from the end if negative. Out of range, it raises IndexError at the call."""
    return lookup(index, extent, scope().origin)


def checked_from_front(index: Expr, extent: Size) -> Size:
    """As `checked`, but a negative index is out of range too."""
    return checked(where(index < 0, number(extent, index.dtype), index), extent)


@op("Gather")
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_in(axis, data.rank)
    extent, after = data.shape[axis], axis + indices.rank
    require_indexable(indices, extent)

    def picked(index: Shape) -> Expr:
        place = checked(indices.at(index[axis:after]), extent)
        return data.at((*index[:axis], place, *index[after:]))

    return tabulate(replaced(data.shape, axis, *indices.shape), data.dtype, picked)


def require_indexable(indices: Tensor, *extents: Size) -> None:
    """A bad index is replaced by 0 until the call can raise, so there must be an element 0."""
    for extent in extents:
        require(less(0, extent) | equal(indices.numel, 0), "a non-empty axis to index")


def require_within(indices: Tensor, data: Tensor, axis: int) -> None:
    """Each index stands for the element of `data` at its own place, but for `axis`."""
    require(data.rank == indices.rank, "data and indices of one rank")
    require_indexable(indices, data.shape[axis])
    for other in range(data.rank):
        if other != axis:
            require_at_most(indices.shape[other], data.shape[other], "indices no larger than the data off its axis")


def tuple_length(indices: Tensor, most: int) -> int:
    """How many axes each tuple along the last axis of `indices` covers."""
    require(indices.rank > 0, "indices with an axis of tuples")
    if not isinstance(length := indices.shape[-1], int):
        raise CompileError("the last extent of its indices fixes a rank, so it must be static; bind it with --dim")
    require(length <= most, "index tuples no longer than the data's rank")
    return length


@op("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_in(axis, data.rank)
    require_within(indices, data, axis)

    def picked(index: Shape) -> Expr:
        return data.at(replaced(index, axis, checked(indices.at(index), data.shape[axis])))

    return tabulate(indices.shape, data.dtype, picked)


@op("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(0 <= batch_dims < indices.rank, "fewer batch dims than its indices have axes")
    depth, outer = tuple_length(indices, data.rank - batch_dims), indices.rank - 1
    for axis in range(batch_dims):
        require_equal(data.shape[axis], indices.shape[axis], "equal batch extents")
    extents = data.shape[batch_dims : batch_dims + depth]
    require_indexable(indices, *extents)

    def picked(index: Shape) -> Expr:
        places = [checked(indices.at((*index[:outer], part)), extent) for part, extent in enumerate(extents)]
        return data.at((*index[:batch_dims], *places, *index[outer:]))

    return tabulate((*indices.shape[:-1], *data.shape[batch_dims + depth :]), data.dtype, picked)


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    axis = axis_in(axis, indices.rank + 1)
    element(depth)
    (count,) = as_sizes([elements(depth)[0].to(DType.INT64)], "depth")
    require_at_most(0, count, "a depth from 0 up")
    require(values.rank == 1, "a vector of values")
    require_equal(values.shape[0], 2, "two values, off and on")

    def hot(index: Shape) -> Expr:
        wanted = indices.at(replaced(index, axis)).to(DType.INT64)
        if opset >= 11:
            wanted = where(wanted < 0, wanted + count, wanted)
        return where(wanted.equal(index[axis]), values.at([1]), values.at([0]))

    return tabulate((*indices.shape[:axis], count, *indices.shape[axis:]), values.dtype, hot)


@op("ReverseSequence")
def reverse_sequence(x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    require(x.rank >= 2 and {batch_axis, time_axis} == {0, 1}, "batch and time as its first two axes")
    require(sequence_lens.rank == 1, "a vector of lengths")
    require_equal(sequence_lens.shape[0], x.shape[batch_axis], "one length for each sequence")

    def source(index: Shape) -> Shape:
        length, step = sequence_lens.at([index[batch_axis]]), number(index[time_axis])
        return replaced(index, time_axis, checked(where(step < length, length - 1 - step, step), x.shape[time_axis]))

    return view(x, x.shape, source)
