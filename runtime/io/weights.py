"""Reading a package's weights."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch

from ..manifest import checksum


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
