"""An expression over weights alone becomes a weight, unless that would make the weights larger."""

from typing import Any

import numpy as np

from ..ir.build import copy, weight
from ..ir.evaluate import elements_of, evaluate, is_affordable, is_static
from ..ir.program import Program
from ..ir.scalars import Const, Expr
from ..ir.tensors import Load, Pointwise, Tensor, Weight, in_order
from ..ir.terms import expand
from ..limits import MAX_FOLDED_BYTES
from .pack import can_pack, is_packed_already

SMALL_WEIGHT_BYTES = 2**12
PADDING = 1 / 8
"""The share by which a weight may grow all the same, to be aligned."""
MAX_CHAIN_LENGTH = 128
"""A chain of constants is folded at least this often, as each of its readers evaluates it from the start."""


def fold_constants(program: Program) -> None:
    for tensor in program.tensors():
        _propagate_constants(tensor)
    tensors = program.tensors()
    folder = _Folder(tensors, set(program.roots))
    depths: dict[Tensor, int] = {}
    for tensor in tensors:
        if all(source in depths for source in tensor.sources) and is_static(tensor):
            depth = max((depths[source] + 1 for source in tensor.sources), default=0)
            if depth < MAX_CHAIN_LENGTH or folder.fold(tensor):
                depths[tensor] = depth % MAX_CHAIN_LENGTH
    # Readers come first, so that only the last tensor of a constant chain is evaluated.
    needed = set(folder.roots)
    for tensor in reversed(tensors):
        is_stored = isinstance(tensor.definition, Weight) or is_packed_already(tensor)
        if tensor in needed and tensor in depths and not is_stored:
            folder.fold(tensor)
        if tensor in needed:
            needed.update(tensor.sources)


def _propagate_constants(tensor: Tensor) -> None:
    """A scalar that exporters work out from a static extent, such as attention's scale, becomes its value."""

    def seen_through(term: Any) -> Expr | None:
        if isinstance(term, Load) and isinstance(formula := term.tensor.definition, Pointwise):
            return formula(term.indices, term.guard).to(term.tensor.dtype)
        return None

    definition = tensor.definition
    if isinstance(definition, Pointwise) and tensor.numel == 1 and not any(each.sources for each in tensor.sources):
        value = expand(definition.body, seen_through)
        tensor.definition = Pointwise(definition.axes, value) if isinstance(value, Const) else definition


class _Folder:
    def __init__(self, tensors: list[Tensor], roots: set[Tensor]) -> None:
        self.roots = roots
        # One weight can be folded in any number of ways, so there is a limit to all of them together.
        self._allowance = MAX_FOLDED_BYTES + 2 * sum(map(_bytes, _weights_among(tensors)))

    def fold(self, tensor: Tensor) -> bool:
        steps = in_order([tensor])
        weights = _weights_among(steps)
        largest = max(sum(map(_bytes, weights)) * (1 + PADDING), SMALL_WEIGHT_BYTES)
        if not weights or _bytes(tensor) > min(largest, self._allowance) or not is_affordable(steps):
            return False
        array = evaluate(tensor)
        sources = [each.definition.array for each in weights if isinstance(each.definition, Weight)]
        if not any(np.may_share_memory(array, source) for source in sources):
            self._allowance -= _bytes(tensor)
        folded = weight(array, max(weights, key=_bytes).name)
        if tensor in self.roots:
            tensor.definition = copy(folded).definition
        else:
            tensor.definition, tensor.name = folded.definition, folded.name
        return True


def _weights_among(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if isinstance(tensor.definition, Weight)]


def _bytes(tensor: Tensor) -> int:
    bits = tensor.dtype.bits if can_pack(tensor.dtype) else 8 * tensor.dtype.numpy.itemsize
    return elements_of(tensor.shape) * bits // 8
