"""`OrtValue`: a tensor on the host or on a GPU, or any other output of a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from ..codegen.ir.dtypes import Array, DType
from ..codegen.ir.program import Port
from ..codegen.package.manifest import described
from ..runtime.io.dlpack import borrowed
from ..runtime.io.signature import NodeArg, to_numpy
from .devices import OrtMemoryInfo
from .errors import misuse
from .foreign import is_real
from .memory import HOST, allocated, at_address, device_of, over_array, storage_of, type_of, wait_for_stream

_STRING = 8
"""ONNX's number for the type."""


class OrtValue:
    """As onnxruntime's. Its class methods make one."""

    _content: Any
    _dtype: DType | None

    def __init__(self, content: Any, dtype: DType | None = None, owner: object = None) -> None:
        """`content` is a tensor or a list of them, or with no `dtype`, strings, dictionaries or None."""
        if dtype is None and is_value(content):  # Programs wrap what `capi` gives them.
            owner = ours(content)
            content, dtype = owner._content, owner._dtype
        self._content, self._dtype, self._owner = content, dtype, owner

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the host it shares the array's memory, and on a GPU it is a copy."""
        dtype, device = type_of(_array(numpy_obj).dtype.newbyteorder("=")), device_of(device_type, device_id)
        tensor = over_array(numpy_obj, dtype)
        return cls(tensor if device == HOST else allocated(tensor.shape, dtype, device).copy_(tensor), dtype)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        """The array's bits, as another type of the same width."""
        dtype = type_of(onnx_element_type)
        if _array(data).itemsize != dtype.numpy.itemsize:
            raise misuse(f"an array of {data.dtype} cannot hold {dtype}, whose width is different", TypeError)
        return cls(over_array(data, dtype), dtype)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        if memory_info is not None:
            device_type, device_id = "cuda" if memory_info.name == "Cuda" else "cpu", memory_info.device_id
        dtype = type_of(element_type)
        return cls(allocated(shape, dtype, device_of(device_type, device_id)), dtype)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """It shares the memory of a dense array or capsule."""
        if isinstance(data, torch.Tensor):
            tensor = data.detach()
        else:
            tensor = borrowed(data) if hasattr(data, "__dlpack__") else from_dlpack(data)
        if not tensor.is_contiguous():
            raise misuse("an OrtValue is dense, and this tensor is strided; pass a contiguous copy")
        dtype = type_of(tensor.dtype)
        return cls(tensor.view(storage_of(dtype)), dtype)

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, torch.Tensor | np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and self._dtype is not None

    def is_sparse_tensor(self) -> bool:
        return False

    def shape(self) -> list[int]:
        return [*(self._content if self.is_tensor() else self._tensor).shape]

    def element_type(self) -> int:
        if self._dtype is None and not self.is_tensor():
            raise misuse("this OrtValue holds no tensor", TypeError)
        return self._dtype.value if self._dtype else _STRING

    def data_type(self) -> str:
        if self._dtype is None and isinstance(self._content, list):
            is_named = any(isinstance(key, str) for row in self._content[:1] for key in row)
            return f"seq(map({'string' if is_named else 'int64'},tensor(float)))"
        if (code := self.element_type()) == _STRING:
            return "tensor(string)"
        return NodeArg.of(described(Port("", code, (), True, self.is_tensor_sequence(), False))).type

    def device_name(self) -> str:
        return "cpu" if isinstance(self._content, np.ndarray) else self._tensor.device.type

    def data_ptr(self) -> int:
        return self._tensor.data_ptr()

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def numpy(self) -> Array:
        """A view of a tensor on the host, or a copy of one on a GPU."""
        if not self.is_tensor():
            raise misuse("this OrtValue holds no tensor", TypeError)
        array: Array = self._on_host()
        return array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Copy as many elements of the same type into its memory, which keeps its address."""
        if not (isinstance(data, np.ndarray) or is_value(data)):
            raise TypeError(f"the data must be a NumPy array or an OrtValue, not {type(data).__name__}")
        given = OrtValue.ortvalue_from_numpy(data) if isinstance(data, np.ndarray) else ours(data)
        source, target = given._tensor, self._tensor
        # NumPy has no bfloat16 or float8, so programs keep their bits in integers.
        is_bits = self._dtype and (self._dtype.is_coded or self._dtype is DType.BFLOAT16)
        if given._dtype is not self._dtype and not (is_bits and source.itemsize == target.itemsize):
            raise misuse(f"this OrtValue holds {self._dtype}, not {given._dtype}", TypeError)
        if source.numel() != target.numel():
            raise misuse(f"this OrtValue has the shape {self.shape()}, and the data has {given.shape()}")
        with torch.inference_mode():  # It may have been made in that mode.
            target.copy_(source.view(target.dtype).view(target.shape))
        wait_for_stream(target.device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._typed.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, index = self._tensor.__dlpack_device__()
        return int(kind), index

    # Programs reach into onnxruntime's wrapper for `value._ortvalue.to_dlpack()`.
    @property
    def _ortvalue(self) -> "OrtValue":
        return self

    def to_dlpack(self) -> Any:
        return self._typed.__dlpack__()

    @property
    def _tensor(self) -> torch.Tensor:
        if not isinstance(self._content, torch.Tensor):
            raise misuse("this OrtValue holds no tensor of numbers", TypeError)
        return self._content

    @property
    def _typed(self) -> torch.Tensor:
        """Kernels take a float8 as a byte."""
        return self._tensor.view(getattr(torch, str(self._dtype)))

    def _on_host(self) -> Any:
        """The content as `run` returns it."""
        return to_numpy(self._content, str(self._dtype)) if self._dtype else self._content


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if stream is not None:
        raise misuse("copies run on torch's current stream, and take no other")
    if len(src) != len(dst):
        raise misuse(f"there are {len(src)} sources, but {len(dst)} destinations")
    for source, target in zip(src, dst, strict=True):
        ours(target).update_inplace(source)


def _array(given: Any) -> Array:
    if not isinstance(given, np.ndarray):
        raise misuse(f"the value must be a NumPy array, not {type(given).__name__}", TypeError)
    return given


def is_value(given: object) -> bool:
    return isinstance(given, OrtValue) or is_real(given, "OrtValue")


def ours(value: Any) -> OrtValue:
    """One of onnxruntime's own becomes a view of its memory."""
    if isinstance(value, OrtValue):
        return value
    if not is_value(value):
        raise TypeError(f"an OrtValue is needed, not {type(value).__name__}")
    if not value.has_value():
        return OrtValue(None)
    if not value.is_tensor():
        raise misuse("only a tensor can be taken from one of onnxruntime's own OrtValues", TypeError)
    dtype, (_, index) = type_of(value.element_type()), value.__dlpack_device__()
    return OrtValue(
        at_address(value.data_ptr(), value.shape(), dtype, device_of(value.device_name().lower(), index)), dtype, value
    )


def fed(value: OrtValue, port: Port | None) -> Any:
    """Its content, for an input or an output. The model sees only bytes of a coded type, so that is checked here."""
    require_type(value._dtype, port)
    return value._content


def require_type(dtype: DType | None, port: Port | None) -> None:
    if dtype and port and port.onnx_type not in (0, dtype.value):
        declared = DType.from_onnx(port.onnx_type)
        if declared.storage is dtype.storage:
            raise misuse(f"{port.name!r} must be {declared}, not {dtype}", TypeError)


def of_output(output: Any, port: Port, device: torch.device | None = None) -> OrtValue:
    """What a model returned, as a value on `device`, or where it is."""
    if output is None or port.keys is not None or (isinstance(output, np.ndarray) and output.dtype == object):
        return OrtValue(output)
    listed = output if isinstance(output, list) else [output]
    members = [over_array(each, DType.of(each)) if isinstance(each, np.ndarray) else each for each in listed]
    # A file need not declare an output's type, and then an empty sequence has none.
    dtype = DType(port.onnx_type) if port.onnx_type else type_of(members[0].dtype if members else torch.float32)
    moved = [each.to(device) for each in members]
    return OrtValue(moved if isinstance(output, list) else moved[0], dtype)


def unwrapped(feed: Mapping[str, Any], ports: Mapping[str, Port]) -> dict[str, Any]:
    return {name: fed(ours(each), ports.get(name)) if is_value(each) else each for name, each in feed.items()}
