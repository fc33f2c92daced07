"""The shapes of a call's outputs, from those of its inputs, whose sizes may be torch's symbols."""

import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

Size = int | torch.SymInt

_FUNCTIONS = {
    "__builtins__": {"int": int},
    "np": np,
    # Python's own would compare the symbols, and the compiled code would hold for that outcome only.
    "min": lambda *sizes: functools.reduce(torch.sym_min, sizes),
    "max": lambda *sizes: functools.reduce(torch.sym_max, sizes),
}


class _Dims(dict[str, Any]):
    """Those of `model.py`, worked out on demand. One that depends on data is a `NameError`."""

    def __init__(self, derived: Mapping[str, str]) -> None:
        super().__init__()
        self._derived = derived

    def __missing__(self, name: str) -> Any:
        self[name] = self.evaluate(self._derived[name])
        return self[name]

    def evaluate(self, expression: str) -> Any:
        return eval(expression, _FUNCTIONS, self)


def output_shapes(
    shapes: Mapping[str, Any], inputs: Sequence[Sequence[Size]], places: Sequence[int], unknown: Callable[[], Size]
) -> list[list[Size]]:
    """Those at these places. `shapes` is the manifest's, and `unknown` makes a size that only the call will tell."""
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode  # It imports SymPy, which is slow.

    dims = _Dims(shapes["derived"])
    for names, shape in zip(shapes["inputs"], inputs, strict=True):
        for name, size in zip(names, shape, strict=False):
            if name:
                dims.setdefault(name, size)

    @functools.cache
    def size_of(expression: str) -> Size:
        try:
            size: Size = dims.evaluate(expression)
        except (NameError, GuardOnDataDependentSymNode):
            return unknown()
        # The call will refuse inputs that give a negative size, and name the node.
        return max(size, 0) if isinstance(size, int) else size

    return [[*map(size_of, shapes["outputs"][place])] for place in places]


def named_shapes(manifest: Mapping[str, Any]) -> list[list[int | str | None]]:
    """Each input's, with a name for every dynamic axis: the file's, or else that of its dim in `model.py`."""
    return [
        [own if declared is None else declared for declared, own in zip_longest(entry["shape"] or (), dims)]
        for entry, dims in zip(manifest["inputs"], manifest["shapes"]["inputs"], strict=True)
    ]


def named_sizes(manifest: Mapping[str, Any], inputs: Sequence[Any]) -> dict[str, int]:
    """Those of one call's dynamic axes."""
    pairs = zip(named_shapes(manifest), inputs, strict=True)
    axes = (axis for names, each in pairs for axis in zip(names, getattr(each, "shape", ()), strict=False))
    return {name: size for name, size in axes if isinstance(name, str)}
