"""Reading a package's weights."""

from collections.abc import Iterator
from pathlib import Path

import safetensors
import torch


def read_weights(path: Path, wanted_id: str) -> Iterator[tuple[str, torch.Tensor]]:
    """One at a time, and not mapped, so that the host never holds them all on their way to a GPU."""
    try:
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            # Kernels trust the weights' shapes, so another package's must never reach them.
            if (file.metadata() or {}).get("id") == wanted_id:
                yield from ((name, file.get_tensor(name)) for name in file.offset_keys())
                return
        cause = "it was compiled for another package"
    except safetensors.SafetensorError:
        cause = "it is damaged or cut short"
    except FileNotFoundError:
        cause = "it is missing"
    raise ValueError(f"cannot use {path}: {cause}; compile the model again")
