"""A pointwise tensor whose value is the same all along an axis is computed without that axis, and broadcast.

Exporters expand a padding mask over every query before they work on it, which would make it quadratic in the length.
"""

from typing import Any

from ..ir.build import tabulate, view
from ..ir.program import Program
from ..ir.scalars import Const, Expr, SizeValue
from ..ir.tensors import Load, Pointwise, Tensor, has_lookup
from ..ir.terms import expand


def shrink_broadcasts(program: Program) -> None:
    plain: dict[Tensor, Pointwise] = {}
    """Constants, positions and broadcasts, which readers are seen through to."""

    def seen_through(term: Any) -> Expr | None:
        return plain[term.tensor](term.indices, term.guard) if isinstance(term, Load) and term.tensor in plain else None

    for tensor in program.tensors():
        if not isinstance(definition := tensor.definition, Pointwise):
            continue
        if any(source in plain for source in definition.sources):
            definition = Pointwise(definition.axes, expand(definition.body, seen_through))
        is_broadcast = any(axis.extent != 1 and axis not in definition.body.free for axis in definition.axes)
        if has_lookup(definition.body):
            continue  # An index is checked only where the tensor has an element.
        if isinstance(definition.body, Const | SizeValue) or (is_broadcast and isinstance(definition.body, Load)):
            plain[tensor] = definition
        elif is_broadcast and definition.sources:
            tensor.definition = plain[tensor] = _shrunk(tensor, definition)


def _shrunk(tensor: Tensor, definition: Pointwise) -> Pointwise:
    kept = [axis in definition.body.free for axis in definition.axes]
    shape = [extent if is_kept else 1 for extent, is_kept in zip(tensor.shape, kept, strict=True)]
    small = tabulate(shape, tensor.dtype, definition)
    small.name, small.origins, small.segment = tensor.name, tensor.origins, tensor.segment
    whole = view(
        small, tensor.shape, lambda index: [place * is_kept for place, is_kept in zip(index, kept, strict=True)]
    )
    assert isinstance(whole.definition, Pointwise)
    return whole.definition
