"""Checks on dims. Each is one line of `model.py`, with a label under which the manifest holds what it says."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...ir.poly import Poly, Size, from_terms, lone_atom, terms_of
from ...ir.program import Argument, Check, Derive, Measure, Program, ReadBack
from ...ir.scalars import Apply, Expr, SizeValue, number, size_of
from ...ir.sizes import Dim, dims_in
from ...ir.terms import postorder, walk
from ...names import printable, visible
from ..layout import WIDTH
from ..syntax import INDENT, Code, Statement, call, name, string
from .expressions import formula, python

MAX_DIMS_QUOTED = 8


class Checks:
    def __init__(self, program: Program) -> None:
        self.messages: dict[str, str] = {}
        """By label, a template for `str.format` with the inputs by position and the dims by name."""
        self._derived_from: dict[Dim, list[Dim]] = {}
        self._quotes: dict[Dim, str] = {}
        """How a message gives each dim's value."""
        for place, argument in enumerate(program.arguments):
            for axis, dim in argument.dims.items():
                self._quotes[dim] = f"{_plain(argument.port.name)}.shape[{axis}] is {{{place}.shape[{axis}]}}"
        for step in program.steps:
            match step:
                case Derive():
                    self._derived_from[step.dim] = dims_in(step.value)
                case ReadBack(dims=dims, tensor=tensor):
                    source = _plain(repr(tensor.name) if tensor.name else str(tensor.origins[0]))
                    self._quotes |= {dim: f"{dim}, from {source}, is {{{dim}}}" for dim in dims}
                case Measure(dims=axes, tensor=tensor) if tensor.name:
                    source = _plain(tensor.name)
                    self._quotes |= {dim: f"{source}.shape[{axis}] is {{{dim}}}" for axis, dim in axes.items()}
        self._uses: dict[str, int] = {}

    def statement(self, check: Check, known: Mapping[Any, Code]) -> Statement:
        condition = _cancelled(check.condition)
        code = python(condition, known)
        label = self._unused(_end_of(printable(check.origin.label), _room_beside(code)))
        reached = postorder(dims_in(condition), lambda dim: self._derived_from.get(dim, ()))
        sources = [dim for dim in reached if dim not in self._derived_from]
        given = [self._quotes.get(dim) or f"{dim} is {{{dim}}}" for dim in sources[:MAX_DIMS_QUOTED]]
        stated = "" if equated_dims(condition) else f" ({formula(condition)})"
        self.messages[label] = _plain(f"{check.origin} needs {check.purpose}{stated}, but ") + " and ".join(given)
        return Statement(call("dims.require", code, string(label)))

    def same_shape(self, variable: str, members: Sequence[Argument]) -> Statement:
        first, *others = (_plain(repr(member.port.name)) for member in members)
        for index, other in enumerate(others, 1):
            message = f"input {other} must have the shape of {first}, {{wanted}}, not {{found}}"
            self.messages[f"{variable}[{index}]"] = message
        return Statement(call("dims.require_same_shape", name(variable), string(variable)))

    def _unused(self, wish: str) -> str:
        label = wish
        while label in self.messages:
            self._uses[wish] = self._uses.get(wish, 1) + 1
            label = f"{wish} ({self._uses[wish]})"
        return label


def too_long_in(check: Check, known: Mapping[Any, Code]) -> list[Size]:
    """The sizes that need a name first, if the check would not fit on a line."""
    condition = _cancelled(check.condition)
    if len(_end_of(check.origin.label, 0)) <= _room_beside(python(condition, known)):
        return []
    sizes = [size_of(term) for term in walk(condition) if isinstance(term, SizeValue)]
    return [size for size in sizes if isinstance(size, Poly) and not isinstance(lone_atom(size), Dim)]


def _room_beside(condition: Code) -> int:
    return WIDTH - len(f'{INDENT}dims.require({condition}, " (99)")')


def equated_dims(condition: Expr) -> list[Dim]:
    """The two dims, if all it says is that they are equal."""
    condition = _cancelled(condition)
    sides = map(size_of, condition.args) if isinstance(condition, Apply) and condition.op == "eq" else ()
    dims = [dim for side in sides if side is not None and isinstance(dim := lone_atom(side), Dim)]
    return dims if len(dims) == 2 else []


def _end_of(path: str, room: int) -> str:
    """A node's name, less as many of its outer scopes as it takes to fit."""
    while len(path) > room and "/" in path[1:-1]:
        path = path[1:].partition("/")[2]
    return path


def _cancelled(condition: Expr) -> Expr:
    """A comparison of sizes, without the terms that both sides have."""
    if not (isinstance(condition, Apply) and len(condition.args) == 2):
        return condition
    left, right = map(size_of, condition.args)
    if left is None or right is None:
        return condition
    shared = from_terms(term for term in terms_of(left) if term in terms_of(right))
    return Apply(condition.op, (number(left - shared), number(right - shared)), condition.dtype)


def _plain(text: str) -> str:
    """Text that means nothing to `str.format`, or to a terminal."""
    return visible(text).replace("{", "{{").replace("}", "}}")
