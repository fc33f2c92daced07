"""The arrays of a package's weight file, each stored once."""

import hashlib
from collections.abc import Hashable

from ..ir.tensors import Tensor, Weight
from ..names import printable
from ..plan.memory import MemoryPlan
from .weight_file import StoredWeight

MAX_KEY_LENGTH = 200


class WeightFile:
    def __init__(self, memory: MemoryPlan) -> None:
        self.memory = memory
        self.arrays: dict[str, StoredWeight] = {}
        self.aliases: dict[str, str] = {}
        """Further names of stored arrays. A layer finds its weights by name, even those that equal another's."""
        self._contents: dict[Tensor, Hashable] = {}
        self._by_content: dict[Hashable, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.arrays or name in self.aliases

    def content(self, tensor: Tensor) -> Hashable:
        """Equal for tied weights."""
        if tensor not in self._contents:
            stored, digest = self._stored(tensor), hashlib.sha256()
            for chunk in stored.chunks():
                digest.update(chunk)
            self._contents[tensor] = stored.dtype.storage.numpy.name, stored.shape, digest.digest()
        return self._contents[tensor]

    def add(self, name: str, tensor: Tensor) -> None:
        """Let the weight be found by a name that is not yet taken."""
        if (first := self._by_content.setdefault(self.content(tensor), name)) == name:
            self.arrays[name] = self._stored(tensor)
        else:
            self.aliases[name] = first

    def key(self, tensor: Tensor) -> str:
        """The name that the weight is stored under: its own, unless it has been added under another."""
        if self.content(tensor) not in self._by_content:
            name = plain_key(tensor.name)
            while name in self:
                name += f".{len(self.arrays)}"
            self.add(name, tensor)
        return self._by_content[self.content(tensor)]

    def digest(self) -> str:
        """Of every array's name, type, shape and contents."""
        return hashlib.sha256(repr(self._by_content).encode()).hexdigest()

    def _stored(self, tensor: Tensor) -> StoredWeight:
        assert isinstance(tensor.definition, Weight)
        return StoredWeight(tensor.definition.array, self.memory.dtype(tensor))


def plain_key(name: str) -> str:
    # The format keeps `__metadata__` for itself.
    return printable(name[:MAX_KEY_LENGTH]).strip("_") or "constant"
