"""Large weights of 2 or 4 bits share their bytes, and their readers pick out the fields."""

from dataclasses import replace

import numpy as np

from ..ir.build import weight
from ..ir.dtypes import Array, DType
from ..ir.indexing import flatten
from ..ir.program import Program
from ..ir.scalars import Expr, apply, number, reinterpret
from ..ir.sizes import floordiv, mod
from ..ir.tensors import Load, Pointwise, Reduce, Tensor, Weight, readers_of
from ..ir.terms import Term, expand

RUN = 16
"""This many neighbours take the same field of neighbouring bytes, so that one wide load fetches them."""
MIN_PACKED_ELEMENTS = 2**10


def can_pack(dtype: DType) -> bool:
    return dtype.bits in (2, 4)


def pack_weights(program: Program) -> None:
    roots, readers = set(program.roots), readers_of(program.tensors())
    packed: dict[Tensor, Tensor] = {}
    for tensor, own_readers in readers.items():
        if isinstance(tensor.definition, Weight) and can_pack(tensor.dtype) and tensor not in roots:
            array = tensor.definition.array
            if array.size >= MIN_PACKED_ELEMENTS and all(
                isinstance(each.definition, Pointwise | Reduce) for each in own_readers
            ):
                packed[tensor] = weight(_packed(array, tensor.dtype.bits), tensor.name)

    def unpacked(term: Term) -> Expr | None:
        return _field(term, packed[term.tensor]) if isinstance(term, Load) and term.tensor in packed else None

    for reader in dict.fromkeys(reader for tensor in packed for reader in readers[tensor]):
        assert isinstance(reader.definition, Pointwise | Reduce)
        reader.definition = replace(reader.definition, body=expand(reader.definition.body, unpacked))


def _packed(array: Array, bits: int) -> Array:
    per_byte = 8 // bits
    codes = np.pad(array.ravel().view(np.uint8) & (2**bits - 1), (0, -array.size % (RUN * per_byte)))
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return np.asarray(np.bitwise_or.reduce(codes.reshape(-1, per_byte, RUN) << shifts, axis=1)).ravel()


def _field(load: Load, packed: Tensor) -> Expr:
    dtype, place = load.tensor.dtype, flatten(load.indices, load.tensor.shape)
    per_byte = 8 // dtype.bits
    byte = packed.at([floordiv(place, RUN * per_byte) * RUN + mod(place, RUN)], load.guard)
    shift = number(mod(floordiv(place, RUN), per_byte) * dtype.bits, DType.UINT8)
    return reinterpret(apply("shift_right", byte, shift) & (2**dtype.bits - 1), DType.UINT8, dtype)
