"""A package's `fused.py`: every generated function, once however many layers use it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ... import library
from ...ir.poly import Poly
from ...names import Namer, is_reserved
from ...plan import Plan
from ...plan.launches import GeneratedLaunch, HookPlan, Launch, LibraryLaunch
from ..layout import module
from ..syntax import Code, Statement, call, name, uses_of
from .context import Context
from .functions import Function, hook_function, kernel_function
from .kernel_ir import Argument, Slot, statements, structure
from .sharing import Parameter, Signature
from .titles import Site, Titles

_HEADER = '''"""The model's generated kernels, and the hooks that it hands to those in `kernels/`.

Sizes that change from call to call, and the addresses of inputs and outputs, are fetched from a
table in device memory, so that one CUDA graph serves many calls. Any other number that a function
is handed is a compile-time constant. An edit here takes effect.
"""
'''


class Use(NamedTuple):
    """How one launch uses a function of `fused.py`."""

    function: str
    arguments: list[tuple[str, Argument]]
    """What it passes, in order, each with the name of its parameter."""


class _Instance(NamedTuple):
    site: Site
    function: Function
    slots: list[Slot]


class FusedModule:
    def __init__(self, plan: Plan) -> None:
        self._context, titles = Context.of(plan), Titles(plan.program)
        self._namer = Namer()
        self._uses: dict[Site, Use] = {}
        self._definitions: list[list[Statement]] = []
        equals: dict[Hashable, list[_Instance]] = defaultdict(list)
        for launch in plan.launches:
            for site, function in self._functions(launch):
                shape, slots = structure(function.lines)
                # A window's size, stride and padding are better read as literals, so those are not shared.
                kind = shape, function.parameters, function.forbids_fma, titles.window(site)
                equals[kind].append(_Instance(site, function, slots))
        sites = [[instance.site for instance in instances] for instances in equals.values()]
        for instances, title in zip(equals.values(), titles.of_all(sites), strict=True):
            self._define(instances, *title)

    def kernel(self, launch: GeneratedLaunch) -> Use:
        return self._uses[Site(launch)]

    def hook(self, launch: LibraryLaunch, role: str) -> Use:
        return self._uses[Site(launch, role)]

    def source(self) -> str:
        used = uses_of(*(statement for definition in self._definitions for statement in definition))
        libraries = ["import triton", "import triton.language as tl"] * bool(self._definitions)
        libraries += ["from triton.language.extra import libdevice"] * ("libdevice" in used)
        functions = [[line for statement in each for line in statement.lines()] for each in self._definitions]
        return module(_HEADER, (libraries, library.imports(used)), functions)

    def _functions(self, launch: Launch) -> Iterator[tuple[Site, Function]]:
        if isinstance(launch, GeneratedLaunch):
            yield Site(launch), kernel_function(launch, self._context)
            return
        for role, setting in launch.arguments.items():
            if isinstance(setting, HookPlan):
                yield Site(launch, role), hook_function(launch, role, setting, self._context)

    def _define(self, instances: Sequence[_Instance], wish: str, summary: str) -> None:
        (_, role), function, _ = instances[0]
        slots = [instance.slots for instance in instances]
        signature = Signature(slots, function.namer, function.pointers, capitalizes=not role)
        title = self._namer.fresh(f"{wish}_kernel" if is_reserved(wish) else wish, "kernel")
        for number, instance in enumerate(instances):
            arguments = [(parameter.name, parameter.values[number]) for parameter in signature.parameters]
            self._uses[instance.site] = Use(title, arguments)
        take = _take_from_args if role else self._take_as_parameters
        parameters, opening = take(signature.parameters, function.parameters)
        body = Statement(Code(f'"""{summary}"""')), *opening, *statements(function.lines, iter(signature.slots))
        decorators = [name("without_fma")] * function.forbids_fma + [name("triton.jit")]
        header = Statement(Code(f"def {title}({', '.join(parameters)})"), body=body)
        self._definitions.append([*(Statement(Code(f"@{each}", uses=each.uses)) for each in decorators), header])

    def _take_as_parameters(
        self, parameters: Sequence[Parameter], blocks: Sequence[str]
    ) -> tuple[list[str], list[Statement]]:
        """Fetching passes a plain pointer through, so launches that differ only in that share a kernel."""
        fetched = [
            name(parameter.name)
            for parameter in parameters
            if any(isinstance(value, Poly) or value in self._context.memory.outside_arena for value in parameter.values)
        ]
        own = [parameter.name + ": tl.constexpr" * parameter.is_constant for parameter in parameters]
        fetches = [Statement(call("fetch", each), (each,)) for each in fetched]
        return own + [block + ": tl.constexpr" * block.isupper() for block in blocks], fetches


def _take_from_args(parameters: Sequence[Parameter], fixed: Sequence[str]) -> tuple[list[str], list[Statement]]:
    targets = [Code(parameter.name) for parameter in parameters]
    unpacking = Statement(name("args"), (Code(f"({targets[0]},)"),) if len(targets) == 1 else tuple(targets))
    return [*fixed], [unpacking] * bool(targets)
