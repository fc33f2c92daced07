"""Two generated launches as one, where that keeps their values and is no slower."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ...kernels.costs import LAUNCH, WARP_TILE, Work, busy_time
from ..fuse.kernels import Kernel, Store, in_graph_order
from ..fuse.profit import MAX_STEPS, SPARE_WORK, work_of
from ..ir.bounds import at_most
from ..ir.exactness import addends_in, may_contract, may_end_in_product
from ..ir.indexing import flatten, index_complexity, inverse, permuted, positions, unflatten
from ..ir.inline import MAX_INDEX_COMPLEXITY
from ..ir.matmul import is_in_parts
from ..ir.poly import Shape
from ..ir.scalars import TRUE, Apply, Const, Expr, SizeValue, less
from ..ir.sizes import Index
from ..ir.tensors import Function, Load, Tensor, Weight, repeats
from ..ir.terms import Term, substitute, walk
from ..ir.typical import typical
from .launches import GeneratedLaunch, Launch, plan_launch
from .memory import MemoryPlan
from .schedules import Schedule

MAX_RESULTS = 4
MAX_UNRELATED_RESULTS = 2
"""Kernels that share no data save only a launch. They go in pairs, as K and V do, so that layers stay apart."""
MAX_TILES = {Schedule.FLAT: 16, Schedule.BLOCK: 7, Schedule.LOOP: 7}
"""How many whole tiles a merged kernel may load and store. A thread holds up to 8 elements of each, or 32 of a row."""


def can_merge(launch: Launch) -> bool:
    """Whether the launch is small enough to be, or to be part of, a kernel with several results."""
    if not isinstance(launch, GeneratedLaunch):
        return launch.kernel.call is None
    kernel, innermost = launch.kernel, launch.kernel.variables[-1:]
    terms = list(walk(*kernel.values))
    loads = [term for term in terms if isinstance(term, Load)]
    tiles = [load for load in loads if load.free and (not kernel.reduces or load.free.issuperset(innermost))]
    return (
        len(kernel.stores) <= MAX_RESULTS
        and sum(repeats(load) * _share_of_tile(load, launch) for load in tiles) + len(kernel.stores)
        <= MAX_TILES.get(launch.schedule, 0)
        and sum(repeats(term) for term in terms if isinstance(term, Apply | Load)) <= MAX_STEPS
    )


def _share_of_tile(load: Load, launch: GeneratedLaunch) -> float:
    """The parts of a sum end up in one tile. Short rows share a tile, and with it what is the same for each."""
    if is_in_parts(load.tensor):
        return 1 / typical(load.tensor.shape[0])
    match launch.schedule, launch.variables:
        case Schedule.BLOCK, (row, Index(extent=int(length))) if row not in load.free:
            tile_cols = 1 << (length - 1).bit_length()
            return min(1, tile_cols / WARP_TILE)
    return 1


def merged(first: Launch, second: Launch, memory: MemoryPlan, is_needed: Callable[[Tensor], bool]) -> Launch | None:
    """One launch for both, in the place of `second`. It stores only the tensors that a later reader needs."""
    host, guest = sorted([second, first], key=lambda each: (not each.kernel.reduces, -typical(each.kernel.steps)))
    if not (isinstance(host, GeneratedLaunch) and (isinstance(guest, GeneratedLaunch) or host.kernel.reduces)):
        return None  # The library's gather is kept, unless a norm takes it in.
    is_exact = _shared_exactness(first.kernel, second.kernel)
    if is_exact is None or (moved := _in_loops_of(host, guest, memory)) is None:
        return None
    earlier, later = (first.kernel.stores, moved) if host is first else (moved, second.kernel.stores)
    if (forwarded := _forwarded(earlier, later, host, memory, is_exact)) is None:
        return None
    stores = tuple(store for store in (*earlier, *forwarded) if is_needed(store.tensor) or store in forwarded)
    if len(stores) > MAX_UNRELATED_RESULTS and not _share_data(first.kernel, second.kernel):
        return None
    kernel = replace(
        host.kernel,
        stores=stores,
        origins=in_graph_order([*first.kernel.origins, *second.kernel.origins]),
        own_origins=in_graph_order([*first.kernel.own_origins, *second.kernel.own_origins]),
        is_exact=is_exact,
    )
    launch = plan_launch(kernel, memory)
    return launch if _run_alike(launch, host) and can_merge(launch) else None


def _shared_exactness(first: Kernel, second: Kernel) -> bool | None:
    """An `is_exact` under which both compute as they did, if there is one. It bears on quotients and multiply-adds."""

    def is_affected(kernel: Kernel) -> bool:
        divides = any(isinstance(term, Apply) and term.op == "div" for term in walk(*kernel.values))
        return divides or any(map(may_contract, kernel.values))

    wanted = {kernel.is_exact for kernel in (first, second) if is_affected(kernel)}
    return None if len(wanted) > 1 else any(wanted or (first.is_exact, second.is_exact))


def _run_alike(launch: Launch, host: GeneratedLaunch) -> bool:
    loops = host.schedule, host.variables, host.strided
    return isinstance(launch, GeneratedLaunch) and (launch.schedule, launch.variables, launch.strided) == loops


def _share_data(first: Kernel, second: Kernel) -> bool:
    """Whether merging saves memory traffic: one reads the other's result, or both read a tensor of their own size."""
    return any(
        tensor in first.writes or (tensor in first.reads and at_most(first.steps, tensor.numel))
        for tensor in second.reads
        if not isinstance(tensor.definition, Weight)
    )


def _in_loops_of(host: GeneratedLaunch, guest: Launch, memory: MemoryPlan) -> tuple[Store, ...] | None:
    """The guest's stores at the steps of the host's loops."""
    kernel = guest.kernel
    if kernel.reduces:
        return kernel.stores if _run_alike(guest, host) else None
    if host.kernel.reduces:
        # Rows may be few, so they take in only light work, and only where one pass covers them.
        is_light = work_of(*kernel.values) <= SPARE_WORK
        if not (is_light and host.schedule is Schedule.BLOCK and not host.strided):
            return None
        if not (_share_data(host.kernel, kernel) or _share_data(kernel, host.kernel)):
            return None
    elif kernel.steps != host.kernel.steps:
        return _beside(host, guest, memory)
    index = next(_walks_through(kernel.result, host.kernel, memory), None)
    if index is None:
        return None
    return tuple(store.renamed(dict(zip(kernel.variables, index, strict=True))) for store in kernel.stores)


def is_small(kernel: Kernel) -> bool:
    """Whether it is pointwise, and takes less time than its launch even with another's work in every lane."""
    if kernel.reduces or not isinstance(kernel.steps, int):
        return False
    return busy_time(Work(additions=kernel.steps * MAX_STEPS)) < LAUNCH


def _beside(host: GeneratedLaunch, guest: Launch, memory: MemoryPlan) -> tuple[Store, ...] | None:
    """The store of a smaller kernel that needs nothing of the host, at the host's first steps."""
    kernel, other = guest.kernel, host.kernel
    is_independent = set(kernel.writes).isdisjoint(other.reads) and set(other.writes).isdisjoint(kernel.reads)
    is_covered = at_most(kernel.steps, other.steps)  # The host was chosen by an estimate, which never says 0.
    if not (is_small(kernel) and is_small(other) and is_independent and is_covered and host.schedule is Schedule.FLAT):
        return None
    step, order = memory.offset(other.result, positions(other.variables)), memory.order(kernel.result)
    index = permuted(unflatten(step, permuted(kernel.result.shape, order)), inverse(order))
    renaming, is_own = dict(zip(kernel.variables, index, strict=True)), less(step, kernel.steps)
    return tuple(
        moved._replace(value=Function(kernel.variables, store.value)(index, is_own), guard=moved.guard & is_own)
        for store, moved in ((store, store.renamed(renaming)) for store in kernel.stores)
    )


def _walks_through(like: Tensor, kernel: Kernel, memory: MemoryPlan) -> Iterator[Shape]:
    """The indices by which `kernel` visits each element of a tensor laid out as `like` once, in the order of memory."""
    if like.numel != kernel.steps:
        return
    step = positions(kernel.variables)
    extents = [variable.extent for variable in kernel.variables]
    flat = flatten(step, extents) if kernel.reduces else memory.offset(kernel.result, step)
    accesses: list[Store | Load] = [*kernel.stores]
    accesses += [term for term in walk(*kernel.values) if isinstance(term, Load) and term.guard is TRUE]
    for access in accesses:
        is_simple = all(index_complexity(place) <= MAX_INDEX_COMPLEXITY for place in access.indices)
        if access.tensor.shape == like.shape and is_simple and memory.offset(like, access.indices) == flat:
            yield access.indices


def _forwarded(
    earlier: tuple[Store, ...], later: tuple[Store, ...], host: GeneratedLaunch, memory: MemoryPlan, is_exact: bool
) -> tuple[Store, ...] | None:
    """`later`, with the values of `earlier` taken from registers. None if it needs one that another step computes."""
    stores = {store.tensor: store for store in earlier}
    bodies = [store.value for store in later]
    addends, values = addends_in(*bodies), dict[Term, Expr]()
    for load in walk(*bodies):
        if not (isinstance(load, Load) and (store := stores.get(load.tensor))):
            continue
        if memory.offset(load.tensor, load.indices) != memory.offset(store.tensor, store.indices):
            return None
        if host.schedule is Schedule.LOOP and host.variables[1] in store.value.free:
            return None  # Each pass along the row would compute it again.
        if isinstance(store.value, Const | SizeValue):
            return None  # The compiler would fold what follows, with NumPy's rounding.
        if not is_exact and load in addends and may_end_in_product(store.value):
            return None  # A fused multiply-add would skip the rounding that the store did.
        values[load] = store.value.to(memory.dtype(load.tensor))
    return tuple(store._replace(value=substitute(store.value, values)) for store in later) if values else later
