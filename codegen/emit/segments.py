"""The launches of each segment, as the lines of its `forward`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..ir.containers import Variable
from ..ir.dtypes import DType
from ..ir.poly import Poly, Size, content, lone_atom, long_division
from ..ir.scalars import Const
from ..ir.sizes import Dim
from ..ir.tensors import Origin, Tensor, Weight
from ..names import Namer, printable
from ..plan import Plan
from ..plan.launches import GeneratedLaunch, HookPlan, Launch, LibraryLaunch, Setting
from .fused import FusedModule
from .naming import buffer_name, comment_on, size_name
from .syntax import call, quoted, tuple_of
from .triton_syntax import constant
from .weights import WeightFile


@dataclass
class Segment:
    """The launches between two steps of the host's."""

    hoisted: dict[Size, str] = field(default_factory=dict)
    """The sizes that `sizes` works out for them, with their names."""
    allocated: list[Tensor] = field(default_factory=list)
    """What they write outside the arena."""
    launches: list[str] = field(default_factory=list)


class Segments:
    def __init__(
        self, plan: Plan, fused: FusedModule, weights: WeightFile, namer: Namer, names: dict[Variable, str]
    ) -> None:
        """Each tensor that a launch writes is added to `names`."""
        self.plan, self.fused, self.weights, self._namer, self.names = plan, fused, weights, namer, names
        self.by_number: dict[int, Segment] = defaultdict(Segment)
        self.size_names: dict[Size, str] = {}
        """A size has one name, in every segment that works it out."""
        self.variants: set[tuple[str, ...]] = set()
        """The distinct kernels, with a hand-written one counted once for each set of hooks."""
        for launch in plan.launches:
            self._add_launch(launch, self.by_number[launch.kernel.segment])

    def _add_launch(self, launch: Launch, segment: Segment) -> None:
        kernel = launch.kernel
        segment.launches += ["", *comment_on(kernel.origins)]
        for tensor in kernel.writes:
            self._allocate(tensor, kernel.origins, segment)
        if isinstance(launch, GeneratedLaunch):
            arguments = self._generated_arguments(launch, segment)
        else:
            arguments = self._called_arguments(launch, segment)
        segment.launches.append(call(launch.launcher, "recorder", *arguments).text)

    def _allocate(self, tensor: Tensor, origins: Sequence[Origin], segment: Segment) -> None:
        if tensor not in self.names:
            self.names[tensor] = self._namer.fresh(buffer_name(tensor, origins), "buffer")
        if tensor in self.plan.memory.outside_arena:
            segment.allocated.append(tensor)
        else:
            name, dtype = self.names[tensor], f"torch.{self.plan.memory.dtype(tensor).storage}"
            count = self._size(tensor.numel, segment)
            segment.launches.append(f"{name} = recorder.buffer({quoted(name)}, {count}, {dtype})")

    def _generated_arguments(self, launch: GeneratedLaunch, segment: Segment) -> list[str]:
        name, arguments = self.fused.kernel(launch)
        self.variants.add((name,))
        extents = tuple_of([self._size(variable.extent, segment) for variable in launch.variables])
        values = [self._value(argument, segment) for _, argument in arguments]
        return [f"fused.{name}", extents, *values, *["strided=True"] * launch.strided]

    def _called_arguments(self, launch: LibraryLaunch, segment: Segment) -> list[str]:
        keywords, hooks = [], []
        for role, setting in launch.arguments.items():
            if isinstance(setting, HookPlan):
                name, arguments = self.fused.hook(launch, role, setting)
                hooks.append(name)
                value = call("Hook", f"fused.{name}", *(self._value(each, segment) for _, each in arguments)).text
            else:
                value = self._value(setting, segment)
            keywords.append(f"{role}={value}")
        self.variants.add((launch.launcher, *hooks))
        return keywords

    def _value(self, setting: Setting | Const, segment: Segment) -> str:
        match setting:
            case Tensor(definition=Weight()):
                return f"weights[{quoted(self.weights.key(setting))}]"
            case Tensor():
                return self.names[setting]
            case Origin():
                return f"recorder.fault({quoted(printable(str(setting)))})"
            case DType():
                return f"torch.{setting.storage}"
            case Const():
                return constant(setting).text
            case Poly():
                return self._size(setting, segment)
        return quoted(setting) if isinstance(setting, str) else str(setting)

    def _size(self, size: Size, segment: Segment) -> str:
        """A literal, or a multiple of one entry in the table. Kernels see the multiple, and so know their alignment."""
        if isinstance(size, int):
            return str(size)
        factor = content(size)
        entry = long_division(size, factor)[0]
        if isinstance(dim := lone_atom(entry), Dim):
            name = dim.name
        else:
            if entry not in self.size_names:
                self.size_names[entry] = self._namer.fresh(size_name(entry))
            segment.hoisted[entry] = name = self.size_names[entry]
        return name if factor == 1 else f"{name} * {factor}"
