"""Broadcasting, where an extent may be known only at run time."""

from collections.abc import Callable, Sequence
from functools import reduce

from ..errors import CompileError
from ..ir.bounds import at_most, example
from ..ir.build import tabulate, view
from ..ir.dtypes import DType
from ..ir.implication import implies
from ..ir.poly import Point, Shape, Size, lone_atom
from ..ir.scalars import Expr, equal, less, where
from ..ir.sizes import Dim, clamp, dims_in, minimum, refreshed
from ..ir.tensors import Tensor
from ..ir.terms import substitute
from .scope import require, require_equal, scope

_PURPOSE = "shapes that broadcast"
_LARGE_DIMS = [Point(size, False) for size in range(1024, 1088)]


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(map(refreshed, [reduce(_broadcast_extent, extents) for extents in zip(*padded, strict=True)]))


def _broadcast_extent(left: Size, right: Size) -> Size:
    left, right = refreshed(left), refreshed(right)
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    left_stretches, right_stretches = _may_stretch(left, right), _may_stretch(right, left)
    if left_stretches and right_stretches:
        return _either(left, right)
    if not (left_stretches or right_stretches):
        return require_equal(left, right, _PURPOSE)
    short, long = (left, right) if left_stretches else (right, left)
    require(equal(short, long) | equal(short, 1), _PURPOSE)
    return long


def _can_stretch(extent: Size) -> bool:
    """Whether it is an input's own dim that may be 1, or is never more."""
    if lone_atom(extent) in scope().broadcast_of:
        return not at_most(2, extent)
    return extent != 0 and at_most(extent, 1)


def _may_stretch(extent: Size, other: Size) -> bool:
    """Whether to allow for `extent` being 1 while `other` is not."""
    dim, labels = lone_atom(extent), scope().labels
    if dim in labels and labels[dim] == labels.get(lone_atom(other)):
        return False
    if _can_stretch(extent):
        return not (isinstance(dim, Dim) and substitute(other, {dim: 1}) == 1)
    if scope().assumes_usual or isinstance(extent, int) or not _can_fall_short(*scope().as_named(extent, other)):
        return False
    scope().has_doubted = True
    scope().stretched.add(extent)
    return True


def _can_fall_short(extent: Size, other: Size) -> bool:
    """Whether a computed extent can be 1 while the other is more, and not just by rounding.

    The levels of a feature pyramid differ only by rounding, so one stretches only for a picture of a few pixels. To
    allow for that would keep each sum of two levels out of its convolution's epilogue.
    """
    if extent == other or at_most(2, extent) or implies([equal(extent, 1)], less(other, 2)):
        return False
    if {*dims_in(extent)} != {*dims_in(other)}:
        return True
    unequal = [point for point in _LARGE_DIMS if example(extent - other, point) != 0]
    return unequal == _LARGE_DIMS or any(example(extent, point) == 1 for point in unequal)


def _either(left: Size, right: Size) -> Size:
    """The broadcast of two extents of which either may be 1."""
    sources = scope().broadcast_of
    dims = [dim for dim in map(lone_atom, (left, right)) if isinstance(dim, Dim) and dim in sources]
    union = frozenset[Dim]().union(*(sources[dim] for dim in dims))
    if len(dims) == 2 and (known := next((dim for dim in sources if sources[dim] == union), None)):
        return refreshed(known.size)
    require(equal(left, right) | equal(left, 1) | equal(right, 1), _PURPOSE)
    extent = scope().derive(where(equal(left, 1), right, left), "extent")
    if isinstance(dim := lone_atom(extent), Dim):
        sources.setdefault(dim, union if len(dims) == 2 else frozenset([dim]))
    return extent


def broadcast_index(tensor: Tensor, index: Shape, shape: Shape) -> Shape:
    """Where `tensor` holds the element that lands at `index` when it is broadcast to `shape`."""
    skipped = len(shape) - tensor.rank
    return tuple(map(_place_in, map(refreshed, tensor.shape), index[skipped:], shape[skipped:]))


def _place_in(own: Size, place: Size, extent: Size) -> Size:
    if at_most(refreshed(extent), own):
        return place
    if _can_stretch(own):
        return place * clamp(own - 1, 0, 1)
    # This minimum simplifies away if a later node needs the two extents to be equal after all.
    return minimum(place, own - 1) if own in map(refreshed, scope().stretched) else place


def broadcast_to(tensor: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcast one way: `shape` does not grow."""
    shape = tuple(shape)
    if tensor.rank > len(shape):
        raise CompileError(f"the shape {list(tensor.shape)} does not broadcast to {list(shape)}")
    for own, extent in zip(reversed(tensor.shape), reversed(shape), strict=False):
        if own != 1 and _may_stretch(refreshed(own), refreshed(extent)):
            require(equal(own, extent) | equal(own, 1), _PURPOSE)
        elif own != 1:
            require_equal(own, extent, _PURPOSE)
    return tensor if tensor.shape == shape else view(tensor, shape, lambda index: broadcast_index(tensor, index, shape))


def pointwise(function: Callable[..., Expr], *operands: Tensor | None, dtype: DType | None = None) -> Tensor:
    """`function` of the operands' elements, with broadcasting. An absent operand is passed on as None.

    The result is stored as `dtype`, or else like the first operand that computes in the result's type.
    """
    present = [operand for operand in operands if operand]
    shape = broadcast_shape(*(operand.shape for operand in present))

    def body(index: Shape) -> Expr:
        return function(*(operand and operand.at(broadcast_index(operand, index, shape)) for operand in operands))

    result = tabulate(shape, dtype, body)
    if dtype is None:
        result.dtype = next((each.dtype for each in present if each.dtype.compute is result.dtype), result.dtype)
    return result
