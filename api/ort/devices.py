"""How onnxruntime describes a device and its memory."""

from dataclasses import dataclass
from typing import Any

from .enums import OrtAllocatorType, OrtDeviceMemoryType, OrtDeviceVendorId, OrtMemoryInfoDeviceType, OrtMemType

_TYPES = {"cpu": OrtMemoryInfoDeviceType.CPU, "cuda": OrtMemoryInfoDeviceType.GPU, "gpu": OrtMemoryInfoDeviceType.GPU}


def is_gpu(device_type: str) -> bool:
    if device_type not in _TYPES:
        raise ValueError(f"the device type must be 'cpu' or 'cuda', not {device_type!r}")
    return _TYPES[device_type] is OrtMemoryInfoDeviceType.GPU


@dataclass(frozen=True)
class OrtDevice:
    """As onnxruntime's. `make` gives one."""

    _is_gpu: bool
    _index: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(is_gpu(ort_device_name), device_id)

    def device_id(self) -> int:
        return self._index

    def device_type(self) -> int:
        return int(OrtMemoryInfoDeviceType.GPU if self._is_gpu else OrtMemoryInfoDeviceType.CPU)

    def device_vendor_id(self) -> int:
        return int(OrtDeviceVendorId.NVIDIA if self._is_gpu else OrtDeviceVendorId.NONE)

    def device_mem_type(self) -> int:
        return int(OrtDeviceMemoryType.DEFAULT)


@dataclass(frozen=True)
class OrtMemoryInfo:
    """As onnxruntime's. The name is "Cpu", "Cuda" or "CudaPinned"."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType

    @property
    def device_vendor_id(self) -> int:
        return int(OrtDeviceVendorId.NVIDIA if self.name.startswith("Cuda") else OrtDeviceVendorId.NONE)

    @property
    def device_mem_type(self) -> OrtDeviceMemoryType:
        return OrtDeviceMemoryType.HOST_ACCESSIBLE if self.name == "CudaPinned" else OrtDeviceMemoryType.DEFAULT


class OrtArenaCfg:
    """Settings for onnxruntime's allocator, by position or in a dictionary. They are only kept: ours is torch's."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, *settings: Any) -> None:
        names = "max_mem", "arena_extend_strategy", "initial_chunk_size_bytes", "max_dead_bytes_per_chunk"
        vars(self).update(settings[0] if len(settings) == 1 else zip(names, settings, strict=True))
