"""A package's `model.py`: the checks and dims, the launches, and the function that joins them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import library
from ..ir.dtypes import DType
from ..ir.poly import Poly, Size, content, lone_atom, long_division
from ..ir.program import ReadBack
from ..ir.sizes import Dim
from ..ir.tensors import Origin, Tensor, Weight
from ..names import Namer, printable
from ..plan import Plan
from ..plan.launches import Callback, Called, Generated, Launch, Setting
from .checks import HostSteps
from .fused import FusedModule
from .host import python
from .naming import buffer_name, node_list
from .text import filled, indented, listed, names_defined, names_used, quoted, returning, tuple_of, unpacking
from .weights import WeightFile

_HEADER = '''"""The model, as the host runs it. An edit here takes effect.

`run` is the whole call. `sizes` makes every check and works out the dims. `forward` only launches:
it runs once for each bucket of dims, and its launches are replayed from then on.
"""
'''


@dataclass
class _Stage:
    """The launches between two read-backs, and what the host does before them."""

    number: int
    reads: list[str] = field(default_factory=list)
    hoisted: list[str] = field(default_factory=list)
    allocations: list[str] = field(default_factory=list)
    launches: list[str] = field(default_factory=list)

    def named(self, function: str) -> str:
        return f"{function}_{self.number + 1}" if self.number else function


class ModelModule:
    def __init__(self, plan: Plan, fused: FusedModule, weights: WeightFile) -> None:
        self.plan, self.program, self.fused, self.weights = plan, plan.program, fused, weights
        last = max([*self.program.stage_of.values(), *(launch.kernel.result.stage or 0 for launch in plan.launches), 0])
        self._stages = [_Stage(number) for number in range(last + 1)]
        self._dims = [dim.name for dim in self.program.stage_of]
        self._namer = Namer(self._dims + [stage.named(name) for stage in self._stages for name in ("sizes", "forward")])
        self._hoisted: dict[Size, str] = {}
        self.variants: set[tuple[str, ...]] = set()
        """The distinct kernels, with a hand-written one counted once for each set of hooks."""
        self.names = {each.tensor: self._namer.fresh(each.port.name, "input") for each in self.program.arguments}
        self.names |= {tensor: self._namer.fresh(port.name, "output") for port, tensor in self.program.outputs}

    def source(self) -> str:
        for launch in self.plan.launches:
            self._add_launch(launch, self._stages[launch.kernel.result.stage or 0])
        for step in self.program.steps:
            if isinstance(step, ReadBack):
                line = f"{unpacking([dim.name for dim in step.dims])} = device.read({self.names[step.tensor]})"
                self._stages[self.program.stage_of[step.dims[0]]].reads.append(line)
        functions = self._functions()
        used = names_used([line for function in functions for line in function])
        libraries = ["import numpy as np"] * ("np" in used) + ["import torch"] * ("torch" in used)
        ours = ["from . import fused"] * ("fused" in used) + library.imports(used)
        imports = "".join("\n" + "\n".join(group) + "\n" for group in (libraries, ours) if group)
        return _HEADER + imports + "".join("\n\n" + "\n".join(function) + "\n" for function in functions)

    def _functions(self) -> list[list[str]]:
        """Built from the last stage back, so that each `sizes` returns just what is used after it."""
        host = HostSteps(self.program)
        run = returning([self.names[tensor] for _, tensor in self.program.outputs])
        functions: list[list[str]] = []
        for stage in reversed(self._stages):
            if stage.launches:
                forward, play = self._forward(stage)
                functions.insert(0, forward)
                run = stage.allocations + play + run
            if (lines := host.lines(stage.number) + stage.hoisted) or stage.number == 0:
                sizes, call = self._sizes(stage, lines, names_used(run))
                functions.insert(0, sizes)
                run = call + run
            run = stage.reads + run
        inputs = [self.names[argument.tensor] for argument in self.program.arguments]
        return [[*listed("def run(", ["device", *inputs], "):", depth=0), *indented(run)], *functions]

    def _sizes(self, stage: _Stage, lines: list[str], used_later: set[str]) -> tuple[list[str], list[str]]:
        """The definition of the stage's `sizes`, and its call."""
        used = names_used(lines)
        shapes: dict[str, str] = {}
        if stage.number == 0:
            for argument in reversed(self.program.arguments):
                dims = [argument.dims.get(axis) for axis in range(argument.tensor.rank)]
                targets = [dim.name if dim and dim.name in used | used_later else "_" for dim in dims]
                if set(targets) - {"_"}:
                    name = self.names[argument.tensor]
                    shapes = {name: f"{name}.shape"} | shapes
                    lines = [f"{unpacking(targets)} = {name}", *lines]
        defined = names_defined(lines)
        given = shapes | {name: name for name in self._dims if name in used and name not in defined}
        results = [name for name in self._dims if name in defined and name in used_later]
        name = stage.named("sizes")
        lines += returning(results)
        call = listed(f"{unpacking(results)} = {name}(" if results else f"{name}(", list(given.values()), ")")
        return [*listed(f"def {name}(", list(given), "):", depth=0), *indented(lines)], call

    def _forward(self, stage: _Stage) -> tuple[list[str], list[str]]:
        """The definition of the stage's `forward`, and the statement that plays it."""
        used, name = names_used(stage.launches), stage.named("forward")
        dims = [dim for dim in self._dims if dim in used]
        outside = self.plan.memory.outside_arena
        tensors = [known for tensor, known in self.names.items() if tensor in outside and known in used]
        signature = listed(f"def {name}(", ["stage", "weights", *dims, *tensors], "):", depth=0)
        return signature + indented(stage.launches[1:]), listed(
            "device.play(", [name, tuple_of(dims), tuple_of(tensors)], ")"
        )

    def _add_launch(self, launch: Launch, stage: _Stage) -> None:
        kernel = launch.kernel
        stage.launches += ["", *filled(node_list(kernel.origins), "# ")]
        for tensor in kernel.writes:
            self._allocate(tensor, kernel.origins, stage)
        if isinstance(launch, Generated):
            launcher, arguments = launch.schedule.value, self._generated_arguments(launch, stage)
        else:
            launcher, arguments = launch.launcher, self._called_arguments(launch, stage)
        stage.launches += listed(f"{launcher}(", ["stage", *arguments], ")")

    def _allocate(self, tensor: Tensor, origins: Sequence[Origin], stage: _Stage) -> None:
        if tensor not in self.names:
            self.names[tensor] = self._namer.fresh(buffer_name(tensor, origins), "buffer")
        name, dtype = self.names[tensor], f"torch.{self.plan.memory.dtype(tensor).storage}"
        if tensor in self.plan.memory.outside_arena:
            shape = tuple_of([python(extent) for extent in tensor.shape])
            stage.allocations += listed(f"{name} = device.empty(", [shape, dtype], ")")
        else:
            stage.launches.append(f"{name} = stage.buffer({self._size(tensor.numel, stage)}, {dtype})")

    def _generated_arguments(self, launch: Generated, stage: _Stage) -> list[str]:
        name, arguments = self.fused.kernel(launch)
        self.variants.add((name,))
        extents = tuple_of([self._size(variable.extent, stage) for variable in launch.variables])
        values = [self._value(argument, stage) for argument in arguments]
        return [f"fused.{name}", extents, *values, *["strided=True"] * launch.strided]

    def _called_arguments(self, launch: Called, stage: _Stage) -> list[str]:
        keywords, hooks = [], []
        for role, setting in launch.arguments.items():
            if isinstance(setting, Callback):
                name, arguments = self.fused.hook(launch, role, setting)
                hooks.append(name)
                value = f"Hook({', '.join([f'fused.{name}', *(self._value(each, stage) for each in arguments)])})"
            else:
                value = self._value(setting, stage)
            keywords.append(f"{role}={value}")
        self.variants.add((launch.launcher, *hooks))
        return keywords

    def _value(self, setting: Setting, stage: _Stage) -> str:
        match setting:
            case Tensor(definition=Weight()):
                return f"weights[{quoted(self.weights.key(setting))}]"
            case Tensor():
                return self.names[setting]
            case Origin():
                return f"stage.fault({quoted(printable(str(setting)))})"
            case DType():
                return f"torch.{setting.storage}"
            case Poly():
                return self._size(setting, stage)
        return quoted(setting) if isinstance(setting, str) else str(setting)

    def _size(self, size: Size, stage: _Stage) -> str:
        """A literal, or a multiple of one entry in the table. Kernels see the multiple, and so know their alignment."""
        if isinstance(size, int):
            return str(size)
        factor = content(size)
        entry = long_division(size, factor)[0]
        if isinstance(dim := lone_atom(entry), Dim):
            name = dim.name
        elif not (name := self._hoisted.get(entry, "")):
            assert isinstance(entry, Poly)
            is_product = len(entry.terms) == 1 and all(isinstance(atom, Dim) for atom in entry.parts)
            self._hoisted[entry] = name = self._namer.fresh("rows" if is_product else "extent")
            self._dims.append(name)
            stage.hoisted.append(f"{name} = {python(entry)}")
        return name if factor == 1 else f"{name} * {factor}"
