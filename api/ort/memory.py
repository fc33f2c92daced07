"""Torch tensors over memory that a caller describes in onnxruntime's terms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..codegen.errors import CompileError
from ..codegen.ir.dtypes import Array, DType
from ..runtime.opening import find_device
from .devices import is_gpu
from .errors import also, misuse

HOST = torch.device("cpu")


@functools.cache
def device_of(device_type: str, device_id: int) -> torch.device:
    try:
        return find_device(f"cuda:{device_id}", stacklevel=1) if is_gpu(device_type) else HOST
    except ValueError as error:
        raise also(error, RuntimeError) from None


@functools.cache
def type_of(element_type: Any) -> DType:
    """From ONNX's number for it, or from whatever NumPy or torch call it."""
    try:
        if isinstance(element_type, torch.dtype):
            dtype = DType[str(element_type).removeprefix("torch.").upper()]
        else:
            is_code = isinstance(element_type, int)
            dtype = DType.from_onnx(element_type) if is_code else DType.of(np.empty(0, element_type))
    except (CompileError, KeyError, TypeError, ValueError):
        raise misuse(f"{element_type!r} is not a type of number that a tensor can hold", TypeError) from None
    if dtype.bits < 8:
        raise misuse(f"{dtype} is packed in onnxruntime's memory and not in ours; give `run` an array", TypeError)
    return dtype


@functools.cache
def storage_of(dtype: DType) -> torch.dtype:
    storage: torch.dtype = getattr(torch, str(dtype.storage))
    return storage


def allocated(shape: Sequence[int], dtype: DType, device: torch.device) -> torch.Tensor:
    _require_extents(shape)
    with torch.inference_mode(False):  # It may be written to later, in any mode.
        return torch.empty(tuple(shape), dtype=storage_of(dtype), device=device)


def at_address(address: int, shape: Sequence[int], dtype: DType, device: torch.device) -> torch.Tensor:
    """The memory stays its owner's."""
    if shape and min(shape) <= 0:  # Nothing is there, and callers pass any address for it.
        return allocated(shape, dtype, device)
    if not isinstance(address, int | np.integer) or address <= 0:
        raise misuse(f"{address!r} is not the address of a tensor of shape {list(shape)}")
    return _view(address, (*shape,), storage_of(dtype), device)


@functools.lru_cache(4096)
def _view(address: int, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A decoder binds dozens of addresses for every token, and many are those of the token before."""
    storage = torch._C._construct_storage_from_data_pointer(address, device, math.prod(shape) * dtype.itemsize)
    with torch.inference_mode(False):  # It may be written to later, in any mode.
        return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape)  # type: ignore[call-overload,no-any-return]


def _require_extents(shape: Sequence[int]) -> None:
    if min(shape, default=0) < 0:
        raise misuse(f"the shape {list(shape)} has a negative size")


def over_array(array: Array, dtype: DType) -> torch.Tensor:
    """It shares the array's memory if that is dense and writable."""
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "W", "E"])
    with torch.inference_mode(False):
        return torch.from_numpy(array.view(f"u{array.itemsize}")).view(storage_of(dtype))


def wait_for_stream(device: torch.device) -> None:
    if device.type == "cuda":
        _stream(device.index, torch._C._cuda_getCurrentRawStream(device.index)).synchronize()


@functools.lru_cache(64)
def _stream(index: int, handle: int) -> torch.cuda.Stream:
    """The current stream, which has this handle. Asking torch for it takes longer than waiting for an idle one."""
    return torch.cuda.current_stream(index)
