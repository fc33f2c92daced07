"""A segment's `sizes`: it reads the inputs' shapes, makes each check, and works out each dim."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

from ...ir.poly import Size
from ...ir.program import Argument, Check, Derive, Program
from ...ir.sizes import Dim, dims_in
from ..syntax import BLANK, Code, Statement
from .arithmetic import Arithmetic, SizeNames
from .checks import Checks, equated_dims, too_long_in
from .expressions import attribute, python, unpacked
from .variables import Variables


class Sizes:
    def __init__(self, program: Program) -> None:
        self._arguments = {argument.value: argument for argument in program.arguments}
        self.checks, self.names = Checks(program), SizeNames(program.segment_of)
        self.steps: dict[int, list[Check | Derive]] = defaultdict(list)
        """Those of each segment that has any."""
        for step in program.steps:
            if isinstance(step, Check | Derive):
                self.steps[step.segment].append(step)

    def first(self, variables: Variables, hoisted: Mapping[Size, str], used_later: Set[str]) -> list[Statement]:
        """The body for the first segment. A list of inputs that must all have one shape takes a single check."""
        classes, alike = _classes(self.steps.get(0, ())), []
        stand_ins: dict[Dim, Dim] = {}
        for variable, members in variables.lists.items():
            arguments = [self._arguments[member] for member in members if member in self._arguments]
            if arguments and arguments[0].dims and len({_shape(each, classes) for each in arguments}) == 1:
                alike.append(self.checks.same_shape(variable, arguments))
                stand_ins |= {dim: arguments[0].dims[axis] for each in arguments[1:] for axis, dim in each.dims.items()}
        used, shapes = used_later | {attribute(dim.name).text for dim in dims_in(*hoisted)}, []
        codes: dict[Dim, Code] = {}
        for value, argument in self._arguments.items():
            kept = {axis: dim for axis, dim in argument.dims.items() if attribute(dim.name).text in used}
            if kept:
                shapes.append(unpacked(variables[value], len(argument.port.shape), kept))
            # A dim that only checks want is read from its shape where they stand.
            for axis, dim in argument.dims.items():
                codes[dim] = attribute(dim.name) if axis in kept else variables[value].dot("shape").at(axis)
        codes |= {dim: codes[first] for dim, first in stand_ins.items()}
        arithmetic = Arithmetic(hoisted, codes)
        return _paragraphs(shapes, [*alike, *self._steps(0, arithmetic)], [*arithmetic.worked_out(hoisted)])

    def later(self, segment: int, hoisted: Mapping[Size, str]) -> list[Statement]:
        arithmetic = Arithmetic(hoisted, {})
        return _paragraphs([*self._steps(segment, arithmetic)], [*arithmetic.worked_out(hoisted)])

    def _steps(self, segment: int, arithmetic: Arithmetic) -> Iterator[Statement]:
        """The members of a list are spelled as its first, and so some checks come out as true, or as made already."""
        made: set[frozenset[Code]] = set()
        known, dims = arithmetic.known, dict(arithmetic.known)
        for step in self.steps.get(segment, ()):
            if isinstance(step, Derive):
                yield Statement(python(step.value, known), (attribute(step.dim.name),))
                continue
            sides = equated_dims(step.condition)
            gist = frozenset([python(dim, dims) for dim in sides] or [python(step.condition, dims)])
            if gist not in made and len(gist) >= len(sides):
                made.add(gist)
                yield from arithmetic.worked_out({size: self.names[size] for size in too_long_in(step, known)})
                yield self.checks.statement(step, known)


def _classes(steps: Sequence[Check | Derive]) -> dict[Dim, Dim]:
    """For each dim that checks make equal to others, one that stands for them all."""
    members: dict[Dim, list[Dim]] = {}
    for condition in (step.condition for step in steps if isinstance(step, Check)):
        if pair := equated_dims(condition):
            smaller, larger = sorted((members.setdefault(dim, [dim]) for dim in pair), key=len)
            if smaller is not larger:
                larger += smaller
                members.update(dict.fromkeys(smaller, larger))
    return {dim: equals[0] for dim, equals in members.items()}


def _shape(argument: Argument, classes: Mapping[Dim, Dim]) -> tuple[object, ...]:
    dims = {axis: classes.get(dim, dim) for axis, dim in argument.dims.items()}
    return tuple(dims.get(axis, extent) for axis, extent in enumerate(argument.port.shape))


def _paragraphs(*groups: list[Statement]) -> list[Statement]:
    return [statement for group in groups if group for statement in (BLANK, *group)][1:]
