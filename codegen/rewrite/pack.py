"""Large weights of 2 or 4 bits share their bytes, and their readers pick out the fields."""

from dataclasses import replace

from ..ir.build import weight
from ..ir.dtypes import DType
from ..ir.evaluate import elements_of
from ..ir.fields import before_unpacking
from ..ir.indexing import flatten
from ..ir.program import Program
from ..ir.runs import RUN, RepackedWeight, as_groups, in_runs
from ..ir.scalars import Expr, apply, number, reinterpret
from ..ir.sizes import floordiv, mod
from ..ir.tensors import Load, Pointwise, Reduce, Tensor, Weight, readers_of
from ..ir.terms import Term, expand

MIN_PACKED_ELEMENTS = 2**10


def can_pack(dtype: DType) -> bool:
    return dtype.bits in (2, 4)


def is_packed_already(tensor: Tensor) -> bool:
    """Whether it is a large tensor that the file holds packed, so that folding it would only unpack it."""
    return before_unpacking(tensor) is not None and elements_of(tensor.shape) >= MIN_PACKED_ELEMENTS


def pack_weights(program: Program) -> None:
    roots, readers = set(program.roots), readers_of(program.tensors())
    packed: dict[Tensor, Tensor] = {}
    for tensor, own_readers in readers.items():
        if can_pack(tensor.dtype) and tensor not in roots and elements_of(tensor.shape) >= MIN_PACKED_ELEMENTS:
            source = before_unpacking(tensor) or tensor
            is_decodable = all(isinstance(each.definition, Pointwise | Reduce) for each in own_readers)
            if isinstance(source.definition, Weight) and is_decodable:
                packed[tensor] = _packed(source, tensor.dtype.bits)

    def unpacked(term: Term) -> Expr | None:
        return _field(term, packed[term.tensor]) if isinstance(term, Load) and term.tensor in packed else None

    for reader in dict.fromkeys(reader for tensor in packed for reader in readers[tensor]):
        assert isinstance(reader.definition, Pointwise | Reduce)
        reader.definition = replace(reader.definition, body=expand(reader.definition.body, unpacked))


def _packed(source: Tensor, bits: int) -> Tensor:
    assert isinstance(source.definition, Weight)
    if source.dtype is DType.UINT8:
        groups = as_groups(source.definition.array, RUN)
        return Tensor((groups.size,), DType.UINT8, RepackedWeight(groups, bits), source.name)
    return weight(in_runs(as_groups(source.definition.array, RUN * 8 // bits), bits).reshape(-1), source.name)


def _field(load: Load, packed: Tensor) -> Expr:
    dtype, place = load.tensor.dtype, flatten(load.indices, load.tensor.shape)
    per_byte = 8 // dtype.bits
    byte = packed.at([floordiv(place, RUN * per_byte) * RUN + mod(place, RUN)], load.guard)
    shift = number(mod(floordiv(place, RUN), per_byte) * dtype.bits, DType.UINT8)
    return reinterpret(apply("shift_right", byte, shift) & (2**dtype.bits - 1), DType.UINT8, dtype)
