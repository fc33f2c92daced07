"""Broadcasting, where an extent may be known only at run time."""

from collections.abc import Callable, Sequence
from functools import reduce

from ..errors import CompileError
from ..ir.bounds import at_most
from ..ir.build import tabulate, view
from ..ir.dtypes import DType
from ..ir.poly import Shape, Size, lone_atom
from ..ir.scalars import Expr, equal, where
from ..ir.sizes import Dim, clamp, refreshed
from ..ir.tensors import Tensor
from ..ir.terms import substitute
from .scope import require, require_equal, scope

_PURPOSE = "shapes that broadcast"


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
    """An input's own dim may be 1 and stretch. A computed extent is taken not to, unless it is never more."""
    if lone_atom(extent) in scope().broadcast_of:
        return not at_most(2, extent)
    return extent != 0 and at_most(extent, 1)


def _may_stretch(extent: Size, other: Size) -> bool:
    """Whether to allow for `extent` being 1 while `other` is not."""
    dim, labels = lone_atom(extent), scope().labels
    if dim in labels and labels[dim] == labels.get(lone_atom(other)):
        return False
    return _can_stretch(extent) and not (isinstance(dim, Dim) and substitute(other, {dim: 1}) == 1)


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
    return tuple(
        place * clamp(own - 1, 0, 1) if _can_stretch(own) and not at_most(refreshed(extent), own) else place
        for place, own, extent in zip(index[skipped:], map(refreshed, tensor.shape), shape[skipped:], strict=True)
    )


def broadcast_to(tensor: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcast one way: `shape` does not grow."""
    shape = tuple(shape)
    if tensor.rank > len(shape):
        raise CompileError(f"the shape {list(tensor.shape)} does not broadcast to {list(shape)}")
    for own, extent in zip(reversed(tensor.shape), reversed(shape), strict=False):
        if own != 1 and _may_stretch(own, extent):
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
