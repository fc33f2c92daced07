"""Matmuls of one input by different weights become one wider matmul, with their scales, quantizers and biases."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from ..ir.build import Body, tabulate, view, weight
from ..ir.dtypes import DType
from ..ir.indexing import flatten, positions
from ..ir.inline import inline, is_view
from ..ir.paging import concatenated
from ..ir.poly import Shape
from ..ir.program import Program
from ..ir.quantizers import integer_code, is_quantizer
from ..ir.scalars import Apply, Cast, Const, Expr, Operand
from ..ir.sizes import Index
from ..ir.tensors import Pointwise, Tensor, readers_of
from ..ir.typical import typical
from .projections import Projection, array_of, joined, joined_name, projection_of, weight_in_order


class RoundTrip(NamedTuple):
    """A quantizer with the dequantizer that undoes it, which a QDQ file may have after each product."""

    step: float
    zero: float
    codes: Tensor
    result: Tensor


class Linear(NamedTuple):
    """A projection with the steps that may follow it, in their order. `result` is the last of them."""

    projection: Projection
    result: Tensor
    scale: Tensor | None = None
    """A product of codes has one for each column."""
    round_trip: RoundTrip | None = None
    bias: Tensor | None = None


def merge_matmuls(program: Program) -> None:
    tensors, roots = program.tensors(), set(program.roots)
    readers, paired = readers_of(tensors), {gate.pairs for gate in program.gates}
    groups: dict[Hashable, list[Linear]] = defaultdict(list)
    for projection in filter(None, (projection_of(tensor) for tensor in tensors if tensor not in paired)):
        scaled = _with_scale(Linear(projection, projection.raw), readers)
        rounded = _with_round_trip(scaled, readers, roots)
        found = _with_bias(rounded, readers)
        steps = projection.raw, scaled.result, rounded.result, found.result
        if roots.isdisjoint(steps) and not _needs_epilogue(found, readers):
            kind = found.result.dtype, found.scale is None, found.round_trip and found.round_trip.codes.dtype
            groups[projection.source, found.result.segment, *kind].append(found)
    for group in groups.values():
        if len(group) > 1:
            _merge(group)


def _with_scale(linear: Linear, readers: Mapping[Tensor, list[Tensor]]) -> Linear:
    projection, raw = linear.projection, linear.result
    match readers[raw] if projection.call.takes_codes else []:
        case [Tensor(definition=Pointwise(axes=axes, body=Apply("mul", (sums, factor)))) as result]:
            is_own = result.shape == raw.shape and sums is raw.at(positions(axes)).to(DType.FLOAT32)
            if is_own and (scale := _scale_vector(inline(factor), axes[-1], projection)):
                return linear._replace(result=result, scale=scale)
    return linear


def _scale_vector(scale: Expr, column: Index, projection: Projection) -> Tensor | None:
    if isinstance(scale, Const):
        return weight(np.full(projection.width, scale.value, np.float32), f"{projection.weights['b'].name}_scale")
    return weight_in_order(scale, [column])


def _with_round_trip(linear: Linear, readers: Mapping[Tensor, list[Tensor]], roots: Set[Tensor]) -> Linear:
    before = linear.result
    codes = _only_reader(before, readers)
    if not (linear.scale and codes and is_quantizer(codes)) or codes in roots:
        return linear
    result = _only_reader(codes, readers)
    if not result or (result.shape, result.dtype) != (before.shape, DType.FLOAT32):
        return linear
    match codes.definition, result.definition:
        case Pointwise(body=Cast(Apply("quantize", (_, Const(step), Const(zero), *_)))), Pointwise() as dequantizer:
            code = integer_code(before.at(positions(dequantizer.axes)), step, zero, codes.dtype)
            if inline(dequantizer.body, {codes}.__contains__) is _dequantized(code, step, zero):
                return linear._replace(result=result, round_trip=RoundTrip(step, zero, codes, result))
    return linear


def _only_reader(tensor: Tensor, readers: Mapping[Tensor, list[Tensor]]) -> Tensor | None:
    return readers[tensor][0] if len(readers[tensor]) == 1 else None


def _dequantized(code: Expr, step: Operand, zero: Operand) -> Expr:
    real = code.to(DType.FLOAT32)
    return (real if zero == 0 else real - zero) * step


def _with_bias(linear: Linear, readers: Mapping[Tensor, list[Tensor]]) -> Linear:
    before = linear.result
    match readers[before]:
        case [Tensor(definition=Pointwise(axes=axes, body=Apply(op="add", args=terms))) as result]:
            own = before.at(positions(axes)) if (result.shape, result.dtype) == (before.shape, before.dtype) else None
            if own in terms and (bias := weight_in_order(terms[1] if terms[0] is own else terms[0], axes[-1:])):
                return linear._replace(result=result, bias=bias)
    return linear


def _needs_epilogue(linear: Linear, readers: Mapping[Tensor, list[Tensor]]) -> bool:
    """Whether pointwise steps follow that fuse for free into a matmul of its own, and would not into a merged one."""
    if linear.projection.is_small_row:
        return False  # The next product can work out a single row for itself.
    result = linear.result
    while (seen := _only_reader(result, readers)) and is_view(seen) and seen.numel == result.numel:
        result = seen
    return (
        bool(readers[result])
        and not _is_broadcast(result, readers)
        and all(
            isinstance(reader.definition, Pointwise) and not is_view(reader) and reader.shape == result.shape
            for reader in readers[result]
        )
    )


def _is_broadcast(result: Tensor, readers: Mapping[Tensor, list[Tensor]]) -> bool:
    """Whether those steps lead only into a larger tensor, whose kernel can take them in, as with a time embedding."""
    while (reader := _only_reader(result, readers)) and isinstance(reader.definition, Pointwise):
        if typical(reader.numel) > typical(result.numel):
            return True
        result = reader
    return False


def _merge(group: Sequence[Linear]) -> None:
    """Each member's result becomes a view of some columns of the whole."""
    projections = [member.projection for member in group]
    product = joined(projections, concatenated, [sum(each.width for each in projections)])
    whole = _after_steps(product, group)
    whole.segment = group[0].result.segment
    start = 0
    for member in group:
        member.result.definition, member.result.origins = _columns(whole, start, member.result.shape).definition, ()
        start += member.projection.width


def _after_steps(product: Tensor, group: Sequence[Linear]) -> Tensor:
    """The merged product with the members' scales, round trips and biases."""
    projections = [member.projection for member in group]
    scale = _joined_vector(projections, [member.scale for member in group])
    bias = _joined_vector(projections, [member.bias for member in group])
    if not (scale or bias):
        return product

    def scaled(index: Shape) -> Expr:
        return product.at(index).to(DType.FLOAT32) * scale.at(index[1:]) if scale else product.at(index)

    rounded = _rounded(tabulate(product.shape, DType.FLOAT32, scaled), group) if group[0].round_trip else scaled

    def biased(index: Shape) -> Expr:
        return rounded(index) + bias.at(index[1:]) if bias else rounded(index)

    whole = tabulate(product.shape, group[0].result.dtype, biased)
    whole.origins = tuple(origin for each in group if each.scale or each.bias for origin in each.result.origins)
    return whole


def _rounded(scaled: Tensor, group: Sequence[Linear]) -> Body:
    """Each member's columns are quantized and dequantized in its own way."""
    round_trips = [member.round_trip for member in group if member.round_trip]
    widths, dtype = [member.projection.width for member in group], round_trips[0].codes.dtype
    step = _by_member([each.step for each in round_trips], widths, "step")
    zero = _by_member([each.zero for each in round_trips], widths, "zero_point")
    codes = tabulate(scaled.shape, dtype, lambda index: integer_code(scaled.at(index), step(index), zero(index), dtype))
    scaled.segment = codes.segment = group[0].result.segment
    codes.origins = tuple(origin for each in round_trips for origin in (*each.codes.origins, *each.result.origins))
    return lambda index: _dequantized(codes.at(index), step(index), zero(index))


def _by_member(values: Sequence[float], widths: Sequence[int], name: str) -> Callable[[Shape], Operand]:
    """Each member's value in its own columns. One that they all share stays a constant."""
    if len({*values}) == 1:
        return lambda _: values[0]
    vector = weight(np.repeat(np.array(values, np.float32), widths), name)
    return lambda index: vector.at(index[1:])


def _joined_vector(projections: Sequence[Projection], vectors: Sequence[Tensor | None]) -> Tensor | None:
    """With zeros for those that are missing."""
    if not (given := [*filter(None, vectors)]):
        return None
    parts = [
        array_of(vector).ravel() if vector else np.zeros(projection.width, given[0].dtype.numpy)
        for projection, vector in zip(projections, vectors, strict=True)
    ]
    return weight(np.concatenate(parts), joined_name([vector.name for vector in given]))


def _columns(whole: Tensor, start: int, shape: Shape) -> Tensor:
    return view(whole, shape, lambda index: (flatten(index[:-1], shape[:-1]), start + index[-1]))
