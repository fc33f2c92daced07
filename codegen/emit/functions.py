"""Whole Triton functions: a kernel for each schedule, and the hooks of hand-written kernels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..ir.build import identity_of
from ..ir.poly import Poly, linear_in
from ..ir.primitives import COMBINERS
from ..ir.scalars import Apply
from ..ir.sizes import Index
from ..ir.tensors import Lookup, Reduction, Tensor, Weight
from ..ir.terms import Term, postorder, subterms, walk
from ..plan.access import Read, Write
from ..plan.launches import GeneratedLaunch, HookPlan, Schedule
from ..plan.memory import MemoryPlan
from . import triton_syntax
from .body import Argument, Body
from .syntax import Code, unpacking

_EXTENT_NAMES = {"index": "count", "row": "rows", "col": "cols"}


class Function(NamedTuple):
    parameters: list[str]
    lines: list[str]
    arguments: dict[Argument, str]
    """What it is handed, in order, with its name for each."""
    forbids_fma: bool
    fetched: frozenset[int] = frozenset()
    """The parameters that refer to the table."""


def kernel_function(launch: GeneratedLaunch, memory: MemoryPlan) -> Function:
    body = Body(launch.writes, launch.variables, memory, "INDEX", is_exact=launch.kernel.is_exact)
    for number, write in enumerate(launch.writes, 1):
        body.argument(write.tensor, "out_ptr" if number == 1 else f"out_{number}_ptr")
    extents = [body.size(variable.extent, _EXTENT_NAMES[variable.name]) for variable in launch.variables]
    blocks = _open(launch, body, extents)
    if launch.schedule is Schedule.LOOP:
        body.add("wait_for_inputs()")
        _loop_over_columns(launch, body, *extents)
    else:
        for term in filter(_needs_no_input, body.terms):
            body.code(term)
        body.add("wait_for_inputs()")
        _store(launch.writes, body)
    arguments = _in_order(body)
    fetched = (place for place, key in enumerate(arguments) if isinstance(key, Poly) or key in memory.outside_arena)
    parameters = [*arguments.values()] + [f"{name}: tl.constexpr" for name in (*blocks, "INDEX")]
    return Function(parameters, body.lines, arguments, body.forbids_fma, frozenset(fetched))


def _store(writes: Sequence[Write], body: Body) -> None:
    """Every load comes before the first store, as the compiler cannot move a load past a store that might alias it."""
    for line in [body.code(write).text for write in writes]:
        body.add(line)


def _open(launch: GeneratedLaunch, body: Body, extents: Sequence[Code]) -> list[str]:
    """Define the loop variables, and return the block sizes that they take."""
    program = "tl.program_id(0).to(INDEX)"
    match launch.schedule:
        case Schedule.FLAT:
            body.add(f"index = {program} * BLOCK + tl.arange(0, BLOCK)")
            return ["BLOCK"]
        case Schedule.TILED:
            across = body.namer.fresh("tiles_across")
            body.add(f"{across} = tl.cdiv({extents[1]}, COLS)")
            body.add(f"row = {program} // {across} * ROWS + tl.arange(0, ROWS)[:, None]")
            body.add(f"col = {program} % {across} * COLS + tl.arange(0, COLS)[None, :]")
        case Schedule.BLOCK:
            body.add(f"row = {program} * ROWS + tl.arange(0, ROWS)[:, None]")
            body.add(f"col = {_columns(launch, body)}")
        case Schedule.LOOP:
            body.add(f"row = {program} * ROWS + tl.arange(0, ROWS)[:, None]")
    return ["ROWS", "COLS"]


def _columns(launch: GeneratedLaunch, body: Body) -> str:
    """A block of columns needs 64 bits only if something multiplies it."""
    col = launch.variables[1]
    polys = [term for term in body.terms if isinstance(term, Poly)]
    scaled = any(linear_in(poly, atom)[0] != 1 for poly in polys for atom in poly.parts if col in atom.free)
    return "tl.arange(0, COLS)[None, :]" + ".to(INDEX)" * scaled


def _needs_no_input(term: Term) -> bool:
    """Weights can be loaded while the kernel before is still running."""
    return isinstance(term, Read) and all(
        isinstance(inner.tensor.definition, Weight) if isinstance(inner, Read) else not isinstance(inner, Lookup)
        for inner in walk(term)
    )


def _loop_over_columns(launch: GeneratedLaunch, body: Body, rows: Code, cols: Code) -> None:
    """One pass along the row for each round of reductions, and one more if a result is a whole row."""
    col = launch.variables[1]
    with body.block(f"if tl.program_id(0).to(INDEX) * ROWS >= {rows}:"):
        body.add("return")

    @contextmanager
    def one_pass() -> Iterator[None]:
        with body.block(f"for start in range(0, {cols}, COLS):"):
            body.add(f"col = start + {_columns(launch, body)}")
            yield

    for reductions in _rounds(body.terms):
        _hoist([reduction.value for reduction in reductions], col, body)
        partials = {each: Code(body.namer.fresh(f"partial_{body.name_of(each)}")) for each in reductions}
        for reduction, partial in partials.items():
            start = triton_syntax.constant(identity_of(reduction.kind, reduction.dtype))
            body.add(f"{partial} = tl.full((ROWS, COLS), {start}, {triton_syntax.type_name(reduction.dtype)})")
        with one_pass():
            for reduction, partial in partials.items():
                step = Apply(COMBINERS[reduction.kind], (reduction, reduction.value), reduction.dtype)
                body.add(
                    f"{partial} = {triton_syntax.primitive(step, [partial, body.code(reduction.value)], exact=False)}"
                )
        for reduction, partial in partials.items():
            body.define(reduction, triton_syntax.reduction(reduction.kind, partial, reduction.dtype))
    _hoist([part for write in launch.writes for part in subterms(write)], col, body)
    _store([write for write in launch.writes if col not in write.free], body)
    if whole_rows := [write for write in launch.writes if col in write.free]:
        with one_pass():
            _store(whole_rows, body)


def _rounds(terms: Sequence[Term]) -> list[list[Reduction]]:
    """Reductions that need nothing of each other share a pass."""
    depth: dict[Term, int] = {}
    rounds: dict[int, list[Reduction]] = defaultdict(list)
    for term in terms:
        depth[term] = max((depth.get(part, 0) for part in subterms(term)), default=0) + isinstance(term, Reduction)
        if isinstance(term, Reduction):
            rounds[depth[term]].append(term)
    return [rounds[number] for number in sorted(rounds)]


def _hoist(roots: Sequence[Term], col: Index, body: Body) -> None:
    """Compute ahead of a loop what is the same in every column."""
    for term in postorder(roots, lambda term: subterms(term) if col in term.free else ()):
        if col not in term.free:
            body.code(term)


def hook_function(hook_plan: HookPlan, memory: MemoryPlan) -> Function:
    body = Body(
        [hook_plan.body],
        hook_plan.variables,
        memory,
        "row.dtype",
        is_exact=hook_plan.is_exact,
        fast_math=hook_plan.fast_math,
    )
    given = [hook_plan.given] if hook_plan.given else []
    body.namer.taken.update(given)
    for variable in hook_plan.variables[1:]:
        if isinstance(variable.extent, Poly) and variable.extent in body.terms:
            body.size(variable.extent, _EXTENT_NAMES[variable.name])
    body.add(body.code(hook_plan.body).text if isinstance(hook_plan.body, Write) else body.returned(hook_plan.body))
    arguments = _in_order(body)
    unpack = [f"{unpacking([*arguments.values()])} = args"] if arguments else []
    return Function([*given, "batch", "row", "col", "args"], unpack + body.lines, arguments, body.forbids_fma)


def _in_order(body: Body) -> dict[Argument, str]:
    keys = sorted(body.arguments, key=lambda key: 0 if isinstance(key, Tensor) else 1 if isinstance(key, Poly) else 2)
    return {key: body.arguments[key] for key in keys}
