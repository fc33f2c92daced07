"""Moving NumPy arrays to and from the device through one pinned buffer, with one wait for all of them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch

MIN_BYTES, MAX_BYTES = 2**16, 2**26
"""Larger transfers gain nothing from being staged, and would pin too much."""
ALIGNMENT = 64

Array = np.ndarray[Any, Any]


class Staging:
    """The buffer is reused, so each `upload` must be followed by a `download` or a `wait` before the next."""

    def __init__(self, location: torch.device) -> None:
        self._location = location
        self._pinned = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._bytes = self._pinned.numpy()

    def _starts(self, values: Sequence[Array | torch.Tensor]) -> list[int] | None:
        """Where each goes and where the last ends, or None if they are too large."""
        starts = [0, *accumulate(-(-value.nbytes // ALIGNMENT) * ALIGNMENT for value in values)]
        if starts[-1] > MAX_BYTES:
            return None
        if starts[-1] >= self._bytes.size:
            size, is_pinned = max(MIN_BYTES, 1 << starts[-1].bit_length()), self._location.type == "cuda"
            with torch.inference_mode(False):
                self._pinned = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=is_pinned)
            self._bytes = self._pinned.numpy()
        return starts

    def upload(self, arrays: Sequence[Array], dtypes: Sequence[torch.dtype]) -> list[torch.Tensor] | None:
        if (starts := self._starts(arrays)) is None:
            return None
        for array, start in zip(arrays, starts, strict=False):
            np.ndarray(array.shape, array.dtype, self._bytes, start)[...] = array
        block = self._pinned[: starts[-1] + 1].to(self._location, non_blocking=True, copy=True)
        return [
            block[start : start + array.nbytes].view(dtype).view(array.shape)
            for array, dtype, start in zip(arrays, dtypes, starts, strict=False)
        ]

    def download(self, tensors: Sequence[torch.Tensor], dtypes: Sequence[np.dtype[Any]]) -> list[Array] | None:
        if (starts := self._starts(tensors)) is None:
            return None
        for tensor, start in zip(tensors, starts, strict=False):
            self._pinned[start : start + tensor.nbytes].view(tensor.dtype).copy_(tensor.view(-1), non_blocking=True)
        self.wait()
        return [
            np.ndarray(tensor.shape, dtype, self._bytes, start).copy()
            for tensor, dtype, start in zip(tensors, dtypes, starts, strict=False)
        ]

    def wait(self) -> None:
        if self._location.type == "cuda":
            torch.cuda.current_stream(self._location).synchronize()
