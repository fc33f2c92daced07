"""The variables of the host, which carry values out of branches and loops, and hold sequences."""

from collections.abc import Sequence
from dataclasses import replace

from ..errors import CompileError
from ..ir.build import copy
from ..ir.containers import Form, Held, Listed, Stacked, Value, Variable, form_of
from ..ir.poly import Size
from ..ir.program import Assign, Block, HostOperand, Measure
from ..ir.sizes import MAX_SIZE, Dim, refreshed
from ..ir.tensors import Input, Tensor, Weight
from .scope import require, scope


def _stored(tensor: Tensor) -> Tensor:
    """The tensor in a form that the host can hold. A weight is copied, as it may be packed, narrowed or folded away."""
    if isinstance(tensor.definition, Weight):
        tensor = replace(copy(tensor), name=tensor.name)
    scope().claim([tensor])
    return tensor


def at_hand(value: Value) -> Value:
    """The value in a form that the host can hold in a variable."""
    if isinstance(value, Stacked):
        return on_host("unstack", value.form, value.tensor, 0)
    if isinstance(value, Listed):
        return Listed(value.dtype, tuple(map(_stored, value.items)))
    return _stored(value) if isinstance(value, Tensor) else value


def variable(form: Form, name: str = "") -> tuple[Variable, list[Measure]]:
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


def variables(forms: Sequence[Form], names: Sequence[str] = ()) -> tuple[list[Variable], list[Measure]]:
    made = [variable(form, name) for form, name in zip(forms, names or [""] * len(forms), strict=True)]
    return [each for each, _ in made], [step for _, steps in made for step in steps]


def on_host(function: str, form: Form, *arguments: HostOperand) -> Variable:
    """The result of a function in `runtime/host.py`."""
    held = [at_hand(each) if isinstance(each, Value) else each for each in arguments]
    segment = scope().next_segment()
    target, measures = variable(form)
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


def seen_outside(value: Value, block: Block) -> Form:
    """The form of one of the block's results, without the dims that end with the block."""

    def lasting(extent: Size | None) -> Size | None:
        if extent is None or scope().program.first_segment_knowing(refreshed(extent)) >= block.first_segment:
            return None
        return refreshed(extent)

    form = form_of(value)
    return form if form.extents is None else replace(form, extents=tuple(map(lasting, form.extents)))


def joined(left: Form, right: Form, what: str) -> Form:
    if (left.dtype, left.is_sequence) != (right.dtype, right.is_sequence):
        raise CompileError(f"{what} must agree in type, but one is {left} and another is {right}")
    return left.joined(right)


def has_no_rank(form: Form) -> bool:
    return form.extents is None and not (form.is_sequence or form.is_optional)
