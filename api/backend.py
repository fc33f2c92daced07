"""ONNX's backend interface. Each model is really compiled to a package, imported and run."""

import importlib.util
import sys
import tempfile
import uuid
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep

from .codegen.errors import NeedsConstantError
from .codegen.options import Options
from .codegen.pipeline import compile_package

__all__ = ["prepare", "supports_device"]


class _Loaded:
    """A package in a temporary folder, and its model. Both go when this does."""

    def __init__(self, model: onnx.ModelProto, options: Options, device: Any) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="onnx2triton-")
        folder = Path(scratch.name, f"onnx2triton_{uuid.uuid4().hex}")
        weakref.finalize(self, _unload, folder.name, scratch)
        compile_package(model, folder, options)
        spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
        assert spec and spec.loader
        sys.modules[folder.name] = self.package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.package)
        self.model = self.package.load(device)


def _unload(package: str, scratch: tempfile.TemporaryDirectory[str]) -> None:
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == package]:
        del sys.modules[name]
    scratch.cleanup()


class PreparedModel(BackendRep):
    """An input that fixes a rank or an axis is bound at compile time, once for each value that it is given."""

    def __init__(self, model: onnx.ModelProto, device: str, precision: str) -> None:
        self._source, self._device, self._precision = model, device.lower(), precision
        defaults = {tensor.name for tensor in model.graph.initializer}
        defaults |= {tensor.values.name for tensor in model.graph.sparse_initializer}
        self._input_names = [value.name for value in model.graph.input if value.name not in defaults]
        self._loaded: dict[tuple[Any, ...], _Loaded] = {}
        self.bound_inputs: list[str] = []
        try:
            self._load({})
        except NeedsConstantError as error:
            self.bound_inputs += error.inputs

    def run(self, inputs: Sequence[Any] | Mapping[str, Any], **kwargs: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray) else inputs
            if len(given) != len(self._input_names):
                raise ValueError(f"the model takes {len(self._input_names)} inputs, not {len(given)}")
            inputs = dict(zip(self._input_names, given, strict=True))
        while True:
            if missing := [name for name in self.bound_inputs if name not in inputs]:
                raise ValueError(f"missing input {missing[0]!r}")
            try:
                loaded = self._load({name: np.asarray(inputs[name]) for name in self.bound_inputs})
            except NeedsConstantError as error:
                self.bound_inputs += error.inputs
            else:
                feed = {name: value for name, value in inputs.items() if name not in self.bound_inputs}
                return tuple(loaded.model.run(None, feed))

    def _load(self, consts: Mapping[str, Any]) -> _Loaded:
        key = tuple((name, value.shape, value.tobytes()) for name, value in consts.items())
        if key not in self._loaded:
            self._loaded[key] = _Loaded(self._source, Options(self._precision, consts=consts), self._device)
        return self._loaded[key]


def prepare(model: onnx.ModelProto, device: str = "CPU", *, precision: str = "fp32", **kwargs: Any) -> PreparedModel:
    """Compile `model` for "CPU", which is Triton's interpreter, or for "CUDA" or "CUDA:N"."""
    return PreparedModel(model, device, precision)


def supports_device(device: str) -> bool:
    import torch

    kind, _, index = device.upper().partition(":")
    return kind == "CPU" or (kind == "CUDA" and int(index or 0) < torch.cuda.device_count())
