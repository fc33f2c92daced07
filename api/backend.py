"""ONNX's backend interface. Each model is really compiled to a package, imported and run."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep

from .codegen.frontend.read import read
from .codegen.options import Options
from .codegen.pipeline import build
from .loading import load_temporary
from .variants import Variants

__all__ = ["prepare", "supports_device"]


class PreparedModel(BackendRep):
    def __init__(self, model: onnx.ModelProto, device: str, precision: str) -> None:
        self._variants = Variants(
            read(model),
            Options(precision),
            lambda model, options: load_temporary(build(model, options), device.lower()),
        )

    @property
    def bound_inputs(self) -> list[str]:
        """The inputs that turned out to fix a rank or an axis."""
        return list(self._variants.bound)

    def run(self, inputs: Iterable[Any] | Mapping[str, Any], **kwargs: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self._variants.required]
            given = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(given) != len(names):
                raise ValueError(f"the model takes {len(names)} inputs, not {len(given)}")
            inputs = dict(zip(names, given, strict=True))
        return tuple(self._variants.run(None, inputs))


def prepare(model: onnx.ModelProto, device: str = "CPU", *, precision: str = "fp32", **kwargs: Any) -> PreparedModel:
    """Compile `model` for "CPU", which is Triton's interpreter, or for "CUDA" or "CUDA:N"."""
    return PreparedModel(model, device, precision)


def supports_device(device: str) -> bool:
    import torch

    kind, _, index = device.upper().partition(":")
    return kind == "CPU" or (kind == "CUDA" and not torch.version.hip and int(index or 0) < torch.cuda.device_count())
