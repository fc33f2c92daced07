"""A package's `model.py`: the checks and dims, the launches, and the function that joins them."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain, count

from .. import library
from ..ir.containers import Held, Variable
from ..ir.program import Block, Step
from ..ir.tensors import Tensor
from ..names import Namer
from ..plan import Plan
from .checks import HostSteps
from .fused import FusedModule
from .host import python
from .layout import module
from .segments import Segments
from .statements import Statements, name_variables
from .syntax import call, indented, names_defined, names_used, returning, tuple_of, unpacking
from .weights import WeightFile

MANY_ALIKE = 4
"""This many results of one shape and type, such as a decoder's cache, are allocated together."""

_SEGMENT_FUNCTIONS = "sizes", "forward"
_HEADER = '''"""The model, as the host runs it. An edit here takes effect.

`run` is the whole call. `sizes` makes every check and works out the dims. `forward` only launches:
it runs once for each bucket of dims, and its launches are replayed from then on.
"""
'''


class _Ordered:
    """Names in a fixed order."""

    def __init__(self, names: Iterable[str]) -> None:
        self._places = {name: place for place, name in enumerate(dict.fromkeys(names))}

    def among(self, names: Iterable[str]) -> list[str]:
        return sorted(filter(self._places.__contains__, names), key=self._places.__getitem__)


class ModelModule:
    """It is written from the last line of `run` back, so that each `sizes` returns just what is used after it."""

    def __init__(self, plan: Plan, fused: FusedModule, weights: WeightFile) -> None:
        self.plan, self.program = plan, plan.program
        self._host = HostSteps(self.program)
        busy = {0, *self._host.segments, *(launch.kernel.segment for launch in plan.launches)}
        dims = [dim.name for dim in self.program.segment_of]
        self._suffixes = dict(zip(sorted(busy), _suffixes(set(dims)), strict=False))
        namer = Namer(dims + [name + end for end in self._suffixes.values() for name in _SEGMENT_FUNCTIONS])
        self.names: dict[Variable, str] = {
            each.value: namer.fresh(each.port.name, "input") for each in self.program.arguments
        }
        for port, value in self.program.outputs:
            if isinstance(value, Tensor):
                self.names[value] = namer.fresh(port.name, "output")
        name_variables(self.program, self.names, namer)
        self._namer = namer
        self.segments = Segments(plan, fused, weights, namer, self.names)
        self._dims = _Ordered(chain(dims, self.segments.size_names.values()))
        self._outside = _Ordered(name for tensor, name in self.names.items() if tensor in plan.memory.outside_arena)
        self._used_later: set[str] = set()
        self._statements = Statements(self.names, self._used_later, self._block)
        self._functions: list[list[str]] = []

    def source(self) -> str:
        functions = [self._run(), *reversed(self._functions)]
        used = names_used([line for function in functions for line in function])
        standard = ["import itertools"] * ("itertools" in used)
        libraries = ["import numpy as np"] * ("np" in used) + ["import torch"] * ("torch" in used)
        ours = ["from . import fused"] * ("fused" in used) + library.imports(used)
        ours += ["from .runtime import host"] * ("host" in used)
        return module(_HEADER, (standard, libraries, ours), functions)

    def _run(self) -> list[str]:
        results = [
            f"host.copied({self.names[value]})" if isinstance(value, Held) else self._statements.operand(value)
            for _, value in self.program.outputs
        ]
        inputs = [self.names[argument.value] for argument in self.program.arguments]
        body = self._block(self.program.main, [returning(results)])
        return [f"def {call('run', 'device', *inputs)}:", *indented(body)]

    def _block(self, block: Block, ending: list[str]) -> list[str]:
        """The block's lines, down to `ending`."""
        lines: deque[str] = deque()
        steps: dict[int, list[Step]] = defaultdict(list)
        for step in block.steps:
            steps[step.segment].append(step)

        def prepend(earlier: list[str]) -> None:
            lines.extendleft(reversed(earlier))
            self._used_later.update(names_used(earlier))

        prepend(ending)
        for segment in reversed(block.segments):
            prepend(self._forward(segment))
            prepend(self._sizes(segment))
            for step in reversed(steps[segment]):
                prepend(self._statements.lines(step))
        return list(lines)

    def _sizes(self, segment: int) -> list[str]:
        """Define the segment's `sizes`, and return its call."""
        hoisted = self.segments.by_number[segment].hoisted
        lines = self._host.lines(segment) + [f"{name} = {python(size)}" for size, name in hoisted.items()]
        used = names_used(lines)
        wanted = used | self._used_later if segment == 0 else used
        shapes: dict[str, str] = {}
        for argument in reversed(self.program.arguments) if segment == 0 else ():
            if any(dim.name in wanted for dim in argument.dims.values()):
                dims = map(argument.dims.get, range(len(argument.port.shape)))
                name = self.names[argument.value]
                shapes = {name: f"{name}.shape"} | shapes
                lines.insert(
                    0, f"{unpacking([dim.name if dim and dim.name in wanted else '_' for dim in dims])} = {name}"
                )
        if not lines:
            return []
        defined = names_defined(lines)
        given = shapes | {name: name for name in self._dims.among(used - defined)}
        results = self._dims.among(defined & self._used_later)
        name = f"sizes{self._suffixes[segment]}"
        self._functions.append([f"def {call(name, *given)}:", *indented([*lines, returning(results)])])
        return [f"{unpacking(results)} = " * bool(results) + call(name, *given.values()).text]

    def _forward(self, number: int) -> list[str]:
        """Define the segment's `forward`, and return the statements that play it."""
        segment, memory = self.segments.by_number[number], self.plan.memory
        if not segment.launches:
            return []
        used, name = names_used(segment.launches), f"forward{self._suffixes[number]}"
        dims = self._dims.among(used)
        alike: dict[tuple[str, str], list[str]] = defaultdict(list)
        for tensor in segment.allocated:
            form = self._statements.operand(tensor.shape), self._statements.operand(memory.dtype(tensor))
            alike[form].append(self.names[tensor])
        stacks: dict[str, list[str]] = {}
        before: list[str] = []
        for form, targets in alike.items():
            if len(targets) < MANY_ALIKE:
                before += [f"{each} = {call('device.empty', *form)}" for each in targets]
            else:
                stacks[stack := self._namer.fresh("stacked")] = targets
                before.append(f"{stack} = {call('device.stack', len(targets), *form)}")
        stacked = dict.fromkeys(chain(*stacks.values()))
        tensors = self._outside.among(used.difference(stacked))
        signature = call(name, "recorder", "weights", *dims, *tensors, *stacked)
        self._functions.append([f"def {signature}:", *indented(segment.launches[1:])])
        # Stacks are taken apart once the device is busy.
        after = [f"{unpacking(targets)} = {stack}.unbind()" for stack, targets in stacks.items()]
        return [*before, call("device.play", name, tuple_of(dims), tuple_of(tensors), *stacks).text, *after]


def _suffixes(dims: set[str]) -> Iterator[str]:
    """For the functions of each segment in turn. Dims have their names already, and must not hide one."""
    suffixes = chain([""], (f"_{number}" for number in count(2)))
    return (suffix for suffix in suffixes if dims.isdisjoint(name + suffix for name in _SEGMENT_FUNCTIONS))
