"""From a session's list of providers to its device and its stream."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import torch

Providers = Iterable[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Iterable[Mapping[str, Any]]

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
ON_CUDA = CUDA, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"


class Request(NamedTuple):
    """What the CUDA and TensorRT providers in a list ask for."""

    wants_cuda: bool
    options: dict[str, str]

    def number(self, key: str) -> int | None:
        if (text := self.options.get(key)) is not None and not text.isdecimal():
            raise ValueError(f"{key} must be a non-negative integer, not {text!r}")
        return None if text is None else int(text)


def requested(providers: Providers | None, provider_options: ProviderOptions | None) -> Request:
    listed: Sequence[object] = [*(providers or ())]
    if providers is not None and provider_options is not None:
        if len(each := [*provider_options]) != len(listed):
            raise ValueError(f"there are {len(listed)} providers, but {len(each)} provider_options")
        listed = [*zip(listed, each, strict=True)]
    on_cuda = [options for name, options in map(_with_options, listed) if name in ON_CUDA]
    merged = {str(key): str(value) for each in reversed(on_cuda) for key, value in each.items() if value is not None}
    return Request(bool(on_cuda), merged)


def _with_options(provider: object) -> tuple[str, Mapping[Any, Any]]:
    match provider:
        case (str(name), Mapping() as options):
            return name, options
        case str():
            return provider, {}
    raise ValueError(f"a provider must be a name, or a name and a dictionary of options, not {provider!r}")


def chosen_device(name: "str | torch.device | None", request: Request, *, stacklevel: int) -> "torch.device":
    import torch

    from ..runtime.opening import find_device

    # Like onnxruntime, it warns and goes on if a CUDA provider is listed on a machine with no GPU.
    index = request.number("device_id")
    if index is not None and (str(name) == "cuda" or (name is None and torch.cuda.is_available())):
        name = f"cuda:{index}"
    return find_device(name, stacklevel=stacklevel + 2)


def callers_stream(device: "torch.device", request: Request) -> "torch.cuda.Stream | None":
    import torch

    handle = request.number("user_compute_stream")
    if handle is None or device.type != "cuda":
        return None
    return torch.cuda.ExternalStream(handle, device) if handle else torch.cuda.default_stream(device)


def has_gpu() -> bool:
    import torch

    # Unlike `is_available`, this does not start CUDA, after which a forked worker could not use it.
    return not torch.version.hip and torch.cuda.device_count() > 0
