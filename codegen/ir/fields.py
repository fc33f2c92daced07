"""Integers of 2 or 4 bits as ONNX packs them: neighbours share a byte, and the first has its low bits."""

from .build import tabulate
from .dtypes import DType
from .indexing import positions
from .poly import Shape, Size
from .scalars import Expr, apply, number
from .sizes import floordiv, mod
from .tensors import Pointwise, Tensor

UNSIGNED = {2: DType.UINT2, 4: DType.UINT4, 8: DType.UINT8}


def unpacked(packed: Tensor, bits: int, length: Size) -> Tensor:
    """The first `length` fields along the last axis of a uint8 tensor."""
    return tabulate((*packed.shape[:-1], length), UNSIGNED[bits], lambda index: _field(packed, bits, index))


def before_unpacking(tensor: Tensor) -> Tensor | None:
    """The tensor that `unpacked` made this one of, if it took every field."""
    own, bits = tensor.definition, tensor.dtype.bits
    if not (tensor.dtype in (DType.UINT2, DType.UINT4) and isinstance(own, Pointwise) and len(own.sources) == 1):
        return None
    (packed,) = own.sources
    if packed.dtype is not DType.UINT8 or packed.rank == 0:
        return None
    is_whole = tensor.shape == (*packed.shape[:-1], packed.shape[-1] * (8 // bits))
    return packed if is_whole and own.body is _field(packed, bits, positions(own.axes)) else None


def _field(packed: Tensor, bits: int, index: Shape) -> Expr:
    per_byte = 8 // bits
    byte = packed.at((*index[:-1], floordiv(index[-1], per_byte)))
    if bits == 8:
        return byte
    return apply("shift_right", byte, number(mod(index[-1], per_byte) * bits, DType.UINT8)).to(UNSIGNED[bits])
