"""The functions of onnxruntime's module."""

from collections.abc import Callable, Mapping
from importlib import metadata

from ..codegen.package.manifest import GENERATOR
from .devices import OrtArenaCfg, OrtMemoryInfo
from .errors import misuse
from .providers import CPU, CUDA, ON_CUDA, has_gpu

VERSION = "1.32.0"
"""The release of onnxruntime whose interface this is. Programs compare it with the least that they need."""

is_seeded = False


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if has_gpu() else [CPU]


def get_all_providers() -> list[str]:
    return [*ON_CUDA, CPU]


def get_device() -> str:
    return "GPU" if has_gpu() else "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"{GENERATOR} {metadata.version(GENERATOR)}, with the interface of onnxruntime {VERSION}"


def print_debug_info() -> None:
    versions = (f"{name} {metadata.version(name)}" for name in ("torch", "triton", "onnx"))
    print(get_build_info(), *versions, f"providers: {', '.join(get_available_providers())}", sep="\n")


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int, /) -> None:
    """From now on, a model with a random node that has no `seed` of its own is refused, as it would not repeat."""
    global is_seeded
    is_seeded = True


def set_default_logger_severity(severity: int, /) -> None:
    """Nothing is logged."""
    if severity not in range(5):
        raise misuse(f"the severity must be from 0 to 4, not {severity!r}")


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Nothing is logged."""


def set_default_logger_callback(callback: Callable[..., object] | None, *args: object, **kwargs: object) -> None:
    """Nothing is logged."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def enable_telemetry_events() -> None:
    """There is no telemetry."""


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """There are no pools of threads."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Torch loads the libraries that are needed."""


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """All sessions share torch's allocator already."""


def create_and_register_allocator_v2(
    provider: str, memory_info: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """All sessions share torch's allocator already."""
