"""The arrays of a package's weight file, each stored once."""

import hashlib

from ..ir.tensors import Tensor, Weight
from ..names import printable
from ..plan.memory import MemoryPlan
from .weight_file import StoredWeight

MAX_KEY_LENGTH = 200


class WeightFile:
    def __init__(self, memory: MemoryPlan) -> None:
        self.memory = memory
        self.arrays: dict[str, StoredWeight] = {}
        self._keys: dict[Tensor, str] = {}
        self._by_content: dict[tuple[object, ...], str] = {}

    def key(self, tensor: Tensor) -> str:
        """The name that the weight is stored under. Tied weights share one."""
        assert isinstance(tensor.definition, Weight)
        if tensor not in self._keys:
            stored, digest = StoredWeight(tensor.definition.array, self.memory.dtype(tensor)), hashlib.sha256()
            for chunk in stored.chunks():
                digest.update(chunk)
            content = stored.dtype.storage.numpy.name, stored.shape, digest.digest()
            if content not in self._by_content:
                self._by_content[content] = name = self._unused(tensor.name)
                self.arrays[name] = stored
            self._keys[tensor] = self._by_content[content]
        return self._keys[tensor]

    def digest(self) -> str:
        """Of every array's name, type, shape and contents."""
        return hashlib.sha256(repr(self._by_content).encode()).hexdigest()

    def _unused(self, wish: str) -> str:
        # The format keeps `__metadata__` for itself.
        name = printable(wish[:MAX_KEY_LENGTH]).strip("_") or "constant"
        while name in self.arrays:
            name += f".{len(self.arrays)}"
        return name
