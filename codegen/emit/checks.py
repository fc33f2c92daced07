"""The lines of `sizes()`: each check with the error that it raises, and each derived dim."""

from ..ir.poly import lone_atom
from ..ir.program import Check, Derive, Program, ReadBack
from ..ir.scalars import Apply, Expr, size_of
from ..ir.sizes import Dim, dims_in
from ..ir.terms import postorder
from ..names import printable
from .host import negation, python
from .text import INDENT, WIDTH, filled, indented


class HostSteps:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._derived_from = {step.dim: dims_in(step.value) for step in program.steps if isinstance(step, Derive)}
        self._meaning: dict[Dim, str] = {}
        for argument in program.arguments:
            for axis, dim in argument.dims.items():
                self._meaning[dim] = f"{argument.port.name}.shape[{axis}]"
        for step in program.steps:
            if isinstance(step, ReadBack):
                source = repr(step.tensor.name) if step.tensor.name else step.tensor.origins[0]
                self._meaning.update({dim: f"{dim}, from {source}," for dim in step.dims})

    def lines(self, stage: int) -> list[str]:
        """Each step is taken as soon as its dims are known, as earlier stages already rely on what it proves."""
        lines = []
        for step in self.program.steps:
            if isinstance(step, Derive) and self.program.stage_of[step.dim] == stage:
                lines.append(f"{step.dim.name} = {python(step.value)}")
            elif isinstance(step, Check) and self.program.first_stage_knowing(step.condition) == stage:
                lines += [f"if {negation(step.condition)}:", *indented(self._raise(step))]
        return lines

    def _raise(self, check: Check) -> list[str]:
        reached = postorder(dims_in(check.condition), lambda dim: self._derived_from.get(dim, ()))
        given = [f"{_plain(self._meaning[dim])} is {{{dim}}}" for dim in reached if dim in self._meaning]
        condition = "" if _speaks_for_itself(check.condition) else f" ({python(check.condition)})"
        message = _plain(f"{check.origin} needs {check.purpose}{condition}, but ") + " and ".join(given)
        if len(line := f'raise ValueError(f"{message}")') <= WIDTH - 2 * len(INDENT):
            return [line]
        *leading, last = filled(message, depth=4)
        pieces = [*(f"{piece} " for piece in leading), last]
        return ["raise ValueError(", *indented(f'{"f" * ("{" in piece)}"{piece}"' for piece in pieces), ")"]


def _speaks_for_itself(condition: Expr) -> bool:
    """Whether it only says that two dims are equal, which their values will show."""
    sides = map(size_of, condition.args) if isinstance(condition, Apply) and condition.op == "eq" else [None]
    return all(side is not None and isinstance(lone_atom(side), Dim) for side in sides)


def _plain(text: str) -> str:
    """Text that means nothing inside an f-string."""
    return printable(text).replace("{", "(").replace("}", ")")
