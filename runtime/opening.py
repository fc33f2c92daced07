"""From the name that a user gives a device to the object that runs kernels on it."""

import warnings

import torch

from .cuda.gpu import Gpu
from .execution.device import Device


def find_device(name: str | torch.device | None, *, stacklevel: int) -> torch.device:
    """The CPU or a numbered GPU. `stacklevel` is the user's frame, for a warning."""
    if name is None and not torch.cuda.is_available():
        warnings.warn(
            "there is no GPU, so the model runs in Triton's interpreter, which is slow", stacklevel=stacklevel
        )
        return torch.device("cpu")
    try:
        device = torch.device("cuda" if name is None else name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type == "cpu":
        return device
    if device.type != "cuda":
        raise ValueError(f"the device must be 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    if torch.version.hip:  # Such a torch calls AMD's cards "cuda" too.
        raise ValueError(
            "this torch was built for AMD's ROCm, and the kernels need an NVIDIA GPU;"
            " use one with a CUDA build of torch, or load on 'cpu' for Triton's interpreter"
        )
    if (device.index or 0) >= torch.cuda.device_count():
        count = torch.cuda.device_count()
        cause = (
            f"torch finds {count} GPU{'s' * (count != 1)}"
            if torch.version.cuda
            else "this torch was built without CUDA"
        )
        setup = "install NVIDIA's driver and a CUDA build of torch, or load on 'cpu'"
        advice = f"the last is 'cuda:{count - 1}'" if count else setup
        raise ValueError(f"there is no device {str(device)!r}: {cause}; {advice}")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def open_device(name: str | torch.device | None, *, stacklevel: int = 1) -> Device:
    device = find_device(name, stacklevel=stacklevel + 1)
    if device.type == "cuda":
        return Gpu(device.index)
    from .cpu.interpreter import Interpreter  # Triton's interpreter would add a tenth to the time of an import.

    return Interpreter()
