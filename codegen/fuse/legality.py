"""What may fuse: the loops that a kernel must have to hold a reduction, or to be a call's epilogue."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..ir.build import reshaped_index
from ..ir.indexing import axes_of, flatten, inverse, order_giving, permuted, positions, unflatten
from ..ir.inline import is_view
from ..ir.poly import Shape, Size, product
from ..ir.scalars import TRUE
from ..ir.sizes import Index, floordiv, mod
from ..ir.tensors import KernelCall, Load, Lookup, Pointwise, Tensor
from ..ir.terms import substitute, walk


@dataclass(frozen=True)
class Loops:
    """A kernel's loop variables, and the index of its result in terms of them."""

    variables: tuple[Index, ...]
    index: Shape

    @staticmethod
    def over(tensor: Tensor) -> "Loops":
        axes = axes_of(tensor.shape)
        return Loops(axes, positions(axes))

    def renaming(self, tensor: Tensor) -> dict[Index, Size]:
        """From the loops of a pointwise kernel over `tensor` to these."""
        return dict(zip(axes_of(tensor.shape), self.index, strict=True))


def moves_freely(tensor: Tensor) -> bool:
    """Whether a branch or a loop may compute the tensor in its stead: it takes no work, and has no index to report."""
    definition = tensor.definition
    if not isinstance(definition, Pointwise) or any(isinstance(term, Lookup) for term in walk(definition.body)):
        return False
    return is_view(tensor) or not definition.sources


def rows_of(result: Tensor, length: Size) -> Loops:
    """A row for each element of the result, and a column for each step of the reductions."""
    row = Index("row", result.numel)
    return Loops((row, Index("col", length)), unflatten(row.size, result.shape))


def loops_for_reduction(result: Tensor, use: Load, length: Size) -> Loops | None:
    """Loops over rows and columns in which `use`, the load of a reduction of `length` steps, needs only the row."""
    for loops in _row_and_column_splits(result, use, length):
        if fits_loops(substitute(use, loops.renaming(result)), length, loops):
            return loops
    return None


def _row_and_column_splits(result: Tensor, use: Load, length: Size) -> Iterator[Loops]:
    shape, col = result.shape, Index("col", length)
    outer = [place for place, axis in enumerate(axes_of(shape)) if axis in use.free]
    inner = [place for place in range(result.rank) if place not in outer]
    if product(permuted(shape, inner)) == length:
        row = Index("row", product(permuted(shape, outer)))
        index = unflatten(row.size, permuted(shape, outer)) + unflatten(col.size, permuted(shape, inner))
        yield Loops((row, col), permuted(index, inverse(outer + inner)))
    if result.numel == use.tensor.numel * length:
        # The result is a reshape of what was reduced, as in a group norm.
        row = Index("row", use.tensor.numel)
        yield Loops((row, col), unflatten(row.size * length + col.size, shape))
    yield rows_of(result, length)


def fits_loops(use: Load, length: Size, loops: Loops) -> bool:
    col = loops.variables[1]
    return col.extent == length and col not in use.free


def reads_in_order(use: Load, loops: Loops) -> bool:
    """Whether loops over rows and columns read each element of the tensor once, in row-major order."""
    extents = [variable.extent for variable in loops.variables]
    is_whole = use.guard is TRUE and use.tensor.numel == product(extents)
    return is_whole and flatten(use.indices, use.tensor.shape) == flatten(positions(loops.variables), extents)


def loops_for_epilogue(result: Tensor, use: Load, call: KernelCall) -> tuple[Loops, tuple[int, ...]] | None:
    """The call's tile as loops over `result`, and the order in which they run through its axes.

    That needs each element of the result to read an element of its own from the call.
    """
    if call.tile is None or use.guard is not TRUE or result.numel != use.tensor.numel:
        return None
    order = order_giving(flatten(use.indices, use.tensor.shape), Loops.over(result).index, result.shape)
    if order is None:
        loops = _loops_merging_columns(result, use, call.tile)
        return (loops, tuple(range(result.rank))) if loops else None
    return tile_loops(call.tile, result, order), order


def _loops_merging_columns(result: Tensor, use: Load, tile: tuple[Index, ...]) -> Loops | None:
    """For a result whose last axis holds the columns of several tiles side by side, as merged heads do."""
    width = tile[-1].extent
    if not result.rank or not isinstance(width, int) or width < 2 or mod(result.shape[-1], width) != 0:
        return None
    shape = (*result.shape[:-1], floordiv(result.shape[-1], width), width)

    def merged(index: Shape) -> Shape:
        return *index[:-2], index[-2] * width + index[-1]

    index = positions(axes_of(shape))
    renaming = dict(zip(axes_of(result.shape), merged(index), strict=True))
    flat = flatten([substitute(place, renaming) for place in use.indices], use.tensor.shape)
    if (order := order_giving(flat, index, shape)) is None or order[-1] != result.rank:
        return None
    return Loops(tile, merged(_tile_index(tile, shape, order)))


def tile_loops(tile: tuple[Index, ...], result: Tensor, order: tuple[int, ...]) -> Loops:
    return Loops(tile, _tile_index(tile, result.shape, order))


def _tile_index(tile: tuple[Index, ...], shape: Shape, order: tuple[int, ...]) -> Shape:
    index = reshaped_index(positions(tile), [axis.extent for axis in tile], permuted(shape, order))
    return permuted(index, inverse(order))
