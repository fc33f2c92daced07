"""Whole Triton functions: a kernel for each schedule, and the hooks of library kernels."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from typing import NamedTuple

from ...fuse.kernels import PAIR
from ...ir.build import identity_of
from ...ir.poly import Poly, linear_in
from ...ir.scalars import Expr
from ...ir.tensors import Lookup, Weight, WindowReduction, repeats
from ...ir.terms import Term, walk
from ...names import Namer
from ...plan.access import Read, Write, in_bounds
from ...plan.launches import GeneratedLaunch, HookPlan, LibraryLaunch
from ...plan.passes import Accumulator
from ...plan.schedules import Schedule
from ...plan.strips import Step
from ..syntax import Code
from . import triton_syntax
from .addresses import Scaled
from .body import Body
from .context import Context
from .kernel_ir import Line, Local, Node, call, filled_in
from .rounding import Rounding

_PROGRAM = "tl.program_id(0).to(INDEX)"
_ATTENTION_AXES = dict.fromkeys(["q", "k", "v", "first_key", "end_key", "epilogue", "out"], ("token", "col"))
_ATTENTION_AXES |= dict.fromkeys(["visible", "score", "weigh"], ("query", "key"))
_ROW, _COL, _SPLITS = Code("row"), Code("col"), Code("SPLITS")


class Function(NamedTuple):
    parameters: tuple[str, ...]
    """Those that its launcher passes: a kernel's block sizes, or the tile that a hook is called on."""
    lines: Sequence[Line]
    pointers: Sequence[str]
    """The names of its tensors, in the order in which to pass them."""
    namer: Namer
    """It has given out the names that the lines use."""
    forbids_fma: bool


def kernel_function(launch: GeneratedLaunch, context: Context) -> Function:
    rounding = Rounding(launch.writes, context.extremes, is_exact=launch.kernel.is_exact)
    body = Body(launch.writes, {variable: variable.name for variable in launch.variables}, context, rounding)
    blocks = _open(launch, body)
    if launch.schedule is Schedule.LOOP:
        body.add(call("wait_for_inputs"))
        _loop_over_columns(launch, body)
    else:
        body.define_coordinates(*launch.writes)
        for term in filter(_needs_no_input, body.terms):
            body.code(term)
        body.add(call("wait_for_inputs"))
        with _along_strip(launch.writes, launch.step, body) if launch.step else nullcontext():
            _store(launch.writes, body)
    return Function((*blocks, "INDEX"), body.lines, body.expressions.pointer_names, body.namer, rounding.forbids_fma)


def _store(writes: Sequence[Write], body: Body) -> None:
    """Every load comes before the first store, as the compiler cannot move a load past a store that might alias it."""
    for store in [body.code(write) for write in writes]:
        body.add(store)


@contextmanager
def _along_strip(writes: Sequence[Write], step: Step, body: Body) -> Iterator[None]:
    for term in body.terms:
        if isinstance(term, WindowReduction) and step in term.free:
            body.slide_along(term, step)
    body.hoist(writes, [step])
    with body.along_strip(step):
        body.define_coordinates(*writes)
        yield


def _open(launch: GeneratedLaunch, body: Body) -> list[str]:
    """Define the loop variables, and return the parameters that the launcher passes for them."""
    if launch.schedule is Schedule.FLAT:
        body.add(Code(f"{_PROGRAM} * BLOCK + tl.arange(0, BLOCK)"), Code("index"))
        return ["BLOCK"]
    if launch.schedule is Schedule.LOOP:
        body.add(Code(f"{_PROGRAM} // SPLITS * ROWS"), Code("first_row"))
        body.add(Code(f"{_PROGRAM} % SPLITS * COLS"), Code("first_col"))
        body.add(Code("first_row + tl.arange(0, ROWS)[:, None]"), _ROW)
        return ["partials", "ROWS", "COLS", "SPLITS", "PASS"]
    if launch.schedule in (Schedule.TILED, Schedule.SLIDING):
        across = Local(body.namer.fresh("tiles_across"))
        body.add(call("tl.cdiv", body.expressions.indices.extent(launch.variables[1]), Code("COLS")), across)
        body.add(filled_in(_PROGRAM + " // {} * ROWS + tl.arange(0, ROWS)[:, None]", across), _ROW)
        body.add(filled_in(_PROGRAM + " % {} * COLS + tl.arange(0, COLS)[None, :]", across), _COL)
    else:
        body.add(Code(f"{_PROGRAM} * ROWS + tl.arange(0, ROWS)[:, None]"), _ROW)
        body.add(Code(_columns(launch, body)), _COL)
    return ["ROWS", "COLS"]


def _columns(launch: GeneratedLaunch, body: Body) -> str:
    """A block of columns needs 64 bits only if something multiplies it."""
    col = launch.variables[1]
    polys = [term for term in body.terms if isinstance(term, Poly)]
    scaled = any(linear_in(poly, atom)[0] != 1 for poly in polys for atom in poly.parts if col in atom.free)
    scaled |= any(isinstance(term, Scaled) and col in term.free for term in body.terms)
    return "tl.arange(0, COLS)[None, :]" + ".to(INDEX)" * scaled


def _needs_no_input(term: Term) -> bool:
    """Weights can be loaded while the kernel before is still running."""
    if not isinstance(term, Read) or repeats(term) > 1:
        return False
    return all(
        isinstance(inner.tensor.definition, Weight) if isinstance(inner, Read) else not isinstance(inner, Lookup)
        for inner in walk(term)
    )


def _loop_over_columns(launch: GeneratedLaunch, body: Body) -> None:
    """One pass along the row for each round of reductions, and one that stores. A split kernel runs just one."""
    row, col = launch.variables
    with body.block(filled_in("if first_row >= {}", body.expressions.indices.extent(row))):
        body.add(Code("return"))

    def in_pass(number: int) -> AbstractContextManager[None]:
        return body.block(Code(f"if PASS is None or PASS == {number}"))

    @contextmanager
    def along_row() -> Iterator[None]:
        extent = body.expressions.indices.extent(col)
        with body.block(filled_in("for start in range(first_col, {}, SPLITS * COLS)", extent)):
            body.add(Code(f"start + {_columns(launch, body)}"), _COL)
            yield

    partials = (Code(f"partials[{number}]") for number in count())
    for number, accumulators in enumerate(launch.passes):
        variables = {accumulator: _start(accumulator, body) for accumulator in accumulators}
        with in_pass(number):
            body.hoist([accumulator.reduction.value for accumulator in accumulators], [col])
            with along_row():
                for (reduction, squares), variable in variables.items():
                    if squares is None:
                        body.accumulate(reduction, variable)
                    else:
                        terms, live = body.code(reduction.value), body.code(in_bounds(col))
                        body.add(call("add_moments", variable, terms, live), variable)
        for (reduction, squares), variable in variables.items():
            if squares is not None:
                both = call("reduce_moments", variable, next(partials), _SPLITS)
                body.unpack({reduction: "total", squares: "squared_deviations"}, both)
            else:
                whole = call("reduce_row", variable, Code(f'"{reduction.kind}"'), next(partials), _SPLITS)
                body.define(reduction, triton_syntax.narrowed(whole, reduction.dtype))
    with in_pass(len(launch.passes)):
        body.hoist([part for write in launch.writes for part in body.expressions.operands[write]], [col])
        _store([write for write in launch.writes if col not in write.free], body)
        if whole_rows := [write for write in launch.writes if col in write.free]:
            with along_row():
                _store(whole_rows, body)


def _start(accumulator: Accumulator, body: Body) -> Local:
    reduction, dtype = accumulator.reduction, triton_syntax.type_name(accumulator.reduction.dtype)
    if accumulator.squares is not None:
        wish, start = "moments", call("no_moments", Code("ROWS"), Code("COLS"), dtype)
    else:
        identity = triton_syntax.constant(identity_of(reduction.kind, reduction.dtype))
        wish, start = f"partial_{body.name_of(reduction)}", call("tl.full", Code("(ROWS, COLS)"), identity, dtype)
    body.add(start, variable := Local(body.namer.fresh(wish)))
    return variable


def hook_function(launch: LibraryLaunch, role: str, hook: HookPlan, context: Context) -> Function:
    is_attention = launch.launcher == "attention"
    names = "batch", *(_ATTENTION_AXES[role] if is_attention else ("row", "col"))
    root = hook.body
    rounding = Rounding([root], context.extremes, is_exact=hook.is_exact, fast_math=hook.fast_math)
    body = Body([root], dict(zip(hook.variables, names, strict=True)), context, rounding, hook)
    given = [hook.given] if hook.given else []
    body.namer.taken.update(given)
    if hook.residual is not None:
        given.append(body.expressions.stems[hook.residual.tensor])
    if role == "epilogue" and launch.kernel.takes_pairs:
        body.add(call("column_pairs", Code(hook.given)), Code(", ".join(PAIR)))
    if is_attention:
        body.expressions.coordinates.name_heads(hook.variables[0], body.terms)
    body.define_coordinates(root)
    body.add(body.code(root) if isinstance(root, Write) else filled_in("return {}", _result(root, body)))
    parameters = *given, *names, "args", *["DEFERRED: tl.constexpr = False"] * hook.is_deferrable
    return Function(parameters, body.lines, body.expressions.pointer_names, body.namer, rounding.forbids_fma)


def _result(value: Expr, body: Body) -> Node:
    """What a hook returns, with no line before it that only names that."""
    code = body.code(value)
    if body.lines and body.lines[-1].target == code:
        return body.lines.pop().value
    return triton_syntax.typed(value, code)
