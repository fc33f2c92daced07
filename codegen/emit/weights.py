"""The arrays of a package's weight file, each stored once."""

from ..ir.tensors import Tensor, Weight
from ..names import printable
from ..plan.memory import MemoryPlan
from .weight_file import StoredWeight, weights_id

MAX_KEY_LENGTH = 200


class WeightFile:
    def __init__(self, memory: MemoryPlan) -> None:
        self.memory = memory
        self.arrays: dict[str, StoredWeight] = {}
        self.aliases: dict[str, str] = {}
        """Further names of stored arrays. A layer finds its weights by name, even those that equal another's."""
        self._contents: dict[Tensor, StoredWeight] = {}
        self._distinct: dict[StoredWeight, StoredWeight] = {}
        """One object for equal weights, so that their contents are compared only once."""
        self._by_content: dict[StoredWeight, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.arrays or name in self.aliases

    def content(self, tensor: Tensor) -> StoredWeight:
        """Equal for tied weights."""
        if tensor not in self._contents:
            assert isinstance(tensor.definition, Weight)
            stored = StoredWeight.of(tensor.definition, self.memory.dtype(tensor))
            self._contents[tensor] = self._distinct.setdefault(stored, stored)
        return self._contents[tensor]

    def add(self, name: str, tensor: Tensor) -> None:
        """Let the weight be found by a name that is not yet taken."""
        if (first := self._by_content.setdefault(self.content(tensor), name)) == name:
            self.arrays[name] = self.content(tensor)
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
        return weights_id(self.arrays)


def plain_key(name: str) -> str:
    # The format keeps `__metadata__` for itself.
    return printable(name[:MAX_KEY_LENGTH]).strip("_") or "constant"
