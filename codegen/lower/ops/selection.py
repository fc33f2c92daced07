"""Operators whose result at one place depends on a whole axis: ranking, running totals and compaction."""

from ...ir import build
from ...ir.dtypes import DType
from ...ir.indexing import inverse, unflatten
from ...ir.inline import inline
from ...ir.poly import Shape, Size, product
from ...ir.scalars import Expr, const, less, where
from ...ir.sizes import MAX_SIZE, Index, ceildiv
from ...ir.tensors import KernelCall, Tensor, lookup
from ..broadcast import pointwise
from ..refusals import require_at_least
from ..registry import op
from ..scope import require_at_most, scope
from ..values import axis_in, single_axis, size

NONZERO_CHUNK = 1024


def _moved_last(rank: int, axis: int) -> list[int]:
    return [*range(axis), *range(axis + 1, rank), axis]


@op("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    order = _moved_last(x.rank, axis_in(axis, x.rank))
    moved, count = build.transpose(x, order), size(k, "k")
    rows, length = product(moved.shape[:-1]), moved.shape[-1]
    require_at_least("K", count, 0)
    require_at_most(count, length, "K to be at most the size of its axis")
    settings = {"rows": rows, "length": length, "k": count, "largest": bool(largest), "dtype": x.dtype.compute}
    call = KernelCall("topk", {"x": build.operand(moved, 1, rows, length, rereads=True)}, settings)
    shape = (*moved.shape[:-1], count)
    results = call.result("values", shape, x.dtype), call.result("indices", shape, DType.INT64)
    return [build.transpose(result, inverse(order)) for result in results]


def running(kind: str, x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """The running sum or product along an axis."""
    order = _moved_last(x.rank, axis)
    moved = build.transpose(x, order)
    rows, length = product(moved.shape[:-1]), moved.shape[-1]

    def flipped(tensor: Tensor) -> Tensor:
        return build.view(tensor, moved.shape, lambda at: (*at[:-1], length - 1 - at[-1])) if reverse else tensor

    def delayed(index: Shape) -> Expr:
        started = less(0, index[-1])
        return where(started, source.at((*index[:-1], index[-1] - 1), started), build.identity_of(kind, x.dtype))

    source = flipped(moved)
    terms = build.tabulate(moved.shape, x.dtype, delayed) if exclusive else source
    settings = {"rows": rows, "length": length, "kind": kind, "dtype": x.dtype.compute, "strided": moved is not x}
    call = KernelCall("scan", {"x": build.operand(terms, 1, rows, length)}, settings, build.tile(1, rows, length))
    return build.transpose(flipped(call.result("out", moved.shape, x.dtype)), inverse(order))


@op("CumSum")
def cum_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return running("sum", x, single_axis(axis, x.rank), exclusive=exclusive, reverse=reverse)


@op("CumProd")
def cum_prod(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return running("prod", x, single_axis(axis, x.rank), exclusive=exclusive, reverse=reverse)


@op("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    order = _moved_last(x.rank, axis_in(axis, x.rank))
    moved = build.transpose(x, order)
    rows, length = product(moved.shape[:-1]), moved.shape[-1]
    settings: dict[str, Size | DType] = {"rows": rows, "length": length, "dtype": x.dtype.compute}
    call = KernelCall("log_scan", {"x": build.operand(moved, 1, rows, length)}, settings)
    return build.transpose(call.result("out", moved.shape, x.dtype), inverse(order))


def true_places(flags: Tensor) -> Tensor:
    """The flat indices at which a bool tensor is true. Their number is read back from the device."""
    # Exporters repeat a mask's NonZero for each tensor that it indexes.
    place = Index("place", flags.numel)
    key = place, inline(flags.at(unflatten(place.size, flags.shape)))
    if key not in scope().found:
        scope().found[key] = _true_places(flags)
        scope().claim([scope().found[key]])
    return scope().found[key]


def _true_places(flags: Tensor) -> Tensor:
    length = flags.numel
    flat, chunks = build.reshape(flags, (length,)), ceildiv(length, NONZERO_CHUNK)

    def flag(chunk: Shape, inner: Shape) -> Expr:
        place = chunk[0] * NONZERO_CHUNK + inner[0]
        inside = less(place, length)
        return where(inside, flat.at([place], inside).to(DType.INT64), const(0, DType.INT64))

    counts = build.combine("sum", (chunks,), (NONZERO_CHUNK,), flag)
    starts = running("sum", counts, 0, exclusive=1) if chunks != 1 else build.full((1,), 0, DType.INT64)
    (found,) = scope().read_back(build.reduce("sum", counts, [0]), "found", (0, MAX_SIZE))
    scope().bound(found, length)
    hooks = {"flags": build.operand(flat, 1, 1, length), "starts": build.operand(starts, 1, 1, chunks)}
    settings: dict[str, Size] = {"length": length, "found": found, "chunks": chunks, "chunk": NONZERO_CHUNK}
    return KernelCall("nonzero", hooks, settings).result("out", (found,), DType.INT64)


@op("NonZero")
def non_zero(x: Tensor) -> Tensor:
    places = true_places(pointwise(lambda value: value.to(DType.BOOL), x))

    def coordinate(index: Shape) -> Expr:
        return build.choose(index[0], unflatten(lookup(places.at(index[1:]), x.numel), x.shape), DType.INT64)

    return build.tabulate((x.rank, *places.shape), DType.INT64, coordinate)
