"""A package's weights: reading them, and looking them up by name."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import torch

from ...kernels.core.launch import Weight
from ..manifest import checksum

READERS, CHUNK_BYTES = 4, 2**22
_KINDS = {"BF": "bfloat", "BOOL": "bool", "F": "float", "I": "int", "U": "uint"}
"""Torch's word for each of the file's."""

Chunk = tuple[int, torch.Tensor]
"""A place in the file, and the bytes of a weight that go there."""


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


def read_weights(folder: Path, manifest: Mapping[str, Any], location: torch.device) -> dict[str, torch.Tensor]:
    path = folder / "weights.safetensors"
    try:
        # Both see the same file, even if a compile replaces it meanwhile.
        with path.open("rb") as raw, safetensors.safe_open(f"/dev/fd/{raw.fileno()}", "pt", backend="pread") as file:
            parts = {name: file.get_slice(name) for name in file.offset_keys()}
            layout = {name: (_torch_name(part.get_dtype()), part.get_shape()) for name, part in parts.items()}
            # Kernels trust the weights' types and shapes, so any others must never reach them.
            if (file.metadata() or {}).get("id") != manifest["weights_id"]:
                cause = "it was compiled for another package"
            elif checksum(layout) != manifest["weights_layout"]:
                cause = "it is damaged, as its names, types or shapes have changed"
            else:
                weights = {
                    name: torch.empty(shape, dtype=getattr(torch, dtype), device=location)
                    for name, (dtype, shape) in layout.items()
                }
                _fill([*weights.values()], raw.fileno(), location)
                return weights
    except (safetensors.SafetensorError, EOFError):
        cause = "it is damaged or cut short"
    except OSError as error:
        cause = f"it cannot be read ({error})" if path.exists() else "it is missing"
    raise ValueError(f"cannot use {path}: {cause}; compile the model again")


def _torch_name(dtype: str) -> str:
    return re.sub("^[A-Z]+", lambda kind: _KINDS.get(kind[0], kind[0]), dtype)


def _fill(weights: Sequence[torch.Tensor], descriptor: int, location: torch.device) -> None:
    """They lie end to end, up to the end of the file. One thread could not keep a fast disk or the bus busy."""
    place, chunks = os.fstat(descriptor).st_size - sum(each.nbytes for each in weights), []
    for weight in filter(torch.Tensor.numel, weights):
        for chunk in weight.view(-1).view(torch.uint8).split(CHUNK_BYTES):
            chunks.append((place, chunk))
            place += len(chunk)
    stream = torch.cuda.current_stream(location) if location.type == "cuda" else None
    with ThreadPoolExecutor(READERS) as pool:
        [*pool.map(partial(_read, descriptor, iter(chunks), stream), range(min(READERS, len(chunks))))]


@torch.inference_mode()  # The weights may have been made in that mode.
def _read(descriptor: int, chunks: Iterator[Chunk], stream: torch.cuda.Stream | None, _reader: int) -> None:
    """For a GPU, they pass through a little pinned memory, so the host never holds them all."""
    staging = None if stream is None else torch.empty(CHUNK_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)
    for place, chunk in chunks:
        into = chunk if staging is None else staging[: len(chunk)]
        if os.preadv(descriptor, [into.numpy().data], place) != len(chunk):
            raise EOFError
        if staging is not None:
            with torch.cuda.stream(stream):
                chunk.copy_(into)
