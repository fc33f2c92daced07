"""Computing tensors that depend on weights alone, with NumPy, at compile time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import CompileError
from ..limits import MAX_SCRATCH
from .build import identity_of
from .dtypes import Array
from .paging import release, slabs
from .poly import Poly, Size, atoms_of, linear_in, total
from .primitives import COMBINERS, PRIMITIVES
from .scalars import TRUE, Apply, Cast, Const, Reinterpret, SizeValue, reinterpreted
from .sizes import Binary, Index, Max, Min, Quotient, Remainder, dims_in, recombined
from .tensors import (
    Function,
    Load,
    Lookup,
    Pointwise,
    Reduce,
    Result,
    Tensor,
    Weight,
    call_of,
    has_lookup,
    in_order,
    unrolled,
)
from .terms import Term, substitute, walk

_BINARY: dict[type, np.ufunc] = {Quotient: np.floor_divide, Remainder: np.mod, Min: np.minimum, Max: np.maximum}


def is_static(tensor: Tensor) -> bool:
    """Whether the tensor could be evaluated, given the values of its sources."""
    definition = tensor.definition
    if isinstance(definition, Function):
        return _has_no_dims(definition)
    if call := call_of(tensor, "matmul"):
        return all(map(_has_no_dims, call.hooks.values()))
    return isinstance(definition, Weight)


def _has_no_dims(function: Function) -> bool:
    return not dims_in(function.body, *function.extents)


def is_affordable(steps: Sequence[Tensor]) -> bool:
    """Whether to evaluate the last of these static tensors, given `in_order`. A tiny file can ask for terabytes."""
    given = sum(step.definition.array.nbytes for step in steps if isinstance(step.definition, Weight))
    # Bytes stand for elements here, since a weight's byte may hold several.
    ordinary = max(given, elements_of(steps[-1].shape))
    return sum(max(0, _scratch(step) - ordinary) for step in steps) <= MAX_SCRATCH


def _scratch(tensor: Tensor) -> int:
    definition = tensor.definition
    functions = definition.call.hooks.values() if isinstance(definition, Result) else [definition]
    shapes = [tensor.shape, *(function.extents for function in functions if isinstance(function, Function))]
    return max(map(elements_of, shapes))


def elements_of(shape: Sequence[Size]) -> int:
    return math.prod(_integers(shape))


def evaluate(root: Tensor) -> Array:
    """The values of a tensor that is static, as are all that it reads. Nothing is rounded to 16 bits on the way."""
    steps = in_order([root])
    last_reader = {source: step for step in steps for source in step.sources}
    arrays: dict[Tensor, Array] = {}
    with np.errstate(all="ignore"):
        for step in steps:
            arrays[step] = np.asarray(_values(step, arrays))
            for source in step.sources:
                if last_reader[source] is step:
                    release(arrays.pop(source))
        return arrays[root].astype(root.dtype.numpy, copy=False)


def _values(tensor: Tensor, arrays: Mapping[Tensor, Array]) -> Any:
    match definition := tensor.definition:
        case Weight():
            return definition.array
        case Reduce():
            combiner: Any = PRIMITIVES[COMBINERS[definition.kind]].numpy
            terms = _tabulate(definition, arrays).astype(tensor.dtype.numpy, copy=False)
            return combiner.reduce(terms, -1, terms.dtype, initial=identity_of(definition.kind, tensor.dtype).value)
        case Pointwise():
            return _tabulate(Pointwise(definition.axes, unrolled(definition.body)), arrays)
        case Result():
            working = np.float32 if tensor.dtype.is_float else np.int32
            a, b = (_tabulate(hook, arrays).astype(working) for hook in definition.call.hooks.values())
            return (a @ b.mT).reshape(_integers(tensor.shape))
    raise AssertionError(f"{tensor.name} has no value at compile time")


def _tabulate(function: Function, arrays: Mapping[Tensor, Array]) -> Array:
    shape = _integers(function.extents)
    if isinstance(function.body, Load) and (strided := _as_strided(function, arrays[function.body.tensor])) is not None:
        return strided
    whole: Array | None = None
    for slab in slabs(shape):
        part = _tabulate_slab(function, slab, arrays)
        if list(part.shape) == shape:
            return part
        whole = np.empty(shape, part.dtype) if whole is None else whole
        whole[slab] = part
        for source in function.sources:
            release(arrays[source])
    return np.asarray(whole)


def _tabulate_slab(function: Function, slab: Sequence[slice], arrays: Mapping[Tensor, Array]) -> Array:
    places = np.ix_(*(np.arange(part.start, part.stop) for part in slab))
    values: dict[Any, Any] = dict(zip(function.axes, places, strict=True))
    for term in walk(function.body):
        if not isinstance(term, Index):
            values[term] = _compute(term, [values.get(part, part) for part in term.parts], arrays)
    return np.broadcast_to(values[function.body], [place.size for place in places])


def _as_strided(function: Function, source: Array) -> Array | None:
    """A transpose, slice, reshape or broadcast of a large weight costs no memory this way."""
    load = function.body
    assert isinstance(load, Load)
    offset = recombined(total(index * stride for index, stride in zip(load.indices, source.strides, strict=True)))
    is_linear = all(isinstance(atom, Index) for atom in atoms_of(offset))
    if load.guard is not TRUE or not is_linear or has_lookup(*load.indices):
        return None
    strides = [linear_in(offset, axis)[0] for axis in function.axes]
    if not all(isinstance(stride, int) for stride in strides):
        return None
    corner = [substitute(index, dict.fromkeys(function.axes, 0)) for index in load.indices]
    start = source[tuple(slice(place, None) for place in corner)]
    shape = _integers(function.extents)
    return np.lib.stride_tricks.as_strided(start, shape, _integers(strides), writeable=False)


def _integers(sizes: Sequence[Size]) -> list[int]:
    return [size for size in sizes if isinstance(size, int)]


def _compute(term: Term, parts: list[Any], arrays: Mapping[Tensor, Array]) -> Any:
    match term:
        case Const():
            return np.array(term.value, term.dtype.numpy)
        case Poly():
            atoms = dict(zip(term.parts, parts, strict=True))
            result: Any = 0
            for monomial, factor in term.terms:
                for atom in monomial:
                    factor = factor * atoms[atom]
                result = result + factor
            return result
        case Binary():
            return _BINARY[type(term)](*parts)
        case SizeValue():
            return np.asarray(parts[0]).astype(term.dtype.numpy)
        case Cast():
            return parts[0].astype(term.target.numpy).astype(term.dtype.numpy)
        case Reinterpret():
            return reinterpreted(parts[0], term.source, term.target)
        case Apply():
            return np.asarray(PRIMITIVES[term.op].numpy(*parts))
        case Lookup():
            return _checked(term, *parts)
        case Load():
            *indices, guard = parts
            picked = arrays[term.tensor][tuple(np.where(guard, index, 0) for index in indices)]
            return np.asarray(picked).astype(term.dtype.numpy, copy=False)
    raise AssertionError(f"{term} has no value at compile time")


def _checked(term: Lookup, value: Array, extent: int, guard: Array) -> Array:
    index = np.where(guard, value.astype(np.int64), 0)
    if term.checker and (outside := index[(index < -extent) | (index >= extent)]).size:
        raise CompileError(f"{term.checker}: index {outside.flat[0]} is out of range for an axis of {extent}")
    return np.where(index < 0, index + extent, index)
