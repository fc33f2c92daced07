"""Encoding a matrix's descriptor as the tensor memory accelerator reads it."""

import ctypes
import functools
from collections.abc import Mapping
from ctypes import c_uint32, c_uint64, c_void_p
from typing import Any

from triton.tools.tensor_descriptor import TensorDescriptor

from .driver import bindings, checked

SIZE, ALIGNMENT = 128, 64
SMALL_BYTES, LAST_FAULTY_DRIVER = 128 * 1024, 13010
_DRIVER_TYPES = {8: 10, 9: 8, 10: 9}
"""Where the driver numbers an element type otherwise than the chip does."""


@functools.cache
def _encode() -> Any:
    """The bindings' own does not align the descriptor, as the driver requires."""
    return ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled


def tensor_map(matrix: TensorDescriptor, encoding: Mapping[str, Any]) -> bytes:
    """The driver lists the innermost axis first, and wants the other axes' strides in bytes."""
    cuda, rank, size = bindings(), len(matrix.shape), encoding["elem_size"]
    room = ctypes.create_string_buffer(SIZE + ALIGNMENT)
    content = (ctypes.c_uint8 * SIZE).from_buffer(room, -ctypes.addressof(room) % ALIGNMENT)
    status = _encode()(
        content,
        _DRIVER_TYPES.get(encoding["elem_type"], encoding["elem_type"]),
        rank,
        c_void_p(matrix.base.data_ptr()),
        (c_uint64 * rank)(*matrix.shape[::-1]),
        (c_uint64 * rank)(*(stride * size for stride in matrix.strides[-2::-1])),
        (c_uint32 * rank)(*encoding["block_size"][::-1]),
        (c_uint32 * rank)(*[1] * rank),
        int(cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
        encoding["swizzle"],
        int(cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
        int(cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
    )
    checked((cuda.CUresult(status),), "describe a matrix for TMA")
    # Up to CUDA 13.1, the driver sets a bit that is wrong for a small matrix. CUTLASS clears it too.
    span = sum((extent - 1) * stride * size for extent, stride in zip(matrix.shape, matrix.strides, strict=True))
    if span + 1 < SMALL_BYTES and cuda.cuDriverGetVersion()[1] <= LAST_FAULTY_DRIVER:
        content[10] &= ~0x20
    return bytes(content)
