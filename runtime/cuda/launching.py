"""Loading machine code and launching it, through CUDA's driver. The caller has made the card's context current."""

import ctypes
import functools
import struct
from collections.abc import Iterator
from typing import Any

from ..execution.recorder import KernelLaunch
from .driver import bindings, checked
from .machine_code import MachineCode
from .tma import tensor_map

STATIC_SHARED_BYTES = 48 * 1024
"""A kernel must ask for leave to use more."""
_FORMATS = {"fp16": "e", "fp32": "f", "fp64": "d", "i1": "b", "u1": "B"} | {
    f"{kind}{bits}": code if kind == "i" else code.upper()
    for kind in "iu"
    for bits, code in zip((8, 16, 32, 64), "bhiq", strict=True)
}
"""How `struct` packs each of Triton's scalar types."""
_NULL_POINTER = bytes(8)


class Function:
    """One variant of a kernel, on one card. It is never unloaded, as a caller's own CUDA graph may hold it."""

    def __init__(self, code: MachineCode) -> None:
        cuda, self._code = bindings(), code
        module = checked(cuda.cuModuleLoadData(code.cubin), f"load {code.name}")
        self._handle = checked(cuda.cuModuleGetFunction(module, code.name.encode()), f"find {code.name}")
        if code.shared_bytes > STATIC_SHARED_BYTES:
            limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cuda.cuFuncSetAttribute(self._handle, limit, code.shared_bytes), f"prepare {code.name}")
            cuda.cuFuncSetCacheConfig(self._handle, cuda.CUfunc_cache.CU_FUNC_CACHE_PREFER_SHARED)

    def launch(self, launch: KernelLaunch, stream: int) -> None:
        cuda, values = bindings(), packed_arguments(self._code, launch)
        config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.programs, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = 32 * self._code.warps, 1, 1
        config.sharedMemBytes, config.hStream = self._code.shared_bytes, stream
        if attributes := _attributes(launch.options.get("launch_pdl"), launch.is_cooperative):
            config.attrs, config.numAttrs = attributes, len(attributes)
        addresses = (ctypes.c_char_p * len(values))(*values)
        status = cuda.cuLaunchKernelEx(config, self._handle, ctypes.addressof(addresses), 0)
        checked(status, f"launch {self._code.name}")


@functools.cache
def _attributes(starts_early: bool | None, is_cooperative: bool) -> list[Any]:
    cuda, attributes = bindings(), []
    for is_wanted, name, field in (
        (starts_early, "PROGRAMMATIC_STREAM_SERIALIZATION", "programmaticStreamSerializationAllowed"),
        (is_cooperative, "COOPERATIVE", "cooperative"),
    ):
        if is_wanted:
            attributes.append(attribute := cuda.CUlaunchAttribute())
            attribute.id = getattr(cuda.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
            setattr(attribute.value, field, 1)
    return attributes


def packed_arguments(code: MachineCode, launch: KernelLaunch) -> list[bytes]:
    """The kernel's parameters: those of the arguments that it was not compiled for, with tuples flattened."""
    descriptors = iter(code.descriptors)

    def packed(kind: Any, value: Any) -> Iterator[bytes]:
        if not isinstance(kind, str):
            for pair in zip(kind, value, strict=True):
                yield from packed(*pair)
        elif kind.startswith("*"):
            yield struct.pack("Q", value.data_ptr())
        elif kind.startswith("tensordesc"):
            yield tensor_map(value, next(descriptors))
            yield from (struct.pack("i", extent) for extent in value.shape)
            yield from (struct.pack("q", stride) for stride in value.strides)
        elif kind != "constexpr":
            yield struct.pack(_FORMATS[kind], value)

    defaults = dict(zip([*code.parameters][::-1], (launch.kernel.fn.__defaults__ or ())[::-1], strict=False))
    given = defaults | launch.options | dict(zip(code.parameters, launch.args, strict=False))
    own = [each for name, kind in code.parameters.items() for each in packed(kind, given[name])]
    # Triton gives every kernel two last parameters, for its workspace and for its profiler's memory.
    workspace = launch.workspace.memory if launch.workspace else None
    return [*own, _NULL_POINTER if workspace is None else struct.pack("Q", workspace.data_ptr()), _NULL_POINTER]
