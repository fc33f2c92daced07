"""The lines of `sizes()`: each check with the error that it raises, and each derived dim."""

from collections import defaultdict
from dataclasses import replace

from ..ir.poly import from_terms, lone_atom, terms_of
from ..ir.program import Check, Derive, Measure, Program, ReadBack
from ..ir.scalars import Apply, Expr, number, size_of
from ..ir.sizes import Dim, dims_in
from ..ir.terms import postorder
from ..names import printable
from .host import negation, python
from .layout import WIDTH, filled
from .syntax import INDENT, indented


class HostSteps:
    def __init__(self, program: Program) -> None:
        self.segments: dict[int, list[Check | Derive]] = defaultdict(list)
        """The steps of each segment that has any."""
        self._derived_from: dict[Dim, list[Dim]] = {}
        self._meaning: dict[Dim, str] = {}
        for argument in program.arguments:
            self._meaning.update({dim: f"{argument.port.name}.shape[{axis}]" for axis, dim in argument.dims.items()})
        for step in program.steps:
            if isinstance(step, Check | Derive):
                self.segments[step.segment].append(step)
            match step:
                case Derive():
                    self._derived_from[step.dim] = dims_in(step.value)
                case ReadBack(dims=dims, tensor=tensor):
                    source = repr(tensor.name) if tensor.name else tensor.origins[0]
                    self._meaning.update({dim: f"{dim}, from {source}," for dim in dims})
                case Measure(dims=axes, tensor=tensor) if tensor.name:
                    self._meaning.update({dim: f"{tensor.name}.shape[{axis}]" for axis, dim in axes.items()})

    def lines(self, segment: int) -> list[str]:
        lines = []
        for step in self.segments.get(segment, ()):
            if isinstance(step, Derive):
                lines.append(f"{step.dim.name} = {python(step.value)}")
            else:
                check = replace(step, condition=_cancelled(step.condition))
                lines += [f"if {negation(check.condition)}:", *indented(self._raise(check))]
        return lines

    def _raise(self, check: Check) -> list[str]:
        reached = postorder(dims_in(check.condition), lambda dim: self._derived_from.get(dim, ()))
        sources = [dim for dim in reached if dim not in self._derived_from]
        given = [f"{_plain(self._meaning.get(dim, dim.name))} is {{{dim}}}" for dim in sources]
        condition = "" if _speaks_for_itself(check.condition) else f" ({python(check.condition)})"
        message = _plain(f"{check.origin} needs {check.purpose}{condition}, but ") + " and ".join(given)
        if len(line := f'raise ValueError(f"{message}")') <= WIDTH - 2 * len(INDENT):
            return [line]
        *leading, last = filled(message, "", WIDTH - 4 * len(INDENT))
        pieces = [*(f"{piece} " for piece in leading), last]
        return ["raise ValueError(", *indented(f'{"f" * ("{" in piece)}"{piece}"' for piece in pieces), ")"]


def _cancelled(condition: Expr) -> Expr:
    """A comparison of sizes, without the terms that both sides have."""
    if not (isinstance(condition, Apply) and len(condition.args) == 2):
        return condition
    left, right = map(size_of, condition.args)
    if left is None or right is None:
        return condition
    shared = from_terms(term for term in terms_of(left) if term in terms_of(right))
    return Apply(condition.op, (number(left - shared), number(right - shared)), condition.dtype)


def _speaks_for_itself(condition: Expr) -> bool:
    """Whether it only says that two dims are equal, which their values will show."""
    sides = map(size_of, condition.args) if isinstance(condition, Apply) and condition.op == "eq" else [None]
    return all(side is not None and isinstance(lone_atom(side), Dim) for side in sides)


def _plain(text: str) -> str:
    """Text that means nothing inside an f-string."""
    return printable(text).replace("{", "(").replace("}", ")")
