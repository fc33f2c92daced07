"""Branches and loops that the host runs, and the variables that carry values out of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import CompileError, UnmetNeedError
from ..ir.bounds import interval
from ..ir.build import copy
from ..ir.containers import Form, Held, Listed, Value, Variable, form_of
from ..ir.dtypes import DType
from ..ir.poly import Size
from ..ir.program import Assign, Block, Branch, Carried, HostOperand, Loop, Measure
from ..ir.scalars import FALSE, TRUE, Expr
from ..ir.sizes import MAX_SIZE, Dim, maximum, refreshed
from ..ir.tensors import Input, Tensor, Weight
from .refusals import advice_to_fix
from .scope import require, scope
from .values import host_scalar, refuse_as_unknown

Arm = Callable[[], Sequence[Value]]
"""Lowers one branch of an If, and gives its results."""


class Trip(NamedTuple):
    """What one iteration of a loop's body gives."""

    carried: Sequence[Value]
    collected: Sequence[Value]
    goes_on: Expr = TRUE


class Looped(NamedTuple):
    finals: list[Variable]
    collected: list[Held]
    trips: Size | None
    """The number of iterations, or None if a condition can end the loop early."""


def _stored(tensor: Tensor) -> Tensor:
    """The tensor in a form that the host can hold. A weight is copied, as it may be packed, narrowed or folded away."""
    if isinstance(tensor.definition, Weight):
        tensor = replace(copy(tensor), name=tensor.name)
    scope().claim([tensor])
    return tensor


def _at_hand(value: Value) -> Value:
    if isinstance(value, Listed):
        return Listed(value.dtype, tuple(map(_stored, value.items)))
    return _stored(value) if isinstance(value, Tensor) else value


def _variable(form: Form, name: str = "") -> tuple[Variable, list[Measure]]:
    """A variable that is set as the current segment starts, and the step that gives each unsettled extent a dim."""
    if form.is_sequence or form.is_optional:
        return Held(form, name), []
    if form.extents is None:
        raise CompileError("the rank of its output must be known at compile time, but is not declared or varies")
    dims: dict[int, Dim] = {}
    shape: list[Size] = []
    for axis, extent in enumerate(form.extents):
        if extent is None:
            dims[axis] = scope().new_dim(f"{name or 'result'}_dim{axis}", stretches=True)
        shape.append(dims[axis].size if extent is None else refreshed(extent))
    tensor = Tensor(tuple(shape), form.dtype, Input(), name)
    scope().claim([tensor])
    return tensor, [Measure(scope().segment, dims, tensor)] if dims else []


def _variables(forms: Sequence[Form], names: Sequence[str] = ()) -> tuple[list[Variable], list[Measure]]:
    made = [_variable(form, name) for form, name in zip(forms, names or [""] * len(forms), strict=True)]
    return [variable for variable, _ in made], [step for _, steps in made for step in steps]


def on_host(function: str, form: Form, *arguments: HostOperand) -> Variable:
    """The result of a function in `runtime/host.py`."""
    held = [_at_hand(each) if isinstance(each, Value) else each for each in arguments]
    segment = scope().next_segment()
    target, measures = _variable(form)
    scope().block.steps += [Assign(segment, target, function, held), *measures]
    return target


def unwrapped(optional: Value) -> Value:
    """What an optional holds. Anything else passes through."""
    form = form_of(optional)
    if not form.is_optional:
        return optional
    require(isinstance(optional, Held) and (form.is_sequence or not form.is_empty), "an optional that is not empty")
    return on_host("element", replace(form, is_optional=False), optional, scope().origin)


def count_on_host(function: str, value: Held, name: str, greatest: int = MAX_SIZE) -> Size:
    """A count that a function in `runtime/host.py` takes from a variable, without waiting for any launch."""
    dim = scope().new_dim(name, (0, greatest))
    scope().block.steps.append(Assign(scope().segment, dim, function, [value]))
    return dim.size


def _seen_outside(value: Value, block: Block) -> Form:
    """The form of one of the block's results, without the dims that end with the block."""

    def lasting(extent: Size | None) -> Size | None:
        if extent is None or scope().program.first_segment_knowing(refreshed(extent)) >= block.first_segment:
            return None
        return refreshed(extent)

    form = form_of(value)
    return form if form.extents is None else replace(form, extents=tuple(map(lasting, form.extents)))


def _is_own(result: Value, block: Block) -> bool:
    """Whether the block gives this result memory that no other tensor has."""
    if not (isinstance(result, Tensor) and (result.segment or 0) >= block.first_segment):
        return False
    is_new = not isinstance(result.definition, Input) or result in scope().unshared
    return is_new and block.results.count(result) == 1


def _joined(left: Form, right: Form, what: str) -> Form:
    if (left.dtype, left.is_sequence) != (right.dtype, right.is_sequence):
        raise CompileError(f"{what} must agree in type, but one is {left} and then {right}")
    return left.joined(right)


def _has_no_rank(form: Form) -> bool:
    return form.extents is None and not (form.is_sequence or form.is_optional)


def condition_in(flag: Value, name: str) -> Expr:
    """The flag as the host tests it. It is read back only if it depends on tensor data."""
    if not (isinstance(flag, Tensor) and flag.dtype is DType.BOOL):
        raise CompileError("its cond must be a tensor of bool")
    return host_scalar(flag, name)


def branch(flag: Tensor, then: Arm, otherwise: Arm) -> Sequence[Value]:
    """The results of `then` where the flag is true, and of `otherwise` where not.

    Where only one arm can run, it is lowered in place, and fuses with what is around it.
    """
    condition = condition_in(flag, "condition")
    if (known := scope().decided(condition)) is not None:
        return then() if known else otherwise()
    rewind = scope().checkpoint()

    def only(needed: Expr, arm: Arm, purpose: str) -> Sequence[Value]:
        rewind()
        require(needed, purpose)
        return arm()

    blocks = []
    arms = ("then_branch", condition, then, otherwise), ("else_branch", ~condition, otherwise, then)
    for name, holds, arm, other in arms:
        try:
            with scope().nested(holds) as block:
                block.results = [_at_hand(result) for result in arm()]
        except UnmetNeedError as error:
            return only(~holds, other, f"to skip its {name}, which cannot run [{error}]")
        blocks.append(block)
    forms = [
        _joined(
            _seen_outside(left, blocks[0]),
            _seen_outside(right, blocks[1]),
            "the outputs of its two branches",
        )
        for left, right in zip(blocks[0].results, blocks[1].results, strict=True)
    ]
    if any(map(_has_no_rank, forms)):
        if flag in scope().from_data:
            refuse_as_unknown([flag], "its branches give different ranks, so its cond")
        # This is how exporters spell a squeeze of an axis that they saw to be 1.
        purpose, advice = "to take its then_branch, as its else_branch gives another rank", advice_to_fix(condition)
        return only(condition, then, f"{purpose} (or {advice})" if advice else purpose)
    segment = scope().next_segment()
    targets, measures = _variables(forms)
    scope().block.steps += [Branch(segment, scope().origin, condition, blocks[0], blocks[1], targets), *measures]
    for target, *results in zip(targets, blocks[0].results, blocks[1].results, strict=True):
        if all(map(_is_own, results, blocks)):
            scope().unshared.add(target)
    return targets


def repeat(
    trips: Size | None,
    initial: Sequence[Value],
    names: Sequence[str],
    body: Callable[[Size, Sequence[Value]], Trip],
    starts: Expr = TRUE,
) -> Looped:
    """Run `body` on a counter and the carried values, which have these `names`, at most `trips` times.

    The body is first lowered as if no carried shape changed. Each extent that does change becomes a dim, and the body
    is lowered again, until nothing more changes.
    """
    initial = [_at_hand(value) for value in initial]
    forms = [form_of(value) for value in initial]
    last = MAX_SIZE if trips is None else min(max(interval(trips)[1] - 1, 0), MAX_SIZE)
    rewind = scope().checkpoint()
    while True:
        with scope().nested() as block:
            counter = scope().new_dim("step", (0, last))
            block.counters += (counter,)
            current, measures = _variables(forms, names)
            block.steps += measures
            trip = body(counter.size, current)
            block.results = [_at_hand(result) for result in (*trip.carried, *trip.collected)]
            given = [_seen_outside(result, block) for result in block.results]
            widened = [_joined(*pair, "its loop-carried values") for pair in zip(forms, given, strict=False)]
        if widened == forms:
            break
        if any(map(_has_no_rank, widened)):
            raise CompileError("a loop-carried value changes its rank from one iteration to the next")
        rewind()
        forms = widened
    require(all(isinstance(item, Tensor) for item in trip.collected), "scan outputs that are tensors")
    segment = scope().next_segment()
    finals, measures = _variables(forms, names)
    collected = [Held(replace(form, is_sequence=True)) for form in given[len(forms) :]]
    carried = list(map(Carried, initial, current, finals))
    loop = Loop(segment, scope().origin, counter, trips, starts, trip.goes_on, block, carried, collected)
    scope().block.steps += [loop, *measures]
    if starts is FALSE:
        return Looped(finals, collected, 0)
    return Looped(
        finals, collected, maximum(trips, 0) if trips is not None and starts is trip.goes_on is TRUE else None
    )


def stacked(collected: Held, trips: Size | None) -> Tensor:
    """What each trip of a loop gave, along a new first axis."""
    assert collected.form.extents is not None
    # After no trips, nothing has checked that the body's extents are sizes at all.
    extents = [None if extent is None else maximum(extent, 0) for extent in collected.form.extents]
    if_none = tuple(0 if extent is None else extent for extent in extents)
    form = Form(collected.dtype, (trips, *extents))
    result = on_host("stack", form, collected, if_none, collected.dtype, scope().origin)
    assert isinstance(result, Tensor)
    scope().unshared.add(result)
    return result
