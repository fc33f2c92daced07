"""Each kernel as a call of a launcher in `kernels/`, with what is generated for it ready to emit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from ...kernels.specs import LAUNCHERS
from ..fuse.kernels import PAIR, Kernel, Store
from ..ir.build import reshaped_index
from ..ir.dtypes import DType
from ..ir.indexing import flatten, inverse, permuted, positions
from ..ir.poly import Size, lone_atom, product
from ..ir.scalars import TRUE, Const, Expr, Parameter
from ..ir.sizes import Index
from ..ir.tensors import KernelCall, Load, Lookup, Origin, Tensor, TileFunction
from ..ir.terms import free_indices, substitute, walk
from .access import Lanes, Read, Write
from .choices import with_one_load
from .copies import is_deferrable, residual_in
from .memory import MemoryPlan
from .passes import Accumulator, passes_for
from .precision import NARROW
from .schedules import Schedule, choose_loops
from .strips import Step


@dataclass(frozen=True, eq=False)
class GeneratedLaunch:
    kernel: Kernel
    schedule: Schedule
    variables: tuple[Index, ...]
    writes: tuple[Write, ...]
    """One for each of the kernel's stores, in their order."""
    strided: bool = False
    """Whether neighbours in memory lie in different rows."""
    step: Step | None = None
    """If each row of a tile is a strip, the variable that runs along it."""

    @property
    def launcher(self) -> str:
        return self.schedule.value

    @cached_property
    def passes(self) -> list[list[Accumulator]]:
        """For a kernel that walks along its rows."""
        return passes_for(self.writes, self.variables[1]) if self.schedule is Schedule.LOOP else []

    @property
    def options(self) -> dict[str, object]:
        """The launcher's keywords."""
        options: dict[str, object] = {"strip": self.step.count} if self.step else {}
        if self.schedule is Schedule.LOOP:
            options["passes"] = tuple(number for number, accumulators in enumerate(self.passes) for _ in accumulators)
            options["broadcasts"] = any(self.variables[1] in write.free for write in self.writes)
        return {name: value for name, value in (options | {"strided": self.strided}).items() if value is not False}


@dataclass(frozen=True, eq=False)
class HookPlan:
    """A prologue or an epilogue, ready to emit."""

    variables: tuple[Index, ...]
    body: Expr | Write
    given: str = ""
    """The name of the tile that the kernel hands to it, if it does."""
    fast_math: bool = False
    """Whether that tile comes from a product of 16 bits or fewer, whose own error hides that of a quicker function."""
    is_exact: bool = False
    """As `Kernel.is_exact`."""
    is_deferrable: bool = False
    """Whether it is one load of whole vectors, of which the kernel may take just the addresses."""
    residual: Read | None = None
    """The read that the kernel makes for it, ahead of time."""


Setting = Size | Const | str | DType | Tensor | Origin | HookPlan


@dataclass(frozen=True, eq=False)
class LibraryLaunch:
    kernel: Kernel
    launcher: str
    arguments: Mapping[str, Setting]

    def __post_init__(self) -> None:
        keywords = LAUNCHERS[self.launcher].keywords
        required = {keyword for keyword, is_required in keywords.items() if is_required}
        assert required <= self.arguments.keys() <= keywords.keys(), f"{self.launcher} breaks its spec"


Launch = GeneratedLaunch | LibraryLaunch


def plan_launch(kernel: Kernel, memory: MemoryPlan) -> Launch:
    if kernel.call:
        return _call(kernel, memory)
    return (None if kernel.reduces else _lone_gather(kernel, memory)) or _generated(kernel, memory)


def _generated(kernel: Kernel, memory: MemoryPlan) -> GeneratedLaunch:
    schedule, stores, variables, renamings, strided, _, step = choose_loops(kernel, memory)
    length = variables[-1].extent
    fills_its_tile = schedule is Schedule.BLOCK and isinstance(length, int) and length.bit_count() == 1
    lanes = Lanes(memory, variables[:1] if fills_its_tile else variables)
    writes = []
    for store in stores:
        tensor, index, value, guard = reduce(Store.renamed, renamings, store)
        # A reduction may have one result for each row.
        over = {variables[0]}.union(*map(free_indices, index)) if kernel.reduces else variables
        value = lanes.addressed(value, variables[1] if kernel.reduces else None)
        writes.append(lanes.write(tensor, index, value, over, guard))
    return GeneratedLaunch(kernel, schedule, variables, tuple(writes), strided, step)


def _lone_gather(kernel: Kernel, memory: MemoryPlan) -> LibraryLaunch | None:
    """A kernel that only copies whole slices of one tensor, chosen by another, is the library's gather."""
    (result, _, load, _), *others = kernel.stores
    if others or not (isinstance(load, Load) and load.guard is TRUE):
        return None
    chosen = [(axis, atom) for axis, index in enumerate(load.indices) if isinstance(atom := lone_atom(index), Lookup)]
    if len(chosen) != 1:
        return None
    (axis, place), table = chosen[0], load.tensor
    if not (place.checker and isinstance(place.value, Load)):
        return None
    indices = place.value.tensor
    extents = product(table.shape[:axis]), indices.numel, product(table.shape[axis + 1 :])
    if product(extents) != result.numel or place.extent != table.shape[axis]:
        return None
    outer, which, inner = variables = positions([Index(name, n) for name, n in zip("owi", extents, strict=True)])
    order = memory.order(result)
    index = permuted(reshaped_index(variables, extents, permuted(result.shape, order)), inverse(order))
    renaming = dict(zip(kernel.variables, index, strict=True))
    row = Index("row", place.extent).size
    wanted = [(place.value, which), (load, flatten((outer, row, inner), (extents[0], place.extent, extents[2])))]
    for found, offset in wanted:
        moved = tuple(substitute(index, {**renaming, place: row}) for index in found.indices)
        if memory.offset(found.tensor, moved) != offset:
            return None
    sizes = {"outer": extents[0], "length": place.extent, "count": extents[1], "inner": extents[2]}
    return LibraryLaunch(
        kernel, "gather", {"table": table, "indices": indices, "out": result, **sizes, "node": place.checker}
    )


def _call(kernel: Kernel, memory: MemoryPlan) -> LibraryLaunch:
    call = kernel.call
    assert call
    arguments: dict[str, Setting] = {}
    fast_math = (memory.precision if call.takes_codes else memory.dots.get(call)) in NARROW
    for name, hook in kernel.hooks.items():
        if not isinstance(hook.body, Parameter):
            is_exact = name in kernel.exact_hooks
            arguments[name] = _dense_operand(hook, memory) or _hook_plan(hook, memory, fast_math, is_exact)
    arguments.update(kernel.side_arguments)
    if call.tile:
        (value,) = kernel.values
        if kernel.takes_pairs:
            arguments["pairs"] = True
        if kernel.takes_pairs or not isinstance(value, Parameter):
            arguments |= _epilogue(kernel, call, memory, fast_math)
        arguments["out"] = _destination(kernel, memory)
    else:
        arguments.update(call.results)
    arguments |= {**kernel.side_results, **call.settings}
    if call in memory.dots:
        arguments["dot"] = memory.dots[call]
        arguments |= _deferrable_hooks(call, arguments, memory)
    return LibraryLaunch(kernel, call.kernel, arguments)


def _epilogue(kernel: Kernel, call: KernelCall, memory: MemoryPlan, fast_math: bool) -> dict[str, Setting]:
    hook = TileFunction(kernel.variables, kernel.values[0], is_operand=False)
    plan = _hook_plan(hook, memory, fast_math, kernel.is_exact)
    takes_residual = "residual" in LAUNCHERS[call.kernel].keywords and not kernel.takes_pairs
    if takes_residual and (read := residual_in(plan.body, plan.variables, memory)) is not None:
        return {"residual": read.tensor, "epilogue": replace(plan, residual=read)}
    return {"epilogue": plan}


def _deferrable_hooks(call: KernelCall, arguments: Mapping[str, Setting], memory: MemoryPlan) -> dict[str, Setting]:
    """The prologues whose loads the kernel may make itself, marked as such."""
    spec, dot = LAUNCHERS[call.kernel], memory.dots[call]
    found: dict[str, Setting] = {}
    for name in (*spec.deferred.split(), *spec.deferred_to_tma.split()):
        hook, by_tma = arguments[name], name not in spec.deferred.split()
        if isinstance(hook, HookPlan) and is_deferrable(hook.body, hook.variables, dot, memory, by_tma=by_tma):
            found[name] = replace(hook, is_deferrable=True)
    return found


def _dense_operand(hook: TileFunction, memory: MemoryPlan) -> Tensor | None:
    if hook.is_whole:
        return hook.sources[0]
    load = hook.body
    return load.tensor if hook.is_operand and memory.loads_densely(load, hook.axes) else None


def _hook_plan(hook: TileFunction, memory: MemoryPlan, fast_math: bool, is_exact: bool) -> HookPlan:
    lanes = Lanes(memory, hook.axes[1:])
    body = lanes.addressed(hook.body, hook.axes[2] if hook.is_one_row else None)
    if hook.is_operand:
        padded = lanes.zero_padded(body)
        return HookPlan(hook.axes, with_one_load(padded, memory) if hook.rereads else padded, is_exact=is_exact)
    given = next((term.name for term in walk(body) if isinstance(term, Parameter) and term.name not in PAIR), "acc")
    return HookPlan(hook.axes, body, given, fast_math, is_exact)


def _destination(kernel: Kernel, memory: MemoryPlan) -> Tensor | HookPlan:
    ((result, index, *_),), variables = kernel.stores, kernel.variables
    if memory.stores_densely(kernel):
        return result
    tile = Parameter("tile", result.dtype.compute, variables)
    return HookPlan(variables, Lanes(memory, variables[1:]).write(result, index, tile, variables), tile.name)
