"""A gated linear unit, such as SwiGLU or GeGLU, becomes one product whose columns come in pairs.

The unit combines two products of one input, or the two halves of one. With the weights' rows interleaved, a column lies
beside its gate in one thread's registers, and fusion makes the unit an epilogue, whatever its arithmetic.
"""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from ..ir.build import reshaped_index, view
from ..ir.dtypes import Array
from ..ir.indexing import order_giving, positions
from ..ir.inline import inline, is_view
from ..ir.paging import interleaved
from ..ir.poly import Shape
from ..ir.program import Gate, Program
from ..ir.quantizers import is_quantizer
from ..ir.scalars import TRUE
from ..ir.sizes import floordiv, mod
from ..ir.tensors import Load, Pointwise, Tensor, Weight, readers_of
from ..ir.terms import postorder, walk
from .projections import Projection, joined, projection_of

MAX_STEPS = 40
"""How many tensors a unit may be spelled with."""


def pair_gates(program: Program) -> None:
    tensors, roots = program.tensors(), set(program.roots)
    readers = readers_of(tensors)
    # The next product works out a small row for itself.
    found = (each for each in map(projection_of, tensors) if each and not each.is_small_row)
    projections = {each.raw: each for each in found if each.raw.dtype.is_float}
    follows = set(projections)
    for tensor in tensors:
        sources = _computed(tensor.sources)
        if not (isinstance(tensor.definition, Pointwise) and sources and follows.issuperset(sources)):
            continue
        for unit in _possible_units(tensor, readers) if len(sources) > 1 else ():
            if gate := _paired(unit, projections, readers, roots):
                program.gates.append(gate)
                break
        else:
            follows.add(tensor)


def _possible_units(tensor: Tensor, readers: Mapping[Tensor, list[Tensor]]) -> list[Tensor]:
    """Where a unit may end, best first. If a quantizer of the tensor ends it, only the codes are stored."""
    match readers[tensor]:
        case [codes, *_] if is_quantizer(codes) and _computed(codes.sources) == [tensor]:
            return [codes, tensor]
    return [tensor]


def _computed(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each for each in tensors if not _is_fixed(each)]


def _is_fixed(tensor: Tensor) -> bool:
    """A weight or a constant, or a view of one."""
    while is_view(tensor):
        (tensor,) = tensor.sources
    return isinstance(tensor.definition, Weight | Pointwise) and not tensor.sources


def _paired(
    unit: Tensor, projections: Mapping[Tensor, Projection], readers: Mapping[Tensor, list[Tensor]], roots: set[Tensor]
) -> Gate | None:
    """Rewrite the products that `unit` is computed from, if it is a gated unit and nothing else needs them."""
    upstream = postorder(_computed(unit.sources), lambda each: () if each in projections else _computed(each.sources))
    parts = set(islice(upstream, MAX_STEPS))
    is_closed = all(reader is unit or reader in parts for part in parts for reader in readers[part])
    if len(parts) == MAX_STEPS or not is_closed or not roots.isdisjoint(parts):
        return None
    assert isinstance(unit.definition, Pointwise)
    value = inline(unit.definition.body, parts.__contains__)
    loads = [term for term in walk(value) if isinstance(term, Load) and term.tensor in parts]
    if len(loads) != 2 or not all(load.guard is TRUE and load.tensor in projections for load in loads):
        return None
    first, second = (projections[load.tensor] for load in loads)
    (row, col), (other_row, other_col) = (_place(load, projections[load.tensor]) for load in loads)
    width = first.width // (2 if first is second else 1)
    if first is second:
        col, is_pair = (other_col if col - other_col == width else col), col - other_col in (width, -width)
    else:
        is_pair = col == other_col and first.source == second.source and first.width == second.width
    is_whole = 2 * unit.numel == sum(each.raw.numel for each in {first, second})
    if not (is_pair and is_whole and row == other_row):
        return None
    if order_giving(row * width + col, positions(unit.definition.axes), unit.shape) is None:
        return None
    return Gate(_interleave([*dict.fromkeys([first, second])], width), unit, frozenset(parts))


def _place(load: Load, projection: Projection) -> Shape:
    return reshaped_index(load.indices, load.tensor.shape, projection.extents)


def _interleave(members: Sequence[Projection], width: int) -> Tensor:
    """The product of [rows, width, 2], of which the members become views."""

    def side_by_side(matrices: list[Array]) -> Array:
        return interleaved([half for matrix in matrices for half in np.split(matrix, 2 // len(members))])

    pairs = joined(members, side_by_side, (width, 2))
    for number, member in enumerate(members):
        member.raw.definition = _view_of_pairs(pairs, member, number).definition
    return pairs


def _view_of_pairs(pairs: Tensor, member: Projection, first_half: int) -> Tensor:
    def place(index: Shape) -> Shape:
        row, col = reshaped_index(index, member.raw.shape, member.extents)
        return row, mod(col, pairs.shape[1]), first_half + floordiv(col, pairs.shape[1])

    return view(pairs, member.raw.shape, place)
