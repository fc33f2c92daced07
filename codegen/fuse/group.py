"""Grouping tensors into kernels, from the outputs back.

By the time a tensor's turn comes, every place that reads it is known, down to the index. It then
joins its readers, or is stored and starts a group of its own. A group runs where its result stood
in the graph, so the groups cannot form a cycle.
"""

from collections import defaultdict
from dataclasses import dataclass

from ..ir.bounds import at_most
from ..ir.inline import has_complex_index, is_view
from ..ir.poly import product, total
from ..ir.program import Program
from ..ir.quantizers import is_quantizer
from ..ir.scalars import Expr
from ..ir.tensors import (
    KernelCall,
    Load,
    Pointwise,
    Reduce,
    Result,
    Tensor,
    is_product,
    is_sum_of_codes,
    readers_of,
    repeats,
)
from ..ir.terms import substitute, walk
from .legality import Loops, fits_loops, loops_for_epilogue, loops_for_reduction, moves_freely, rows_of, tile_loops
from .profit import (
    MAX_STEPS,
    REDUCTION_STEPS,
    is_embedding,
    measure_chains,
    needs_own_loops,
    outweighs_storing,
    stalls_epilogue,
    steps_of,
    why_not_inline,
)
from .sites import Group, Site, Use, evaluations_of, is_full, suits_side_output

_KEEPS_ITS_LOOPS = "its reader has a window, which is quicker in loops of its own"


@dataclass
class Grouping:
    groups: list[Group]
    """In the order of running."""
    declined: dict[Tensor, str]
    """Why each stored tensor did not join its readers."""


def form_groups(program: Program) -> Grouping:
    return _Grouper(program).run()


class _Grouper:
    def __init__(self, program: Program) -> None:
        self.tensors, self.roots = program.tensors(), set(program.roots)
        self.blocks = program.blocks_by_segment()
        self.readers = readers_of(self.tensors)
        self.chains = measure_chains(self.tensors)
        self.gates = {tensor: gate for gate in program.gates for tensor in (gate.pairs, gate.unit, *gate.parts)}
        self.sites: dict[Tensor, dict[Site, None]] = defaultdict(dict)
        self.decided: set[Tensor] = set()
        self.groups: list[Group] = []
        self.declined: dict[Tensor, str] = {}

    def run(self) -> Grouping:
        first_results: dict[KernelCall, Tensor] = {}
        for tensor in self.tensors:
            if isinstance(tensor.definition, Result):
                first_results.setdefault(tensor.definition.call, tensor)
        needed_calls: set[KernelCall] = set()
        for tensor in reversed(self.tensors):
            self.decided.add(tensor)
            uses = [(site, load) for site in self.sites.pop(tensor, ()) for load in site.loads.pop(tensor, ())]
            needed, definition = bool(uses) or tensor in self.roots, tensor.definition
            if isinstance(definition, Result):
                # A call with several results runs once, ahead of the readers of any.
                needed_calls.update([definition.call] * needed)
                needed = definition.call in needed_calls and first_results[definition.call] is tensor
            if needed and isinstance(definition, Pointwise | Reduce | Result):
                self._place(tensor, definition, uses)
        return Grouping(self.groups[::-1], self.declined)

    def _place(self, tensor: Tensor, definition: Pointwise | Reduce | Result, uses: list[Use]) -> None:
        gate = self.gates.get(tensor)
        if tensor in self.roots:
            reason: str | None = "it is an output, or the host reads it"
        elif any(self._is_deeper(site, tensor) for site, _ in uses) and not moves_freely(tensor):
            reason = "its reader is inside a branch or a loop"
        elif gate and tensor is gate.unit:
            reason = "it is the epilogue of its product"
        elif isinstance(definition, Pointwise):
            reason = self._inline_pointwise(tensor, definition, uses)
        elif gate and isinstance(definition, Result) and _reads_pairs(uses):
            reason = self._take_epilogue(definition.call, *uses[0], in_pairs=True)
        elif _copies(uses) != 1:
            reason = "it has several readers"
        elif isinstance(definition, Reduce):
            reason = self._inline_reduction(definition, *uses[0])
        else:
            reason = self._take_epilogue(definition.call, *uses[0])
        if reason:
            self.declined[tensor] = reason
            self._start_group(tensor, definition)

    def _is_deeper(self, site: Site, tensor: Tensor) -> bool:
        return self.blocks.get(site.group.result.segment) is not self.blocks.get(tensor.segment)

    def _start_group(self, tensor: Tensor, definition: Pointwise | Reduce | Result) -> None:
        group = Group(tensor, Loops.over(tensor), tuple(range(tensor.rank)), len(self.groups), {tensor: {None}})
        self.groups.append(group)
        if isinstance(definition, Result):
            if definition.call.tile:
                group.loops = tile_loops(definition.call.tile, tensor, group.order)
            self._host(group, definition.call)
        elif isinstance(definition, Reduce):
            group.loops, group.reduces = rows_of(tensor, definition.length), True
            body = definition((*group.loops.index, group.loops.variables[1].size))
            self._read(Site(group, tensor.numel * definition.length), body)
        else:
            group.slides = needs_own_loops(tensor)
            self._read(Site(group, tensor.numel), definition(group.loops.index))

    def _host(self, group: Group, call: KernelCall) -> None:
        group.call = call
        for hook in call.hooks.values():
            self._read(Site(group, product(hook.extents), hook), hook.body)

    def _read(self, site: Site, value: Expr) -> None:
        for term in walk(value):
            if isinstance(term, Load) and term.tensor not in self.decided:
                site.loads.setdefault(term.tensor, {})[term] = None
                self.sites[term.tensor][site] = None

    def _inline_pointwise(self, tensor: Tensor, definition: Pointwise, uses: list[Use]) -> str | None:
        reason = why_not_inline(
            tensor,
            self.chains[tensor],
            copies=1 if tensor in self.gates else _copies(uses),  # Each use takes another half.
            repeated=not all(at_most(evaluations_of(*use), tensor.numel) for use in uses),
            reread=any(site.hook and site.hook.rereads for site, _ in uses),
        )
        if reason or any(is_full(site) for site, _ in uses if not is_view(tensor)):
            return reason or "fusing it would make its reader's kernel too large"
        if self._shrinks_stored_product(tensor, uses):
            return "its product would otherwise be stored, in a type that may be wider"
        if self._repeats_too_much(tensor, uses):
            return "it is broadcast, so its reader would repeat its work"
        if (slides := needs_own_loops(tensor)) and any(site.group.reduces or site.group.call for site, _ in uses):
            return "its window is quicker in loops of its own than in its reader's"
        if is_embedding(tensor, self.chains[tensor]) and suits_side_output(tensor, uses):
            return "it has several readers, and the first stores it for the others"
        if any(has_complex_index(load) for _, load in uses):
            return "fusing it would make its reader's indexing too complex"
        for site, load in uses:
            site.steps += steps_of(definition) * repeats(load)
            site.group.slides |= slides
            site.join(tensor)
            self._read(site, definition(load.indices, load.guard))
        return None

    def _shrinks_stored_product(self, tensor: Tensor, uses: list[Use]) -> bool:
        """Whether it quantizes a product, or scales a sum of codes, for a reader that cannot be the epilogue."""
        host = self.chains[tensor].host
        if not (host and is_product(host) and len(self.readers[host]) == 1):
            return False
        shrinks = is_quantizer(tensor) or (is_sum_of_codes(host) and host in tensor.sources and tensor.dtype.is_float)
        return shrinks and any(site.group.call or site.group.reduces or site.group.slides for site, _ in uses)

    def _repeats_too_much(self, tensor: Tensor, uses: list[Use]) -> bool:
        """The last steps on a norm's statistics, or a gate's activation, are best left to the kernel before."""
        chain, evaluations = self.chains[tensor], total(evaluations_of(*use) for use in uses)
        # Only movement gets into a prologue that rereads, and a kernel's loads hide that.
        if chain.host is None or is_view(tensor) or all(site.hook and site.hook.rereads for site, _ in uses):
            return False
        if not outweighs_storing(tensor, chain, evaluations, needs_launch=len(self.readers[chain.host]) > 1):
            return False
        host = chain.host.definition
        return not (isinstance(host, Reduce) and len(uses) == 1 and isinstance(_loops_with(host, *uses[0]), Loops))

    def _inline_reduction(self, definition: Reduce, site: Site, use: Load) -> str | None:
        group, loops = site.group, _loops_with(definition, site, use)
        if isinstance(loops, str):
            return loops
        row, col = loops.variables[-2:]
        if not (group.reduces or site.hook):
            renaming = loops.renaming(group.result)
            pending = [load for loads in site.loads.values() for load in loads]
            site.loads, site.evaluations = {}, row.extent * col.extent
            group.loops, group.reduces, use = loops, True, substitute(use, renaming)
            for load in pending:
                self._read(site, substitute(load, renaming))
        site.steps += REDUCTION_STEPS
        site.join(use.tensor)
        self._read(site, definition((*use.indices, col.size), use.guard))
        return None

    def _take_epilogue(self, call: KernelCall, site: Site, use: Load, *, in_pairs: bool = False) -> str | None:
        group = site.group
        if group.call or group.reduces:
            return "its reader's kernel already has a reduction or a library kernel"
        if group.slides:
            return _KEEPS_ITS_LOOPS
        if any(isinstance(each.definition, Pointwise) and stalls_epilogue(each) for each in group.members):
            return "its reader has a function that is slow in an epilogue"
        if (found := loops_for_epilogue(group.result, use, call, in_pairs=in_pairs)) is None:
            return "its reader does not read each element once, as an epilogue must"
        group.loops, group.order = found
        site.join(use.tensor)
        self._host(group, call)
        return None


def _loops_with(reduction: Reduce, site: Site, use: Load) -> Loops | str:
    """The loops in which the site could compute the reduction for itself, or why there are none."""
    group, hook = site.group, site.hook
    if site.steps >= MAX_STEPS:
        return "fusing it would make its reader's kernel too large"
    if hook and hook.is_one_row and (use.tensor.numel, reduction.length) == hook.extents[1:]:
        return Loops(hook.axes, ())
    if group.call:
        return "a reduction cannot fuse into a library kernel, such as a matmul"
    if group.slides:
        return _KEEPS_ITS_LOOPS
    loops = group.loops if group.reduces else loops_for_reduction(group.result, use, reduction.length)
    if loops is None or (group.reduces and not fits_loops(use, reduction.length, loops)):
        return "it reduces along other axes than its reader's kernel"
    if not at_most(loops.variables[0].extent, use.tensor.numel):
        return "it is broadcast, so its reader would repeat its work"
    return loops


def _reads_pairs(uses: list[Use]) -> bool:
    """Whether one kernel reads both elements along a last axis of 2, and nothing else."""
    places = {(site, load.indices[:-1], load.guard) for site, load in uses}
    return len(places) == 1 and len(uses) == 2 and {load.indices[-1] for _, load in uses} == {0, 1}


def _copies(uses: list[Use]) -> int:
    """How often its readers compute each element. A window does so for each of its taps."""
    return sum(repeats(load) for _, load in uses)
