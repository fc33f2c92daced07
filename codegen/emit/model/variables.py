"""The variables of `model.py`: one for each tensor, or one for a list of tensors such as a decoder's caches."""

from collections.abc import Iterator, Sequence
from itertools import takewhile, zip_longest

from ...ir.containers import Variable
from ...ir.program import Assign, Branch, Loop, Program
from ...ir.sizes import Dim
from ...ir.tensors import Tensor
from ...names import Namer
from ..syntax import Code, Statement, call, filled_in, listed, name
from .names import shared_name


class Variables:
    def __init__(self, program: Program, functions: Sequence[str]) -> None:
        # Callers may pass inputs by these names, so what they avoid is part of the public surface.
        public = Namer([*functions, *(dim.name for dim in program.segment_of)])
        self.inputs: dict[Variable, str] = {
            argument.value: public.fresh(argument.port.name, "input") for argument in program.arguments
        }
        """The parameter that callers know each by."""
        self._namer = Namer([*functions, *self.inputs.values()])
        self.lists: dict[str, Sequence[Tensor]] = {}
        self._codes = {variable: name(parameter) for variable, parameter in self.inputs.items()}
        self._places: dict[Variable, tuple[str, int]] = {}
        self.outputs: dict[Tensor, int] = {}
        """The place of each among the model's outputs."""
        for place, (port, value) in enumerate(program.outputs):
            if isinstance(value, Tensor):
                self._codes[value] = self.fresh(port.name, "output")
                self.outputs |= dict.fromkeys(program.forms_of(value), place)
        self._add_targets(program)

    def __contains__(self, variable: Variable) -> bool:
        return variable in self._codes

    def __getitem__(self, variable: Variable) -> Code:
        return self._codes[variable]

    def __setitem__(self, variable: Variable, code: Code) -> None:
        self._codes[variable] = code

    def texts(self) -> dict[Variable, str]:
        return {variable: code.text for variable, code in self._codes.items()}

    def fresh(self, wish: str, fallback: str) -> Code:
        return name(self._namer.fresh(wish, fallback))

    def add_list(self, members: Sequence[Tensor], fallback: str) -> Code:
        known = [self[member].text for member in members if member in self]
        variable = self.fresh(shared_name(known) if known else "", fallback)
        self.lists[variable.text] = members
        for index, member in enumerate(members):
            self._codes[member], self._places[member] = variable.at(index), (variable.text, index)
        return variable

    def is_listed(self, variable: Variable) -> bool:
        return variable in self._places

    def slice_of(self, tensors: Sequence[Tensor]) -> tuple[Code, int] | None:
        """The list that holds these in a row, and where they start in it."""
        if tensors[0] in self._places:
            variable, start = self._places[tensors[0]]
            if [*self.lists[variable][start : start + len(tensors)]] == [*tensors]:
                return name(variable), start
        return None

    def parameters(self) -> tuple[list[Code], list[Statement]]:
        """Those of `run`, and the statements that take its last ones apart where lists are among them."""
        inputs = list(self.inputs)
        split = next((place for place, each in enumerate(inputs) if self.is_listed(each)), len(inputs))
        named, rest = (
            [self[each] for each in inputs[:split]],
            {each: place for place, each in enumerate(inputs[split:])},
        )
        if not rest:
            return named, []
        if whole := [text for text, members in self.lists.items() if [*members] == [*rest]]:
            return [*named, filled_in("*{}", name(*whole))], []
        others, statements = self.fresh("inputs", "inputs"), []
        for variable, place in rest.items():
            if not self.is_listed(variable):
                statements.append(Statement(others.at(place), (self[variable],)))
        for text, members in self.lists.items():
            if members[0] in rest:
                statements.append(
                    Statement(_picked(others, [rest[each] for each in members], len(rest)), (name(text),))
                )
        return [*named, filled_in("*{}", others)], statements

    def in_order(self, values: Sequence[Code]) -> Iterator[Code]:
        """The items of a tuple. Lists that take turns in it, as keys and values do, are unpacked whole."""
        lists = {self[members[0]]: variable for variable, members in self.lists.items()}
        place = 0
        while place < len(values):
            starting = [lists[value] for value in takewhile(lists.__contains__, values[place:])]
            rows = zip_longest(*([self[member] for member in self.lists[each]] for each in starting))
            members = [member for row in rows for member in row]
            if members and values[place : place + len(members)] == members:
                whole = [*map(name, starting)]
                yield filled_in("*{}", call("host.interleaved", *whole) if whole[1:] else whole[0])
                place += len(members)
            else:
                yield values[place]
                place += 1

    def _add_targets(self, program: Program) -> None:
        """Name what the host's steps assign."""

        def add(variables: Sequence[Variable | Dim], fallback: str) -> None:
            for variable in variables:
                if not isinstance(variable, Dim) and variable not in self:
                    self[variable] = self.fresh(variable.name.rpartition("/")[2], fallback)

        for step in program.steps:
            match step:
                case Assign():
                    add([step.target], step.function)
                case Branch():
                    add(step.targets, "chosen")
                case Loop():
                    add(step.collected, "steps")
                    add([each.current for each in step.carried], "state")
                    self._codes.update({each.final: self[each.current] for each in step.carried})


def _picked(items: Code, places: Sequence[int], length: int) -> Code:
    """A slice, if the places are evenly spaced."""
    start, step = places[0], places[1] - places[0]
    if step < 0 or [*places] != [*range(start, places[-1] + 1, step)]:
        return listed([items.at(place) for place in places])
    stop = "" if places[-1] + step >= length else places[-1] + 1
    return items.at(f"{start}:{stop}{f':{step}' * (step > 1)}")
