"""Names for the axes of tensors, carried from convolutions and attention to the tensors around them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...ir.indexing import inverse
from ...ir.poly import atoms_of
from ...ir.sizes import Remainder
from ...ir.tensors import Function, Load, Tensor, TileFunction
from ...ir.terms import Term, free_indices, walk
from ...plan import Plan

AxisNames = Mapping[Tensor, tuple[str, ...]]


class _Link(NamedTuple):
    """Axis `i` of `tensor` is the same as axis `axes[i]` of `other`."""

    tensor: Tensor
    other: Tensor
    axes: tuple[int, ...]


def name_axes(plan: Plan) -> AxisNames:
    """An axis takes the name of one that it is computed from, or that is computed from it."""
    tensors = plan.program.tensors()
    names = {tensor: tensor.axis_names for tensor in tensors if tensor.axis_names}
    for launch in plan.launches:
        for role in "qkv" if launch.launcher == "attention" else ():
            names.update(_heads(launch.kernel.hooks[role]))
    backward = [link for tensor in reversed(tensors) for link in _links(tensor)] if names else []
    forward = [_Link(reader, source, inverse(axes)) for source, reader, axes in reversed(backward)]
    for tensor, other, axes in (*forward, *backward, *forward):
        if other in names and tensor not in names:
            names[tensor] = tuple(names[other][axis] for axis in axes)
    return names


def _heads(hook: TileFunction) -> Iterator[tuple[Tensor, tuple[str, ...]]]:
    """What an operand of attention loads, where that has an axis for the heads."""
    batch, row, col = hook.axes
    names: dict[frozenset[Term], str] = {frozenset([row]): "token", frozenset([col]): "feature"}
    for load in walk(hook.body):
        if isinstance(load, Load) and load.tensor.rank == 4 and free_indices(load.indices[1]) == {batch}:
            last = [names.get(free_indices(index), "") for index in load.indices[2:]]
            if all(last):
                yield load.tensor, ("n", "head", *last)


def _links(reader: Tensor) -> Iterator[_Link]:
    """For each source that has an axis for each of the reader's, as that of a slice or a transpose has."""
    if not isinstance(definition := reader.definition, Function) or reader.rank < 3:
        return
    places = {variable: axis for axis, variable in enumerate(definition.axes[: reader.rank])}
    for load in walk(definition.body):
        if not isinstance(load, Load) or load.tensor.rank != reader.rank:
            continue
        axes = []
        for own, index in enumerate(load.indices):
            # A broadcast or a reduced axis keeps its place.
            steering = [places[variable] for variable in free_indices(index) if variable in places] or [own]
            wraps = any(isinstance(atom, Remainder) and not atom.free.isdisjoint(places) for atom in atoms_of(index))
            axes.append(-1 if wraps or len(steering) > 1 else steering[0])
        if sorted(axes) == list(range(reader.rank)):
            yield _Link(load.tensor, reader, tuple(axes))
