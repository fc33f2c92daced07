"""A package's `model.py`: the checks and dims, the launches, and the function that joins them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from ... import library
from ...ir.containers import Held
from ...ir.poly import Size
from ...ir.program import Block, Step
from ...plan import Plan
from ..fused.module import FusedModule
from ..layout import module
from ..syntax import Statement, call, filled_in, name, packed, uses_of
from ..weights import WeightFile
from .calls import Call
from .forward import Forward
from .operands import Operands
from .reroll import reroll
from .sizes import Sizes
from .statements import Statements
from .variables import Variables

_SEGMENT_FUNCTIONS = "sizes", "forward"
_HEADER = '''"""The model, as the host runs it. An edit here takes effect.

`run` is the whole call. `sizes` makes every check and works out the dims. `forward` only launches:
it runs once for each bucket of dims, and its launches are replayed from then on.
"""
'''


class ModelModule:
    def __init__(self, plan: Plan, fused: FusedModule, weights: WeightFile) -> None:
        self._program = program = plan.program
        self.sizes = Sizes(program)
        calls = defaultdict(list)
        for launch in plan.launches:
            calls[launch.kernel.segment].append(Call.of(launch, fused))
        first, *later = sorted({0, *self.sizes.steps, *calls})
        self._suffixes = {first: ""} | {segment: f"_{number}" for number, segment in enumerate(later, 2)}
        functions = [function + suffix for suffix in self._suffixes.values() for function in _SEGMENT_FUNCTIONS]
        self.variables = Variables(program, functions)
        self.forwards = {
            segment: Forward(
                f"forward{self._suffixes[segment]}",
                reroll(calls[segment], plan.memory),
                Operands(plan.memory, self.variables, weights, self.sizes.names),
            )
            for segment in sorted(calls)
        }
        index = self.variables.fresh("layer", "layer")
        for forward in self.forwards.values():
            forward.write(index)
        self._statements = Statements(self.variables, self._block)
        self._functions: dict[int, list[Statement]] = defaultdict(list)
        """Those of each segment."""

    def source(self) -> str:
        run = self._run()
        constants = [each for forward in self.forwards.values() for loop in forward.loops for each in loop.constants]
        functions = [run, *chain.from_iterable(self._functions[segment] for segment in sorted(self._functions))]
        used = uses_of(*functions)
        standard = ["import itertools"] * ("itertools" in used)
        libraries = ["import numpy as np"] * ("np" in used) + ["import torch"] * ("torch" in used)
        ours = ["from . import fused"] * ("fused" in used) + library.imports(used)
        ours += ["from .runtime import host"] * ("host" in used) + ["from .runtime.dims import Dims"]
        blocks = [[*function.lines()] for function in functions]
        blocks += [[line for each in constants for line in each.lines()]] * bool(constants)
        return module(_HEADER, (standard, libraries, ours), blocks)

    def _run(self) -> Statement:
        parameters, unpacking = self.variables.parameters()
        main = self._program.main
        results = [
            call("host.copied", self.variables[value]) if isinstance(value, Held) else self._statements.operand(value)
            for _, value in self._program.outputs
        ]
        before, (first, *others) = [*unpacking, Statement(call("Dims"), (name("dims"),))], self._segments(main)
        ending = Statement(filled_in("return {}", packed([*self.variables.in_order(results)])))
        # The first `sizes` is written last, as it reads only those shapes whose dims are used.
        steps, launches = first
        rest = [*launches, *chain.from_iterable(chain(*others)), ending]
        used = uses_of(*steps, *rest, *chain(*self._functions.values()))
        sizes = self._sizes(0, self.sizes.first(self.variables, self._hoisted(0), used))
        header = filled_in("def {}", call("run", "device", *parameters))
        return Statement(header, body=(*before, *steps, *sizes, *rest))

    def _block(self, block: Block) -> list[Statement]:
        return [statement for segment in self._segments(block) for part in segment for statement in part]

    def _segments(self, block: Block) -> Iterator[tuple[list[Statement], list[Statement]]]:
        """For each of the block's segments, the host's steps before it, and the statements that play it."""
        steps: dict[int, list[Step]] = defaultdict(list)
        for step in block.steps:
            steps[step.segment].append(step)
        for segment in block.segments:
            before = [statement for step in steps[segment] for statement in self._statements.of(step)]
            sizes = self._sizes(segment, self.sizes.later(segment, self._hoisted(segment))) if segment else []
            if forward := self.forwards.get(segment):
                self._functions[segment] += forward.definitions()
            yield before, sizes + (forward.play() if forward else [])

    def _hoisted(self, segment: int) -> dict[Size, str]:
        return self.forwards[segment].operands.hoisted if segment in self.forwards else {}

    def _sizes(self, segment: int, body: Sequence[Statement]) -> list[Statement]:
        """Define the segment's `sizes`, and return its call."""
        if not body:
            return []
        used = uses_of(*body)
        inputs = dict.fromkeys(each for value in self.variables.inputs for each in self.variables[value].uses & used)
        signature = call(f"sizes{self._suffixes[segment]}", "dims", *inputs)
        self._functions[segment].insert(0, Statement(filled_in("def {}", signature), body=tuple(body)))
        return [Statement(signature)]
