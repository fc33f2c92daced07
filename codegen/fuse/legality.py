"""What may fuse: the loops that a kernel must have to hold a reduction, or to be a call's epilogue."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..ir.build import reshaped_index
from ..ir.indexing import axes_of, flatten, inverse, order_giving, permuted, positions, radices, unflatten
from ..ir.inline import is_view
from ..ir.poly import Shape, Size, product
from ..ir.scalars import TRUE
from ..ir.sizes import Index, floordiv
from ..ir.tensors import KernelCall, Load, Pointwise, Tensor, has_lookup
from ..ir.terms import substitute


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
    if not isinstance(definition, Pointwise) or has_lookup(definition.body):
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


def loops_for_epilogue(
    result: Tensor, use: Load, call: KernelCall, *, in_pairs: bool
) -> tuple[Loops, tuple[int, ...]] | None:
    """The call's tile as loops over `result`, and the order in which they run through its axes.

    That needs each element of the result to read an element of its own from the call, or a pair of them.
    """
    if call.tile is None or use.guard is not TRUE or result.numel * (1 + in_pairs) != use.tensor.numel:
        return None
    tile, rank = call.tile, use.tensor.rank - in_pairs
    if in_pairs:
        tile = *tile[:2], Index("col", floordiv(tile[2].extent, 2))
    flat = flatten(use.indices[:rank], use.tensor.shape[:rank])
    if (order := order_giving(flat, Loops.over(result).index, result.shape)) is None:
        return _loops_over_digits(result, flat, tile)
    return tile_loops(tile, result, order), order


def _loops_over_digits(result: Tensor, flat: Size, tile: tuple[Index, ...]) -> tuple[Loops, tuple[int, ...]] | None:
    """For a result whose axes each gather several of the call's, as merged heads, groups or a stride's phases do.

    `flat` is the place in the call's result. A tile's columns must stay side by side, so that its stores are wide.
    """
    axes, width = axes_of(result.shape), tile[-1].extent
    extents = [_digit_extents(axis, flat, width) for axis in axes]
    shape = tuple(radix for each in extents for radix in each)
    owners = [place for place, each in enumerate(extents) for _ in each]

    def merged(digits: Shape) -> Shape:
        return tuple(
            flatten([digit for digit, owner in zip(digits, owners, strict=True) if owner == place], each)
            for place, each in enumerate(extents)
        )

    digits = positions(axes_of(shape))
    order = order_giving(substitute(flat, dict(zip(axes, merged(digits), strict=True))), digits, shape)
    if not order or width == 1 or shape[order[-1]] != width or owners[order[-1] + 1 :][:1] == [owners[order[-1]]]:
        return None
    # An axis lies where its last digit does.
    last_digits = {owner: digit for digit, owner in enumerate(owners)}
    axis_order = tuple(owners[digit] for digit in order if digit in last_digits.values())
    return Loops(tile, merged(_tile_index(tile, shape, order))), axis_order


def _digit_extents(axis: Index, flat: Size, width: Size) -> Shape:
    """Those of the axis's two digits, if `flat` takes them apart."""
    static = [radix for radix in radices(axis, flat) if isinstance(radix, int)]
    radix = min(static, key=lambda radix: radix != width, default=None)
    return (floordiv(axis.extent, radix), radix) if radix else (axis.extent,)


def tile_loops(tile: tuple[Index, ...], result: Tensor, order: tuple[int, ...]) -> Loops:
    return Loops(tile, _tile_index(tile, result.shape, order))


def _tile_index(tile: tuple[Index, ...], shape: Shape, order: tuple[int, ...]) -> Shape:
    index = reshaped_index(positions(tile), [axis.extent for axis in tile], permuted(shape, order))
    return permuted(index, inverse(order))
