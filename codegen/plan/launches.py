"""A schedule for each kernel: the launcher in `kernels/` that runs it, and the loops of what is generated."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from ...kernels.specs import LAUNCHERS
from ..fuse.kernels import Kernel
from ..fuse.profit import MAX_BLOCK_COLS
from ..ir.build import reshaped_index
from ..ir.dtypes import DType
from ..ir.indexing import flatten, inverse, permuted, positions, typical_stride, unflatten
from ..ir.poly import Size, lone_atom, product
from ..ir.scalars import TRUE, Expr, Parameter
from ..ir.sizes import Index
from ..ir.tensors import Load, Lookup, Origin, Tensor, TileFunction
from ..ir.terms import free_indices, substitute, walk
from .access import Lanes, Write
from .memory import MemoryPlan
from .precision import NARROW

MAX_STRIDED_BLOCK_COLS = 128


class Schedule(Enum):
    """The values name the launchers of `SCHEDULES` in `kernels/specs.py`."""

    FLAT = "elementwise"
    TILED = "transposing"
    BLOCK = "reduce_rows"
    LOOP = "loop_rows"


@dataclass(frozen=True, eq=False)
class GeneratedLaunch:
    kernel: Kernel
    schedule: Schedule
    variables: tuple[Index, ...]
    writes: tuple[Write, ...]
    """One for each of the kernel's stores, in their order."""
    strided: bool = False
    """Whether neighbours in memory lie in different rows."""

    @property
    def launcher(self) -> str:
        return self.schedule.value


@dataclass(frozen=True, eq=False)
class HookPlan:
    """A prologue or an epilogue, ready to emit."""

    variables: tuple[Index, ...]
    body: Expr | Write
    given: str = ""
    """The name of the tile that the kernel hands to it, if it does."""
    fast_math: bool = False
    """Whether that tile comes from a product of 16-bit operands, whose own error hides that of a quicker function."""
    is_exact: bool = False
    """As `Kernel.is_exact`."""


Setting = Size | str | DType | Tensor | Origin | HookPlan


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
    if kernel.reduces:
        return _reduction(kernel, memory)
    return _lone_gather(kernel, memory) or _pointwise(kernel, memory)


def _offsets(kernel: Kernel, memory: MemoryPlan) -> list[Size]:
    return [memory.offset(term.tensor, term.indices) for term in walk(*kernel.values) if isinstance(term, Load)]


def _pointwise(kernel: Kernel, memory: MemoryPlan) -> GeneratedLaunch:
    """One flat index; or tiles, where a load runs along another axis than the store does."""
    axes, shape = kernel.variables, kernel.result.shape
    order = [axis for axis in memory.order(kernel.result) if shape[axis] != 1]
    across = [
        axis
        for offset in _offsets(kernel, memory)
        for axis in order[:-1]
        if abs(typical_stride(offset, axes[order[-1]])) > 1 and typical_stride(offset, axes[axis]) == 1
    ]
    if across:
        outer = [*(axis for axis in order[:-1] if axis != across[0]), across[0]]
        loops = {Index("row", product(permuted(shape, outer))): outer, Index("col", shape[order[-1]]): order[-1:]}
    else:
        loops = {Index("index", kernel.result.numel): order}
    renaming: dict[Index, Size] = dict.fromkeys(axes, 0)
    for variable, covered in loops.items():
        renaming.update(
            zip([axes[axis] for axis in covered], unflatten(variable.size, permuted(shape, covered)), strict=True)
        )
    lanes = Lanes(memory, tuple(loops))
    writes = []
    for tensor, index, value in kernel.stores:
        renamed = tuple(substitute(place, renaming) for place in index)
        writes.append(lanes.write(tensor, renamed, lanes.addressed(substitute(value, renaming)), loops))
    return GeneratedLaunch(kernel, Schedule.TILED if across else Schedule.FLAT, tuple(loops), tuple(writes))


def _reduction(kernel: Kernel, memory: MemoryPlan) -> GeneratedLaunch:
    row, col = kernel.variables
    steps = [(typical_stride(at, row), typical_stride(at, col)) for at in _offsets(kernel, memory)]
    strided = any(down == 1 and across > 1 for down, across in steps) and not any(
        down > 1 and across == 1 for down, across in steps
    )
    length = col.extent
    fits = isinstance(length, int) and length <= (MAX_STRIDED_BLOCK_COLS if strided else MAX_BLOCK_COLS)
    exact_fit = fits and isinstance(length, int) and length.bit_count() == 1
    lanes = Lanes(memory, (row,) if exact_fit else (row, col))
    writes = tuple(
        lanes.write(tensor, index, lanes.addressed(value, col), {row}.union(*map(free_indices, index)))
        for tensor, index, value in kernel.stores
    )
    return GeneratedLaunch(kernel, Schedule.BLOCK if fits else Schedule.LOOP, (row, col), writes, strided)


def _lone_gather(kernel: Kernel, memory: MemoryPlan) -> LibraryLaunch | None:
    """A kernel that only copies whole slices of one tensor, chosen by another, is the library's gather."""
    (result, _, load), *others = kernel.stores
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
        renamed = tuple(substitute(index, {**renaming, place: row}) for index in found.indices)
        if memory.offset(found.tensor, renamed) != offset:
            return None
    sizes = {"outer": extents[0], "length": place.extent, "count": extents[1], "inner": extents[2]}
    return LibraryLaunch(
        kernel, "gather", {"table": table, "indices": indices, "out": result, **sizes, "node": place.checker}
    )


def _call(kernel: Kernel, memory: MemoryPlan) -> LibraryLaunch:
    call = kernel.call
    assert call
    arguments: dict[str, Setting] = {}
    fast_math = memory.dots.get(call) in NARROW
    for name, hook in kernel.hooks.items():
        if not isinstance(hook.body, Parameter):
            is_exact = name in kernel.exact_hooks
            arguments[name] = _dense_operand(hook, memory) or _hook_plan(hook, memory, fast_math, is_exact)
    if call.tile:
        (value,) = kernel.values
        if not isinstance(value, Parameter):
            epilogue = TileFunction(call.tile, value, is_operand=False)
            arguments["epilogue"] = _hook_plan(epilogue, memory, fast_math, kernel.is_exact)
        arguments["out"] = _destination(kernel, memory)
    else:
        arguments.update(call.results)
    arguments.update(call.settings)
    if call in memory.dots:
        arguments["dot"] = memory.dots[call]
    return LibraryLaunch(kernel, call.kernel, arguments)


def _is_dense(tensor: Tensor, index: tuple[Size, ...], tile: tuple[Index, ...], memory: MemoryPlan) -> bool:
    return memory.offset(tensor, index) == flatten(positions(tile), [axis.extent for axis in tile])


def _dense_operand(hook: TileFunction, memory: MemoryPlan) -> Tensor | None:
    load = hook.body
    if hook.is_operand and isinstance(load, Load) and load.guard is TRUE:
        return load.tensor if _is_dense(load.tensor, load.indices, hook.axes, memory) else None
    return None


def _hook_plan(hook: TileFunction, memory: MemoryPlan, fast_math: bool, is_exact: bool) -> HookPlan:
    lanes = Lanes(memory, hook.axes[1:])
    body = lanes.addressed(hook.body, hook.axes[2] if hook.is_one_row else None)
    if hook.is_operand:
        return HookPlan(hook.axes, lanes.zero_padded(body), is_exact=is_exact)
    given = next((term.name for term in walk(body) if isinstance(term, Parameter)), "tile")
    return HookPlan(hook.axes, body, given, fast_math, is_exact)


def _destination(kernel: Kernel, memory: MemoryPlan) -> Tensor | HookPlan:
    ((result, index, _),), variables = kernel.stores, kernel.variables
    if _is_dense(result, index, variables, memory):
        return result
    tile = Parameter("tile", result.dtype.compute, variables)
    return HookPlan(variables, Lanes(memory, variables[1:]).write(result, index, tile, variables), tile.name)
