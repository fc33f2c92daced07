"""A loaded model."""

import copy
import json
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import torch

from . import tuning
from .device import Device
from .gpu import Gpu
from .interpreter import Interpreter
from .signature import ModelMetadata, NodeArg, Signature, holds_torch, to_numpy


class Model:
    """Call it with the model's inputs, by position or by name. It is safe to share between threads."""

    def __init__(
        self, folder: Path, run: Callable[..., Sequence[Any]], device: str | torch.device | Device | None
    ) -> None:
        self._manifest = json.loads((folder / "manifest.json").read_bytes())
        self._run, self._lock = run, threading.Lock()
        self._device = device if isinstance(device, Device) else _open(find_device(device, stacklevel=4))
        self._device.hold(_weights(folder / "weights.safetensors", self._manifest["weights_id"]))
        self._device.use_tiles(tuning.stored(folder).get(self._device.name, {}))
        self._signature = Signature(self._manifest["inputs"], self._device.weights, self.device)

    @property
    def device(self) -> torch.device:
        return self._device.location

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The model's one output, or a tuple of them in the graph's order."""
        outputs = self._call(args, kwargs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """As onnxruntime's: the named outputs, or all of them. `run_options` is ignored."""
        known = [entry["name"] for entry in self._manifest["outputs"]]
        if unknown := [name for name in output_names or () if name not in known]:
            raise ValueError(f"the model has no output {unknown[0]!r}; it has {', '.join(map(repr, known))}")
        outputs = self._call((), input_feed)
        return [outputs[known.index(name)] for name in output_names] if output_names else list(outputs)

    def _call(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        inputs = self._signature.bind(args, named)
        with self._lock:
            try:
                outputs = self._run(self._device, *inputs)
            finally:
                # If a later check failed too, the bad index came first, and must not be left for the next call.
                self._device.raise_faults()
        if any(map(holds_torch, (*args, *named.values()))):
            return outputs
        return [to_numpy(each, entry["dtype"]) for each, entry in zip(outputs, self._manifest["outputs"], strict=True)]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a call must give."""
        return [NodeArg.of(entry) for entry in self._manifest["inputs"] if not entry["default"]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that a call may give by name, in place of the file's values."""
        return [NodeArg.of(entry) for entry in self._manifest["inputs"] if entry["default"]]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(entry) for entry in self._manifest["outputs"]]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**copy.deepcopy(self._manifest["metadata"]))


def _weights(path: Path, wanted: str) -> dict[str, torch.Tensor]:
    """Kernels trust the weights' shapes, so another package's must never reach them."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            if (file.metadata() or {}).get("id") == wanted:
                return {name: file.get_tensor(name) for name in file.offset_keys()}
        cause = "it was compiled for another package"
    except safetensors.SafetensorError:
        cause = "it is damaged or cut short"
    raise ValueError(f"cannot use {path}: {cause}; compile the model again")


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
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"there is no device {str(device)!r}: this machine has {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def _open(device: torch.device) -> Device:
    return Interpreter() if device.type == "cpu" else Gpu(device.index)
