"""Matmuls of one input by different weights become one wider matmul, with their biases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.build import tabulate, view, weight
from ..ir.dtypes import Array
from ..ir.indexing import flatten, positions
from ..ir.inline import inline, is_view
from ..ir.matmul import matmul_call
from ..ir.paging import concatenated
from ..ir.poly import Shape, product
from ..ir.program import Program
from ..ir.scalars import TRUE, Apply, Expr
from ..ir.sizes import Index
from ..ir.tensors import KernelCall, Load, Pointwise, Tensor, Weight, call_of, readers_of


@dataclass(frozen=True)
class Projection:
    """A matmul by a weight, and the addition of a bias if one follows."""

    call: KernelCall
    raw: Tensor
    result: Tensor
    weight: Tensor
    bias: Tensor | None


def merge_matmuls(program: Program) -> None:
    tensors, roots = program.tensors(), set(program.roots)
    readers = readers_of(tensors)
    groups: dict[tuple[object, ...], list[Projection]] = defaultdict(list)
    for tensor in tensors:
        found = _projection(tensor, readers)
        if found and roots.isdisjoint([tensor, found.result]) and not _needs_epilogue(found, readers):
            left = found.call.hooks["a"]
            groups[inline(left.body, is_view), left.axes, tensor.dtype, found.result.segment].append(found)
    for group in groups.values():
        if len(group) > 1:
            _merge(group)


def _projection(raw: Tensor, readers: Mapping[Tensor, list[Tensor]]) -> Projection | None:
    call = call_of(raw, "matmul")
    if call is None or call.settings["batch"] != 1 or call.settings["n"] != raw.shape[-1]:
        return None
    if not (matrix := _weight_in_order(call.hooks["b"].body, call.hooks["b"].axes)):
        return None
    match readers[raw]:
        case [Tensor(definition=Pointwise(axes=axes, body=Apply(op="add", args=terms))) as result]:
            own = raw.at(positions(axes)) if (result.shape, result.dtype) == (raw.shape, raw.dtype) else None
            if own in terms and (bias := _weight_in_order(terms[1] if terms[0] is own else terms[0], axes[-1:])):
                return Projection(call, raw, result, matrix, bias)
    return Projection(call, raw, raw, matrix, None)


def _weight_in_order(value: Expr, axes: Sequence[Index]) -> Tensor | None:
    """The weight that `value` reads whole, in row-major order, as `axes` run."""
    if not (isinstance(value, Load) and isinstance(value.tensor.definition, Weight) and value.guard is TRUE):
        return None
    extents = [axis.extent for axis in axes]
    in_order = flatten(value.indices, value.tensor.shape) == flatten(positions(axes), extents)
    return value.tensor if in_order and value.tensor.numel == product(extents) else None


def _needs_epilogue(projection: Projection, readers: Mapping[Tensor, list[Tensor]]) -> bool:
    """Whether pointwise steps follow that fuse for free into a matmul of its own, and would not into a merged one."""
    if projection.call.settings["m"] == 1:
        return False  # The next product can work out a single row for itself.
    result = projection.result
    while len(readers[result]) == 1 and is_view(seen := readers[result][0]) and seen.numel == result.numel:
        result = seen
    return bool(readers[result]) and all(
        isinstance(reader.definition, Pointwise) and not is_view(reader) and reader.shape == result.shape
        for reader in readers[result]
    )


def _array(tensor: Tensor) -> Array:
    assert isinstance(tensor.definition, Weight)
    return tensor.definition.array


def _merge(group: Sequence[Projection]) -> None:
    first = group[0]
    left = first.call.hooks["a"]
    _, rows, depth = left.extents
    matrices = [_array(member.weight).reshape(-1, _array(member.weight).shape[-1]) for member in group]
    stacked = weight(concatenated(matrices), _joined([member.weight.name for member in group]))
    width, dtype = stacked.shape[0], first.raw.dtype
    source = tabulate((rows, depth), first.call.multiplies, lambda index: left((0, *index)))
    merged = whole = matmul_call(source, stacked, (1, rows, width, depth), (rows, width))
    merged.origins = tuple(origin for member in group for origin in member.raw.origins)
    if biased := [member for member in group if member.bias]:
        parts = [
            _array(member.bias).ravel() if member.bias else np.zeros(len(matrix), dtype.numpy)
            for member, matrix in zip(group, matrices, strict=True)
        ]
        bias = weight(np.concatenate(parts), _joined([member.bias.name for member in group if member.bias]))
        whole = tabulate(merged.shape, dtype, lambda index: merged.at(index) + bias.at(index[1:]))
        whole.origins = tuple(origin for member in biased for origin in member.result.origins)
    source.segment = merged.segment = whole.segment = first.result.segment
    start = 0
    for member, matrix in zip(group, matrices, strict=True):
        member.result.definition, member.result.origins = _columns(whole, start, member.result.shape).definition, ()
        start += len(matrix)


def _columns(whole: Tensor, start: int, shape: Shape) -> Tensor:
    return view(whole, shape, lambda index: (flatten(index[:-1], shape[:-1]), start + index[-1]))


def _joined(names: Sequence[str]) -> str:
    """`a.q.w` and `a.k.w` as `a.q+k.w`."""
    pieces = [name.split(".") for name in names]
    if len({len(parts) for parts in pieces}) > 1:
        return "+".join(names)
    return ".".join("+".join(dict.fromkeys(column)) for column in zip(*pieces, strict=True))
