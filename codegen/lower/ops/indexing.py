"""Loads at indices that come from data."""

from collections.abc import Callable

from ...errors import CompileError
from ...ir.build import replaced, tabulate, view
from ...ir.dtypes import DType
from ...ir.poly import Shape, Size
from ...ir.scalars import Expr, all_of, equal, less, number, where
from ...ir.tensors import Lookup, Tensor, lookup
from ...ir.terms import walk
from ..refusals import must_be_static, require_at_least, require_rank
from ..registry import op
from ..scope import require, require_at_most, require_equal, require_shape, scope
from ..values import as_sizes, axis_in, element, elements


def checked(index: Expr, extent: Size) -> Size:
    """`index` along an axis, counting from the end if negative. Out of range, it raises IndexError at the call."""
    return lookup(index, extent, scope().origin)


def checked_from_front(index: Expr, extent: Size) -> Size:
    """As `checked`, but a negative index is out of range too."""
    return checked(where(index < 0, number(extent, index.dtype), index), extent)


def write_places(samples: Size, start: Callable[..., Size], *arguments: object) -> Tensor:
    """Each `start(*arguments, sample)`, or -1 if a check in it fails, so that a call which raises writes nothing."""

    def place(index: Shape) -> Expr:
        own = start(*arguments, *index)
        checks = (term for term in walk(own) if isinstance(term, Lookup) and term.checker)
        holds = all_of(each.value.to(DType.INT64).equal(number(each.size)) for each in checks)
        return where(holds, number(own, DType.INT32), -1)

    places = tabulate((samples,), DType.INT32, place)
    places.name = "first_new"
    scope().claim([places])
    return places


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
    """An index's own position supplies every coordinate but that along `axis`, so it must lie within `data`."""
    require(data.rank == indices.rank, f"data and indices of the same rank, not {data.rank} and {indices.rank}")
    require_indexable(indices, data.shape[axis])
    for other in range(data.rank):
        if other != axis:
            require_at_most(indices.shape[other], data.shape[other], f"indices no larger than data on axis {other}")


def tuple_length(indices: Tensor, limit: int) -> int:
    """How many axes each tuple along the last axis of `indices` covers."""
    require_rank("indices", indices, least=1)
    if not isinstance(length := indices.shape[-1], int):
        raise CompileError(must_be_static("the last axis of its indices decides a rank, so its size", length))
    require(length <= limit, f"the last axis of indices to be at most {limit}, the axes of data to index, not {length}")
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
    require(0 <= batch_dims < indices.rank, f"batch_dims to be from 0 to {indices.rank - 1}, not {batch_dims}")
    depth, outer = tuple_length(indices, data.rank - batch_dims), indices.rank - 1
    for axis in range(batch_dims):
        require_equal(data.shape[axis], indices.shape[axis], "data and indices of equal size on the batch_dims")
    extents = data.shape[batch_dims : batch_dims + depth]
    require_indexable(indices, *extents)

    def picked(index: Shape) -> Expr:
        places = [checked(indices.at((*index[:outer], part)), extent) for part, extent in enumerate(extents)]
        return data.at((*index[:batch_dims], *places, *index[outer:]))

    return tabulate((*indices.shape[:-1], *data.shape[batch_dims + depth :]), data.dtype, picked)


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    axis = axis_in(axis, indices.rank + 1)
    element(depth)  # Only to check that it has one element.
    (count,) = as_sizes([elements(depth)[0].to(DType.INT64)], "depth")
    require_at_least("depth", count, 0)
    require_shape(values, (2,), "values to be [off_value, on_value]")

    def hot(index: Shape) -> Expr:
        wanted = indices.at(replaced(index, axis)).to(DType.INT64)
        if opset >= 11:
            wanted = where(wanted < 0, wanted + count, wanted)
        return where(wanted.equal(index[axis]), values.at([1]), values.at([0]))

    return tabulate((*indices.shape[:axis], count, *indices.shape[axis:]), values.dtype, hot)


@op("ReverseSequence")
def reverse_sequence(x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    require_rank("its input", x, least=2)
    require({batch_axis, time_axis} == {0, 1}, "batch_axis and time_axis to be 0 and 1, in either order")
    require_shape(sequence_lens, (x.shape[batch_axis],), "sequence_lens of shape [batch_size]")

    def source(index: Shape) -> Shape:
        length, step = sequence_lens.at([index[batch_axis]]), number(index[time_axis])
        return replaced(index, time_axis, checked(where(step < length, length - 1 - step, step), x.shape[time_axis]))

    return view(x, x.shape, source)
