"""A stand-in for onnxruntime's `InferenceSession`."""

import copy
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

import numpy as np

from ..cache import load_cached
from ..codegen.errors import CompileError
from ..codegen.ir.program import Port
from ..codegen.lower.strings import encode_strings
from ..codegen.options import Options
from ..codegen.package.manifest import described
from ..forking import fork_guard
from ..variants import Variants
from . import foreign
from .devices import OrtMemoryInfo
from .enums import OrtAllocatorType, OrtMemType
from .errors import OF_A_CALL, also, misuse, of_run
from .options import RunOptions, SessionOptions
from .providers import CPU, CUDA, ProviderOptions, Providers, Request, callers_stream, chosen_device, requested
from .source import configured, own_options, refusal
from .usage import Usage

if TYPE_CHECKING:
    import torch

    from ..runtime.io.signature import ModelMetadata, NodeArg
    from .binding import IOBinding
    from .values import OrtValue

IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
NO_WAIT = "disable_synchronize_execution_providers"
"""The run option with which a caller orders its own work after a call's, by using the same stream."""


class InferenceSession:
    """Compiles a model into a cache on disk, and runs it as onnxruntime does. It is safe to share between threads.

    `device` is "cuda", "cuda:N" or "cpu", which is Triton's interpreter; the default is the GPU if there is one,
    whichever providers are listed. `precision` is "fp32", "tf32", "fp16" or "bf16", and `keep_fp32` has patterns for
    the nodes that it should leave alone.
    """

    _reports_as_asked = False
    """Whether a session that was given no CUDA provider says that it is on the CPU, though it runs on the GPU."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        device: "str | torch.device | None" = None,
        precision: str = "fp32",
        keep_fp32: str | Sequence[str] = (),
        **ignored: object,
    ) -> None:
        if unknown := [name for name in ignored if name not in IGNORED_KEYWORDS]:
            raise TypeError(f"InferenceSession() got an unexpected keyword argument {unknown[0]!r}")
        # Libraries read these three from onnxruntime's sessions.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if self._model_path is None else None
        self._sess_options = sess_options or SessionOptions()
        self._asked_device, self._compiling = device, Options(precision, keep_fp32=keep_fp32)
        options = own_options(self._sess_options)
        profile = options.profile_file_prefix if options.enable_profiling else None
        self._usage = Usage(_title(path_or_bytes), profile)
        request = requested(options._providers or None if providers is None else providers, provider_options)
        with fork_guard():  # This imports torch.
            self._open(chosen_device(device, request, stacklevel=2 + self._reports_as_asked), request, loads=True)
        self._usage.loaded()

    def _open(self, device: "torch.device", request: Request, *, loads: bool) -> None:
        import torch

        from .memory import HOST, wait_for_stream

        stream = callers_stream(device, request)
        if loads:
            self._load(device)
        self._device, self._stream, self._request = device, stream, request
        self._reported_device = HOST if self._reports_as_asked and not request.wants_cuda else device
        self._plain_types, self._wait = {np.ndarray, torch.Tensor}, functools.partial(wait_for_stream, device)

    def _load(self, device: "torch.device") -> None:
        given: Any = self._model_bytes if self._model_path is None else self._model_path
        options = own_options(self._sess_options)
        _refuse_cancelled(options)
        try:
            source, dims = configured(given, options, self._sess_options)
            variants = Variants(
                source, replace(self._compiling, dims=dims), functools.partial(load_cached, device=device)
            )
        except CompileError as error:
            raise refusal(error, given) from error.__cause__
        _refuse_cancelled(options)
        self._variants, self._metadata = variants, source.metadata
        self._input_ports = {port.name: port for port in (*variants.required, *variants.overridable)}
        self._declared_outputs = encode_strings(source.graph).graph.outputs
        self._output_ports = {port.name: port for port in self._declared_outputs}

    @property
    def device(self) -> "torch.device":
        return self._device

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them: as torch tensors if any input is one, and otherwise as NumPy arrays."""
        try:
            if not isinstance(input_feed, Mapping) or {*map(type, input_feed.values())} <= self._plain_types:
                return self._call(output_names, input_feed, None, run_options)
            from ..runtime.io.signature import holds_torch
            from .values import is_value, of_output, unwrapped

            names = self._listed(output_names)
            outputs = self._call(names, unwrapped(input_feed, self._input_ports), None, run_options, waits=True)
            others = [each for each in input_feed.values() if not is_value(each)]
            if len(others) == len(input_feed) or any(map(holds_torch, others)):
                return outputs
            return [
                of_output(*pair)._on_host()
                for pair in zip(outputs, map(self._output_ports.__getitem__, names), strict=True)
            ]
        except OF_A_CALL as error:
            raise of_run(error) from None

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: "Mapping[str, OrtValue]",
        run_options: RunOptions | None = None,
    ) -> "list[OrtValue]":
        """The outputs are on the host, as onnxruntime's are."""
        from .memory import HOST
        from .values import of_output, ours, unwrapped

        try:
            names, values = (
                self._listed(output_names),
                {name: ours(each) for name, each in input_dict_ort_values.items()},
            )
            outputs = self._call(names, unwrapped(values, self._input_ports), None, run_options, waits=True)
        except OF_A_CALL as error:
            raise of_run(error) from None
        return [of_output(each, self._output_ports[name], HOST) for name, each in zip(names, outputs, strict=True)]

    def run_with_iobinding(self, iobinding: "IOBinding", run_options: RunOptions | None = None) -> None:
        """It returns once the outputs are written."""
        if getattr(iobinding, "_session", None) is not self:
            raise ValueError("the binding must be one that this session's io_binding() made")
        if not iobinding._outputs:
            raise misuse("no output is bound")
        try:
            names, into = [*iobinding._floating], iobinding._into
            outputs = self._call(names, iobinding._feed, into or None, run_options, waits=bool(names))
            if names:
                iobinding._take(outputs)
                self._wait()  # Taking them may copy, on the current stream.
            elif run_options is None or not _skips_wait(run_options):
                iobinding.synchronize_outputs()
        except OF_A_CALL as error:
            raise also(error, RuntimeError) from None

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread makes the call, and then `callback(outputs, user_data, message)`. A message is an error's."""
        names, feed = self._listed(output_names), dict(input_feed)
        if missing := [port.name for port in self._variants.required if not (port.name in feed or port.is_optional)]:
            raise of_run(ValueError(f"missing input {missing[0]!r}"))
        if not all(isinstance(each, np.ndarray) for each in feed.values()):
            self._wait()  # The other thread has a stream of its own.

        def work() -> None:
            try:
                outputs, message = self.run(names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, message)
            except Exception:  # Nobody looks at the future, so it would be lost.
                sys.excepthook(*sys.exc_info())

        _workers(os.getpid()).submit(work)

    def _call(
        self,
        names: Iterable[str] | None,
        feed: Mapping[str, Any],
        into: "Mapping[str, torch.Tensor] | None",
        run_options: RunOptions | None,
        *,
        waits: bool = False,
    ) -> list[Any]:
        """If it `waits`, the outputs can be read on the current stream, even if the session has another."""
        import torch

        if run_options is not None:
            _refuse_terminated(run_options)
        if torch.compiler.is_dynamo_compiling() and self._stream is None:  # It cannot trace a clock.
            return self._variants.run(names, feed, into)
        start = perf_counter_ns()
        if self._stream is None:
            outputs = self._variants.run(names, feed, into)
        else:
            with torch.cuda.stream(self._stream):
                outputs = self._variants.run(names, feed, into)
            if waits:
                self._stream.synchronize()
        self._usage.called(start)
        return outputs

    def _listed(self, names: Iterable[str] | None) -> Any:
        """A string is left for the model to refuse."""
        return names if isinstance(names, str) else [*(() if names is None else names)] or [*self._output_ports]

    def io_binding(self) -> "IOBinding":
        from .binding import IOBinding

        return IOBinding(self)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        from .values import OrtValue

        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def get_inputs(self) -> "list[NodeArg]":
        """The inputs that a call must give."""
        return [*map(_node_arg, self._variants.required)]

    def get_overridable_initializers(self) -> "list[NodeArg]":
        """The inputs that a call may give, in place of the file's values."""
        return [*map(_node_arg, self._variants.overridable)]

    def get_outputs(self) -> "list[NodeArg]":
        """As the compiler works them out, or as the file declares them if they depend on the value of an input."""
        from ..runtime.io.signature import NodeArg

        if model := self._variants.by_default:
            return [NodeArg(**vars(each)) for each in model.get_outputs()]  # A package has its own copy of the class.
        return [*map(_node_arg, self._declared_outputs)]

    def get_modelmeta(self) -> "ModelMetadata":
        from ..runtime.io.signature import ModelMetadata

        return ModelMetadata(**copy.deepcopy(self._metadata))

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self._memory_info] * len(self._variants.required)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self._memory_info] * len(self._declared_outputs)

    @property
    def _memory_info(self) -> OrtMemoryInfo:
        name, index = self._reported_device.type.capitalize(), self._reported_device.index or 0
        return OrtMemoryInfo(name, OrtAllocatorType.ORT_ARENA_ALLOCATOR, index, OrtMemType.DEFAULT)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """What onnxruntime answers on the same device."""
        return [CPU] if self._reported_device.type == "cpu" else [CUDA, CPU]

    _providers = property(get_providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        cuda = self._request.options | {"device_id": str(self._device.index)}
        return {name: cuda if name == CUDA else {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """The model is loaded again only if that moves it to another GPU."""
        request = requested(providers, provider_options)
        stays = self._device.type == "cpu" or request.number("device_id") is None
        device = self._device if stays else chosen_device(self._asked_device, request, stacklevel=2)
        self._open(device, request, loads=device != self._device)

    def get_profiling_start_time_ns(self) -> int:
        return self._usage.profile_start

    def end_profiling(self) -> str:
        """With `enable_profiling`, write a trace with an event for each call, and give the file's name."""
        return self._usage.end_profile()

    def disable_fallback(self) -> None:
        """Nothing falls back."""

    def enable_fallback(self) -> None:
        """Nothing falls back."""

    def get_tuning_results(self) -> list[Any]:
        """None of onnxruntime's kernels is tuned."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        """They are for onnxruntime's kernels."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """They tune onnxruntime's providers."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Our CUDA graphs hold none of the caller's addresses, so none ever needs releasing."""


def _title(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return f"a model of {len(source):,} bytes" if isinstance(source, bytes) else "a model in memory"


def _node_arg(port: Port) -> "NodeArg":
    from ..runtime.io.signature import NodeArg

    return NodeArg.of(described(port)) if port.onnx_type else NodeArg(port.name, "tensor(undefined)", [])


def _refuse_cancelled(options: SessionOptions) -> None:
    if options._is_cancelled:
        raise also(CompileError("loading was cancelled by set_load_cancellation_flag"), "ModelLoadCanceled")


def _refuse_terminated(options: RunOptions) -> None:
    if not isinstance(options, RunOptions):
        if not foreign.is_real(options, "RunOptions"):
            raise TypeError(f"run_options must be a RunOptions, not {type(options).__name__}")
        options = foreign.run_options(options)
    if options.terminate:
        raise also(RuntimeError("the call was not made, as its RunOptions say to terminate"), "Fail")


def _skips_wait(options: RunOptions) -> bool:
    return isinstance(options, RunOptions) and options._entries.get(NO_WAIT) == "1"


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="onnx2triton run_async")
