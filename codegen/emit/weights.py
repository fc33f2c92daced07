"""The arrays of a package's weight file, each stored once."""

import hashlib

import numpy as np

from ..ir.dtypes import Array
from ..ir.tensors import Tensor, Weight
from ..names import printable
from ..plan.memory import Memory


class WeightFile:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.arrays: dict[str, Array] = {}
        self._keys: dict[Tensor, str] = {}
        self._by_content: dict[tuple[object, ...], str] = {}

    def key(self, tensor: Tensor) -> str:
        """The name that the weight is stored under. Tied weights share one."""
        assert isinstance(tensor.definition, Weight)
        if tensor not in self._keys:
            array = np.asarray(tensor.definition.array, self.memory.dtype(tensor).numpy, order="C")
            array = array.view(self.memory.dtype(tensor).storage.numpy)
            content = array.dtype.name, array.shape, hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()
            if content not in self._by_content:
                self._by_content[content] = name = self._unused(printable(tensor.name).strip("_") or "constant")
                self.arrays[name] = array
            self._keys[tensor] = self._by_content[content]
        return self._keys[tensor]

    def digest(self) -> str:
        """Of every array's name, type, shape and contents."""
        return hashlib.sha256(repr(self._by_content).encode()).hexdigest()

    def _unused(self, name: str) -> str:
        return name if name not in self.arrays else self._unused(f"{name}.{len(self.arrays)}")
