"""Stores at indices that come from data.

The result is always a pointwise function of the data, so it fuses with its readers. A few updates are compared
with each index in turn. For more, a kernel first gathers what arrives at each place.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

from ...errors import CompileError
from ...ir.build import full, operand, replaced, tabulate
from ...ir.dtypes import DType
from ...ir.indexing import flatten, unflatten
from ...ir.poly import Shape, Size, product
from ...ir.primitives import COMBINERS
from ...ir.scalars import Expr, all_of, apply, equal, less, number, where
from ...ir.sizes import mod, refreshed
from ...ir.tensors import KernelCall, Tensor, lookup
from ..broadcast import pointwise
from ..refusals import require_one_of, require_rank
from ..registry import op
from ..scope import Append, require, require_at_most, require_shape, scope
from ..values import axis_in
from .conversion import converted
from .indexing import checked, checked_from_front, require_indexable, require_within, tuple_length, write_places

FEW_UPDATES = 8
"""Up to this many are compared with each index in turn, which needs no kernel of its own."""
_WORD = 2**32
_KINDS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}

Target = Callable[[Shape], Sequence[Size]]


def scatter(data: Tensor, updates: Tensor, target: Target, reduction: str = "none", *, sliced: int = 0) -> Tensor:
    """`data` with each update stored at `target` of its own index, which must be in range: see `checked`.

    The last `sliced` axes of the two tensors are the same, and `target` neither takes nor gives them.
    With no reduction, the last of the updates to one place wins.
    """
    if reduction == "mean":
        return _mean(data, updates, partial(scatter, target=target, reduction="add", sliced=sliced))
    if reduction != "none" and reduction not in _KINDS:
        raise CompileError(f"its reduction {reduction!r} is not supported")
    batch, slots = updates.shape[: updates.rank - sliced], data.shape[: data.rank - sliced]
    if isinstance(count := product(batch), int) and count <= FEW_UPDATES:
        return _unrolled(data, updates, target, reduction, [unflatten(place, batch) for place in range(count)])
    places = tabulate(batch, DType.INT64, lambda index: number(flatten(target(index), slots)))
    if reduction == "none":
        return _replaced(data, updates, places, slots)
    wide = _wide(data.dtype)
    arrived = _combined(_KINDS[reduction], places, pointwise(lambda x: x.to(wide), updates, dtype=wide), data.shape)
    return pointwise(lambda old, new: _reduced(reduction, old, new), data, arrived, dtype=data.dtype)


def _mean(data: Tensor, updates: Tensor, added: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The mean of each element and the updates to it, by sums that cannot overflow. Integers round down."""
    require(data.dtype is not DType.BOOL, "data that is not bool for the reduction 'mean'")
    wide = DType.FLOAT64 if data.dtype.is_float else DType.INT64

    def total(part: Callable[[Expr], Expr] = lambda value: value) -> Tensor:
        return added(*(pointwise(lambda value: part(value).to(wide), x, dtype=wide) for x in (data, updates)))

    count = added(full(data.shape, 1, wide), full(updates.shape, 1, wide))
    if data.dtype.bits < 64:
        mean = pointwise(operator.truediv if wide.is_float else _floored, total(), count)
    elif wide.is_float:
        mean = pointwise(_mean_of_doubles, total(), total(lambda value: value / _WORD), count)
    else:
        high, low = total(lambda value: apply("shift_right", value, 32)), total(lambda value: value & (_WORD - 1))
        mean = pointwise(_mean_of_words, high, low, count)
    return converted(mean, data.dtype)


def _floored(total: Expr, count: Expr) -> Expr:
    return where(total < 0, total - (count - 1), total) / count


def _mean_of_doubles(total: Expr, scaled_total: Expr, count: Expr) -> Expr:
    return where(abs(total) < math.inf, total / count, scaled_total / count * _WORD)


def _mean_of_words(high: Expr, low: Expr, count: Expr) -> Expr:
    """Long division of a sum that is given as those of the high and the low 32 bits."""
    leading = _floored(high, count)
    return leading * _WORD + ((high - leading * count) * _WORD + low) / count


def _require_defined(reduction: str, opset: int) -> None:
    require(reduction != "mean" or opset >= 29, f"opset 29 for the reduction 'mean', not opset {opset}")


def _wide(dtype: DType) -> DType:
    """A type that has atomics, and holds every value of `dtype`."""
    return dtype.compute if dtype.compute.numpy.itemsize >= 4 else DType.INT32


def _reduced(reduction: str, old: Expr, new: Expr) -> Expr:
    if reduction == "none":
        return new
    wide = _wide(old.dtype)
    return apply(COMBINERS[_KINDS[reduction]], old.to(wide), new.to(wide)).to(old.dtype)


def _unrolled(data: Tensor, updates: Tensor, target: Target, reduction: str, each: Sequence[Shape]) -> Tensor:
    def updated(index: Shape) -> Expr:
        value = data.at(index)
        for source in each:
            places = target(source)
            hit = all_of(map(equal, places, index))
            value = where(hit, _reduced(reduction, value, updates.at((*source, *index[len(places) :]))), value)
        return value

    return tabulate(data.shape, data.dtype, updated)


def _combined(kind: str, places: Tensor, updates: Tensor, shape: Shape) -> Tensor:
    """At each place in `shape`, the reduction of the updates that go there."""
    count, slice_shape = places.numel, updates.shape[places.rank :]
    rows, cols = product(shape[: len(shape) - len(slice_shape)]), product(slice_shape)
    hooks = {"places": operand(places, 1, 1, count), "updates": operand(updates, 1, count, cols)}
    call = KernelCall("scatter", hooks, {"count": count, "rows": rows, "cols": cols, "kind": kind})
    return call.result("out", shape, updates.dtype)


def _replaced(data: Tensor, updates: Tensor, places: Tensor, slots: Shape) -> Tensor:
    """Each place takes the update with the highest number, so that a race cannot choose among duplicates."""
    require_at_most(places.numel, 2**31 - 1, "fewer than 2**31 indices")
    numbers = tabulate(places.shape, DType.INT32, lambda index: number(flatten(index, places.shape), DType.INT32))
    winners = _combined("max", places, numbers, slots)

    def updated(index: Shape) -> Expr:
        winner = winners.at(index[: len(slots)])
        hit, source = winner >= 0, unflatten(lookup(winner, places.numel), places.shape)
        return where(hit, updates.at((*source, *index[len(slots) :]), hit), data.at(index))

    return tabulate(data.shape, data.dtype, updated)


@op("Scatter", "ScatterElements")
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none", opset: int
) -> Tensor:
    _require_defined(reduction, opset)
    axis = axis_in(axis, data.rank)
    require_within(indices, data, axis)
    require_shape(updates, indices.shape, "updates with the shape of indices")
    return scatter(data, updates, lambda at: replaced(at, axis, checked(indices.at(at), data.shape[axis])), reduction)


@op("ScatterND")
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none", opset: int) -> Tensor:
    _require_defined(reduction, opset)
    depth = tuple_length(indices, data.rank)
    require_indexable(indices, *data.shape[:depth])
    require_shape(
        updates, (*indices.shape[:-1], *data.shape[depth:]), "updates with a slice of data for each tuple in indices"
    )

    def target(index: Shape) -> Sequence[Size]:
        return [checked(indices.at((*index, part)), extent) for part, extent in enumerate(data.shape[:depth])]

    return scatter(data, updates, target, reduction, sliced=data.rank - depth)


@op("TensorScatter")
def tensor_scatter(
    past: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    """One run of places along the axis changes, so each place can work out its own source."""
    axis = axis_in(axis, past.rank)
    require(axis > 0, "an axis other than 0, which is the batch")
    require_rank("update", update, past.rank)
    require_one_of("mode", mode, ("linear", "circular"))
    room, length = past.shape[axis], update.shape[axis]
    require_shape(update, replaced(past.shape, axis, length), f"update like past_cache on all axes but {axis}")
    require_at_most(length, room, "update no longer than past_cache")
    if write_indices:
        require_shape(write_indices, past.shape[:1], "write_indices of shape [batch_size]")

    def written(index: Shape) -> Expr:
        step = mod(index[axis] - _start(write_indices, room, length, mode, index[0]), room)
        hit = less(step, length)
        return where(hit, update.at(replaced(index, axis, step), hit), past.at(index))

    present, kind = tabulate(past.shape, past.dtype, written), "buffer" if mode == "linear" else "ring"
    starts = scope().once(write_places, refreshed(past.shape[0]), _start, write_indices, room, length, mode)
    scope().appends[present] = Append(past, update, axis, kind, starts)
    return present


def _start(write_indices: Tensor | None, room: Size, length: Size, mode: str, sample: Size) -> Size:
    if write_indices is None:
        return 0
    given = write_indices.at([sample])
    if mode == "linear":
        return checked_from_front(given, room - length + 1)
    return lookup(apply("rem", apply("rem", given, room) + room, room), room)
