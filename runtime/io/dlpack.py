"""Other libraries' arrays, such as CuPy's and JAX's, as torch tensors over the same memory."""

import ctypes
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

_HEADER_BYTES = {b"dltensor": 0, b"dltensor_versioned": 32}
"""What comes before the `DLTensor`, by the capsule's name."""

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


class _NegativeStrideError(BufferError):
    pass


class _Checked:
    """Keeps a negative stride from torch, which before 2.14 aborts the process on one."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack_device__(self) -> Any:
        if not hasattr(self._array, "__dlpack_device__"):
            raise BufferError("it has no __dlpack_device__")
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        if (name := _name_of(capsule)) not in _HEADER_BYTES:
            raise BufferError(f"its capsule is named {name!r}")
        tensor = _DLTensor.from_address(_address_in(capsule, name) + _HEADER_BYTES[name])
        strides = tensor.strides[: tensor.ndim] if tensor.strides else ()
        # CuPy divides a stride by the item's size as unsigned numbers, so only the stride in bytes has the sign.
        if any(ctypes.c_int64(stride * max(tensor.bits // 8, 1)).value < 0 for stride in strides):
            raise _NegativeStrideError("it has a negative stride; pass a copy")
        return capsule


def is_foreign(value: Any) -> bool:
    return not isinstance(value, torch.Tensor | np.ndarray | np.generic) and hasattr(value, "__dlpack__")


def borrowed(array: Any) -> torch.Tensor:
    """The array as a tensor. Torch has no negative strides, so a reversed view is first copied by its own library."""
    try:
        return from_dlpack(_Checked(array))
    except _NegativeStrideError:
        if not hasattr(array, "copy"):
            raise
    return from_dlpack(_Checked(array.copy()))
