"""The statements of `run` that come between segments: read-backs, branches, loops and work on lists."""

from collections.abc import Callable, Container, Mapping, Sequence

from ..ir.containers import Absent, Held, Listed, Value, Variable
from ..ir.dtypes import DType
from ..ir.program import Assign, Block, Branch, HostOperand, Loop, Measure, Program, ReadBack, Step
from ..ir.scalars import TRUE
from ..ir.sizes import Dim
from ..ir.tensors import Origin, Tensor
from ..names import Namer, printable
from .host import negation, python
from .naming import comment_on
from .syntax import call, indented, names_used, quoted, tuple_of, unpacking


def name_variables(program: Program, names: dict[Variable, str], namer: Namer) -> None:
    """Add what the steps assign to `names`."""

    def add(variables: Sequence[Variable | Dim], fallback: str) -> None:
        for variable in variables:
            if not isinstance(variable, Dim) and variable not in names:
                names[variable] = namer.fresh(variable.name.rpartition("/")[2], fallback)

    for step in program.steps:
        match step:
            case Assign():
                add([step.target], step.function)
            case Branch():
                add(step.targets, "chosen")
            case Loop():
                add(step.collected, "steps")
                add([each.current for each in step.carried], "state")
                names.update({each.final: names[each.current] for each in step.carried})


class Statements:
    def __init__(
        self,
        names: Mapping[Variable, str],
        used_later: Container[str],
        block: Callable[[Block, list[str]], list[str]],
    ) -> None:
        """`block` writes a block's lines, given those that end it."""
        self._names, self._used_later, self._block = names, used_later, block

    def lines(self, step: Step) -> list[str]:
        """There are none for a step that `sizes` takes."""
        match step:
            case ReadBack():
                return [f"{unpacking([dim.name for dim in step.dims])} = device.read({self._names[step.tensor]})"]
            case Measure(dims=dims, tensor=tensor):
                used = [axis for axis, dim in dims.items() if dim.name in self._used_later]
                return [f"{dims[axis]} = {self._names[tensor]}.shape[{axis}]" for axis in used]
            case Assign(target=target, function=function):
                name = target.name if isinstance(target, Dim) else self._names[target]
                arguments = ["device"] * (function == "stack") + [self.operand(each) for each in step.arguments]
                return [f"{name} = {call(f'host.{function}', *arguments)}"]
            case Branch():
                return comment_on([step.origin]) + self._branch(step)
            case Loop():
                return comment_on([step.origin]) + self._loop(step)
        return []

    def operand(self, operand: HostOperand) -> str:
        match operand:
            case Tensor() | Held():
                return self._names[operand]
            case Listed():
                return f"[{', '.join(map(self.operand, operand.items))}]"
            case Absent() | None:
                return "None"
            case Origin():
                return quoted(printable(str(operand)))
            case DType():
                return f"torch.{operand.storage}"
            case tuple():
                return tuple_of([python(extent) for extent in operand])
        return str(python(operand))

    def _assigned(self, targets: Sequence[Variable], values: Sequence[Value]) -> list[str]:
        """All at once where one variable is another's new value, and otherwise one to a line."""
        pairs = [(target, value) for target, value in zip(targets, values, strict=True) if target is not value]
        lefts, rights = [self._names[target] for target, _ in pairs], [self.operand(value) for _, value in pairs]
        if len(pairs) > 1 and names_used(rights) & set(lefts):
            return [f"{', '.join(lefts)} = {', '.join(rights)}"]
        return [f"{left} = {right}" for left, right in zip(lefts, rights, strict=True)]

    def _branch(self, branch: Branch) -> list[str]:
        otherwise, then = (
            self._block(arm, self._assigned(branch.targets, arm.results)) for arm in reversed(branch.blocks)
        )
        return [f"if {python(branch.condition)}:", *indented(then), "else:", *indented(otherwise)]

    def _loop(self, loop: Loop) -> list[str]:
        variables, results = [each.current for each in loop.carried], loop.body.results
        lists = [self._names[each] for each in loop.collected]
        items = map(self.operand, results[len(variables) :])
        ending = [f"{name}.append({item})" for name, item in zip(lists, items, strict=True)]
        ending += self._assigned(variables, results[: len(variables)])
        if loop.goes_on is not TRUE:
            ending += [f"if {negation(loop.goes_on)}:", *indented(["break"])]
        body = self._block(loop.body, ending) or ["pass"]
        counter = loop.counter.name if loop.counter.name in self._used_later else "_"
        counts = "itertools.count()" if loop.trips is None else f"range({python(loop.trips)})"
        lines = [f"for {counter} in {counts}:", *indented(body)]
        if loop.starts is not TRUE:
            lines = [f"if {python(loop.starts)}:", *indented(lines)]
        initial = self._assigned(variables, [each.initial for each in loop.carried])
        return initial + [f"{name} = []" for name in lists] + lines
