"""`SessionOptions` and `RunOptions`. Most of their fields tune onnxruntime, and are only kept."""

import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from .enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, OrtExecutionProviderDevicePolicy
from .errors import misuse, unsupported

FOLDER = "session.model_external_initializers_file_folder_path"
"""The configuration entry that says where side files are."""
ADAPTERS = "LoRA adapters are not supported; feed an adapter's tensors by name, as they are inputs of the model"


class _Typed:
    """A field keeps the type of its default."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and hasattr(self, name):
            value = _like(getattr(self, name), value, name)
        object.__setattr__(self, name, value)


def _like(old: object, value: Any, name: str) -> Any:
    match old:
        case Enum() if type(value).__name__ == type(old).__name__:  # It may be onnxruntime's own.
            return type(old)(int(value))
        case bool() if value is None or hasattr(value, "__bool__"):
            return bool(value)
        case int() if hasattr(value, "__index__") and not isinstance(old, Enum):
            return operator.index(value)
        case str() if isinstance(value, str | bytes | os.PathLike):
            return os.fsdecode(value)
    raise TypeError(f"{name} must be of type {type(old).__name__}, not {type(value).__name__}")


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise misuse(f"no configuration entry {key!r} has been added")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Typed):
    """As onnxruntime's. What changes the results is honoured, or refused by name."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _dims: dict[str, int] = field(default_factory=dict, repr=False)
    _denoted_dims: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Any] = field(default_factory=dict, repr=False)
    _external_initializers: dict[str, Any] = field(default_factory=dict, repr=False)
    _files: dict[str, memoryview] = field(default_factory=dict, repr=False)
    _providers: list[tuple[str, Mapping[str, str]]] = field(default_factory=list, repr=False)
    _has_policy: bool = field(default=False, repr=False)
    _is_cancelled: bool = field(default=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[_like("", key, "the key")] = _like("", value, "the value")

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._dims[_like("", name, "the name")] = _like(0, size, "the size")

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._denoted_dims[_like("", denotation, "the denotation").lower()] = _like(0, size, "the size")

    def add_initializer(self, name: str, value: Any, /) -> None:
        """Use this `OrtValue` in the place of the file's tensor. It is read when the session is made."""
        _add_tensor(self._initializers, name, value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any], /) -> None:
        """Use these `OrtValue`s for tensors that the model keeps in side files, which then need not exist."""
        if len(names) != len(values):
            raise misuse(f"there are {len(names)} names, but {len(values)} values")
        for name, value in zip(names, values, strict=True):
            _add_tensor(self._external_initializers, name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        """Use these buffers for the side files of these names."""
        if not len(names) == len(buffers) == len(lengths):
            raise misuse(f"there are {len(names)} names, {len(buffers)} buffers and {len(lengths)} lengths")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[os.path.normpath(name)] = memoryview(buffer).cast("B")[:length]

    def register_custom_ops_library(self, path: str, /) -> None:
        raise unsupported(f"the custom operators in {path} are onnxruntime's kernels, and cannot run in Triton")

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._providers.append((name, dict(options)))

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        _like(OrtExecutionProviderDevicePolicy.DEFAULT, policy, "the policy")
        self._has_policy = True

    def has_providers(self) -> bool:
        return bool(self._providers) or self._has_policy

    def set_load_cancellation_flag(self, is_cancelled: bool, /) -> None:
        """A session looks at it before it compiles, and after."""
        self._is_cancelled = bool(is_cancelled)


def _add_tensor(tensors: dict[str, Any], name: str, value: Any) -> None:
    if not (hasattr(value, "is_tensor") and value.is_tensor()):
        raise misuse(f"the value for {name!r} must be an OrtValue with a tensor, not {type(value).__name__}", TypeError)
    if name in tensors:
        raise misuse(f"a value for {name!r} has been added already")
    tensors[name] = value


@dataclass(slots=True, eq=False)
class RunOptions(_Typed):
    """As onnxruntime's. `terminate` stops the calls that have not started."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[_like("", key, "the key")] = _like("", value, "the value")

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object, /) -> None:
        raise unsupported(ADAPTERS)
