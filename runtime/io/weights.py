"""A package's weights: reading them, and looking them up by name."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch

from ...kernels.core.launch import Weight
from ..manifest import checksum


class Weights(Mapping[str, Weight]):
    """The `weights` that `forward` is handed."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], prefix: str = "") -> None:
        self._tensors, self._prefix = tensors, prefix

    def under(self, scope: str) -> "Weights":
        """Those of one layer: `weights.under("layer.3")["bias"]` is `weights["layer.3.bias"]`."""
        return Weights(self._tensors, f"{self._prefix}{scope}.")

    def __getitem__(self, name: str) -> Weight:
        return self._tensors[self._prefix + name].as_subclass(Weight)

    def __iter__(self) -> Iterator[str]:
        return (name.removeprefix(self._prefix) for name in self._tensors if name.startswith(self._prefix))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def read_weights(folder: Path, manifest: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    """One at a time, and not mapped, so that the host never holds them all on their way to a GPU."""
    path, layout = folder / "weights.safetensors", {}
    try:
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            # Kernels trust the weights' types and shapes, so any others must never reach them.
            if (file.metadata() or {}).get("id") != manifest["weights_id"]:
                cause = "it was compiled for another package"
            else:
                for name in file.offset_keys():
                    weight = file.get_tensor(name)
                    layout[name] = str(weight.dtype).removeprefix("torch."), weight.shape
                    yield name, weight
                if checksum(layout) == manifest["weights_layout"]:
                    return
                cause = "it is damaged, as its names, types or shapes have changed"
    except safetensors.SafetensorError:
        cause = "it is damaged or cut short"
    except OSError as error:
        cause = f"it cannot be read ({error})" if path.exists() else "it is missing"
    raise ValueError(f"cannot use {path}: {cause}; compile the model again")
