"""A long reduction with few results becomes two, so that the first has enough programs to fill a GPU."""

from collections.abc import Mapping

from ..ir.bounds import at_most
from ..ir.build import combine, identity_of
from ..ir.poly import Shape
from ..ir.program import Program
from ..ir.scalars import Expr, less, where
from ..ir.sizes import ceildiv
from ..ir.tensors import Pointwise, Reduce, Tensor, readers_of
from ..ir.terms import postorder

CHUNK = 8192
MIN_SPLIT_LENGTH = 4 * CHUNK
FEW_RESULTS = 1024
# A dynamic axis may well be short, so a second launch is risked only where one would leave the GPU all but idle.
VERY_FEW_RESULTS = 8


def split_long_reductions(program: Program) -> None:
    tensors = program.tensors()
    readers = readers_of(tensors)
    for tensor in tensors:
        if isinstance(whole := tensor.definition, Reduce) and _starves(tensor, whole) and _is_final(tensor, readers):
            _split(tensor, whole)


def _starves(tensor: Tensor, whole: Reduce) -> bool:
    if at_most(MIN_SPLIT_LENGTH, whole.length):
        return at_most(tensor.numel, FEW_RESULTS)
    return at_most(tensor.numel, VERY_FEW_RESULTS) and not at_most(whole.length, MIN_SPLIT_LENGTH)


def _is_final(tensor: Tensor, readers: Mapping[Tensor, list[Tensor]]) -> bool:
    """False for a statistic that is broadcast back, as in a norm, which is better left whole to fuse."""

    def same_size(source: Tensor) -> list[Tensor]:
        return [
            each for each in readers[source] if isinstance(each.definition, Pointwise) and each.numel == tensor.numel
        ]

    return all(
        at_most(reader.numel, tensor.numel) for each in postorder([tensor], same_size) for reader in readers[each]
    )


def _split(tensor: Tensor, whole: Reduce) -> None:
    def term(index: Shape, inner: Shape) -> Expr:
        step = index[0] * CHUNK + inner[0]
        inside = less(step, whole.length)
        return where(inside, whole((*index[1:], step), inside), identity_of(whole.kind, tensor.dtype))

    chunks = ceildiv(whole.length, CHUNK)
    partial = combine(whole.kind, (chunks, *tensor.shape), (CHUNK,), term)
    partial.name, partial.origins, partial.segment = "partial", tensor.origins, tensor.segment
    tensor.definition = combine(whole.kind, tensor.shape, (chunks,), lambda at, k: partial.at((*k, *at))).definition
