"""The values of small tensors, for operators that take sizes or axes as inputs.

Shape arithmetic has no implementation of its own: a tensor's ordinary expression is evaluated at
each index, and what comes out is a size.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NoReturn, TypeGuard

from ..errors import CompileError, NeedsConstantError, UnmetNeedError
from ..ir.bounds import at_most
from ..ir.build import tabulate, vector, view
from ..ir.dtypes import DType
from ..ir.evaluate import elements_of, evaluate, is_affordable, is_static
from ..ir.indexing import flatten, unflatten
from ..ir.inline import inline
from ..ir.poly import Size
from ..ir.primitives import COMBINERS
from ..ir.scalars import SMALL_CONSTANT, TRUE, Apply, Const, Expr, Reinterpret, SizeValue, apply, const, number, size_of
from ..ir.sizes import Index
from ..ir.tensors import Input, Load, Lookup, Pointwise, Reduce, Tensor, Weight, in_order, tensors_in
from ..ir.terms import Term, expand, substitute, walk
from ..limits import MAX_LIST_LENGTH, MAX_SCRATCH
from .refusals import const_flag, must_be_static
from .scope import require, require_equal, scope

SMALL_TENSOR = 256

Integers = Tensor | Sequence[int]
"""What is an attribute in older opsets and an input in newer ones."""


def elements(tensor: Tensor) -> list[Expr]:
    """Each element as an expression of dims, with loads left only where the device's data is needed."""
    tensor = _at_full_length(tensor)
    if not isinstance(tensor.numel, int):
        raise CompileError(must_be_static(f"the length of {tensor.name!r} decides a rank, so it", tensor.numel))
    if tensor.numel > MAX_LIST_LENGTH:
        raise CompileError(
            f"{tensor.name!r} lists {tensor.numel:,} sizes or axes, and the limit is {MAX_LIST_LENGTH:,}"
        )
    scope().claim([tensor])
    done: dict[Any, Any] = {}
    places = (unflatten(place, tensor.shape) for place in range(tensor.numel))
    scope().listed[scope().block, tensor] = found = [expand(tensor.at(index), _unfold, done) for index in places]
    return list(found)


def _at_full_length(tensor: Tensor) -> Tensor:
    """With a check that a short slice, such as one from `i` to `i + 1`, is not cut off by the end of its axis."""

    def full(extent: Size) -> Size:
        if isinstance(extent, int) or not at_most(extent, SMALL_TENSOR):
            return extent
        longest = bisect_left(range(SMALL_TENSOR), True, key=partial(at_most, extent))
        return require_equal(extent, longest, f"a length of {longest} in {tensor.name!r}, which decides a rank")

    shape = tuple(map(full, tensor.shape))
    return tensor if shape == tensor.shape else view(tensor, shape, lambda index: index)


def _unfold(term: Any) -> Expr | None:
    if isinstance(term, SizeValue) and term.may_wrap:
        return _checked_to_fit(term)
    if not isinstance(term, Load):
        return None
    tensor, definition = term.tensor, term.tensor.definition
    from_data = tensor in scope().from_data
    listed = None if from_data else scope().listed.get((scope().block, tensor))
    if listed and term.guard is TRUE and isinstance(place := _place(term), int) and 0 <= place < len(listed):
        known: Expr = substitute(listed[place], {})
        if not _needs_device(known):
            return known
    if isinstance(definition, Pointwise) and (_is_small(tensor.numel) or not from_data):
        return definition(term.indices, term.guard)
    if from_data or not isinstance(definition, Reduce):
        return None
    if isinstance(length := definition.length, int) and _is_small(length):
        steps = (definition((*term.indices, step), term.guard) for step in range(length))
        return reduce(lambda left, right: apply(COMBINERS[definition.kind], left, right), steps)
    if isinstance(place := _place(term), int) and _can_evaluate(tensor):
        return const(evaluate(tensor).flat[place], tensor.dtype)
    return None


def _checked_to_fit(value: SizeValue) -> Expr | None:
    """TensorFlow works out shapes in int32. With a check that they do not wrap, they can stay in the algebra.

    A large factor, as in a hash, is meant to wrap.
    """
    size = value.size
    if size.free or any(abs(factor) > SMALL_CONSTANT for _, factor in size.terms):
        return None
    least, greatest = value.dtype.limits
    require((number(size) >= least) & (number(size) <= greatest), "int32 arithmetic on sizes that does not overflow")
    return SizeValue(size, value.dtype, False)


def _can_evaluate(tensor: Tensor) -> bool:
    steps = in_order([tensor])
    return all(map(is_static, steps)) and elements_of(tensor.shape) <= MAX_SCRATCH and is_affordable(steps)


def _is_small(size: Size) -> bool:
    return isinstance(size, int) and size <= SMALL_TENSOR


def _place(load: Load) -> Size:
    return flatten(load.indices, load.tensor.shape)


def element(tensor: Tensor) -> Expr:
    """The one element of a tensor of any rank, as a load."""
    for extent in tensor.shape:
        require_equal(extent, 1, f"a single value in {tensor.name!r}" if tensor.name else "a single value")
    return tensor.at([0] * tensor.rank)


def as_sizes(values: Sequence[Expr], name: str) -> list[Size]:
    """Integer expressions from `elements` as sizes. Those that depend on data are read back from the device."""
    return [scope().derive(value.to(DType.INT64), name) for value in _known_to_host(values, name)]


def host_scalar(tensor: Tensor, name: str) -> Expr:
    """The one element of a tensor of integers or bools, as an expression of dims."""
    only = element(tensor)
    return _known_to_host(elements(tabulate((), tensor.dtype, lambda _: only)), name)[0]


def _known_to_host(values: Sequence[Expr], name: str) -> list[Expr]:
    on_device = [value for value in values if _needs_device(value)]
    loads = list(filter(_only_on_device, walk(*on_device)))
    plain = {load: place for load in loads if _is_small_integer(load) and isinstance(place := _place(load), int)}
    known: dict[Expr, Expr] = {}
    if len(plain) == len(loads):
        # Reading the operands keeps the arithmetic on them in the algebra, where it can be reasoned about.
        for load, place in plain.items():
            read = scope().read_back(load.tensor, f"{load.tensor.name}_value" if _is_input(load.tensor) else name)
            known[load] = number(read[place], load.dtype)
    else:
        read = scope().read_back(vector([value.to(DType.INT64) for value in on_device]), name)
        known = {value: number(size, value.dtype) for value, size in zip(on_device, read, strict=True)}
    return [substitute(value, known) for value in values]


def _needs_device(value: Expr) -> bool:
    return any(map(_only_on_device, walk(value)))


def _only_on_device(term: Term) -> bool:
    return isinstance(term, Load | Lookup | Reinterpret) or (isinstance(term, Apply) and term.op == "random_bits")


def _is_small_integer(term: Term) -> TypeGuard[Load]:
    return isinstance(term, Load) and not term.dtype.is_float and _is_small(term.tensor.numel)


def _is_input(tensor: Tensor) -> bool:
    return isinstance(tensor.definition, Input)


def sizes(source: Integers, name: str) -> list[Size]:
    """The elements as sizes. `name` is for any dims that they need."""
    return as_sizes(elements(source), name) if isinstance(source, Tensor) else list(source)


def size(source: Tensor | int, name: str) -> Size:
    if isinstance(source, int):
        return source
    return scope().derive(host_scalar(source, name).to(DType.INT64), name)


def uniform_size(vector: Tensor) -> Size | None:
    """The size that each element is, if they are all one that the host knows."""
    value = inline(vector.at([Index("place", vector.shape[0]).size]))
    return None if value.free else size_of(value)


def constants(tensor: Tensor, what: str) -> list[Any]:
    """The elements as Python numbers. `what` names them in the refusal if they are not constants."""
    values = elements(tensor)
    if not all(isinstance(value, Const) for value in values):
        refuse_as_unknown(tensors_in(*values), what, *values)
    return [value.value for value in values if isinstance(value, Const)]


def refuse_as_unknown(tensors: Sequence[Tensor], what: str, *terms: Term) -> NoReturn:
    """Refuse a model in which `what` depends on these tensors and on the dims in `terms`, and say what to fix."""
    steps = in_order(tensors)
    given = [source for source in steps if _is_input(source)]
    if not {argument.value for argument in scope().program.arguments}.issuperset(given):
        raise CompileError(f"{what} must be known at compile time, but comes from a branch, a loop or a sequence")
    inputs = tuple(source.name for source in given)
    if not inputs and all(map(is_static, steps)) and not all(map(_can_evaluate, tensors)):
        raise CompileError(f"{what} must be computed at compile time, where the limit is {MAX_SCRATCH:,} elements")
    if not inputs:
        bodies = [step.definition.body for step in steps if isinstance(step.definition, Pointwise | Reduce)]
        raise CompileError(must_be_static(what, *terms, *bodies, *(extent for step in steps for extent in step.shape)))
    flags = " ".join(map(const_flag, inputs))
    raise NeedsConstantError(f"{what} must be known at compile time; compile with {flags}", inputs)


def integers(source: Integers, what: str) -> list[int]:
    return [int(value) for value in (constants(source, what) if isinstance(source, Tensor) else source)]


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise UnmetNeedError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def single_axis(axis: Tensor, rank: int) -> int:
    element(axis)  # Only to check that it has one element.
    return axis_in(integers(axis, "its axis input")[0], rank)


def axes_in(axes: Integers, rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in integers(axes, "its axes input")]
    if len(set(found)) < len(found):
        raise CompileError(f"its axes {found} repeat an axis")
    return found


def is_uniform(tensor: Tensor, value: float) -> bool:
    """Whether it is a weight that has this value throughout."""
    return isinstance(tensor.definition, Weight) and bool((tensor.definition.array.astype(float) == value).all())
