"""An expression over weights alone becomes a weight, unless that would make the weights larger."""

from ..ir.build import copy, weight
from ..ir.evaluate import evaluate, is_static
from ..ir.program import Program
from ..ir.tensors import Reduce, Tensor, Weight, in_order
from .pack import can_pack

SMALL_WEIGHT_BYTES = 2**12
PADDING = 1 / 8
"""The share by which a weight may grow all the same, to be aligned."""
LARGEST_SCRATCH = 2**24
"""How many elements a step of the evaluation may have, beyond a few times those of the weights."""


def fold_constants(program: Program) -> None:
    tensors, roots = program.tensors(), set(program.roots)
    constant: set[Tensor] = set()
    for tensor in tensors:
        if constant.issuperset(tensor.sources) and is_static(tensor):
            constant.add(tensor)
    # Readers come first, so that only the last tensor of a constant chain is evaluated.
    needed = set(roots)
    for tensor in reversed(tensors):
        if tensor in needed and tensor in constant and not isinstance(tensor.definition, Weight):
            _fold(tensor, must_be_computed=tensor in roots)
        if tensor in needed:
            needed.update(tensor.sources)


def _fold(tensor: Tensor, *, must_be_computed: bool) -> None:
    steps = in_order([tensor])
    weights = [step for step in steps if isinstance(step.definition, Weight)]
    stored = sum(map(_bytes, weights))
    if not weights or _bytes(tensor) > max(stored * (1 + PADDING), SMALL_WEIGHT_BYTES):
        return
    if max(map(_scratch, steps)) > LARGEST_SCRATCH + max(stored, _elements(tensor)):
        return
    folded = weight(evaluate(tensor), max(weights, key=_bytes).name)
    if must_be_computed:
        tensor.definition = copy(folded).definition
    else:
        tensor.definition, tensor.name = folded.definition, folded.name


def _elements(tensor: Tensor) -> int:
    assert isinstance(tensor.numel, int)
    return tensor.numel


def _bytes(tensor: Tensor) -> int:
    return _elements(tensor) * (tensor.dtype.bits if can_pack(tensor.dtype) else 8 * tensor.dtype.numpy.itemsize) // 8


def _scratch(tensor: Tensor) -> int:
    elements = tensor.numel * (tensor.definition.length if isinstance(tensor.definition, Reduce) else 1)
    assert isinstance(elements, int)
    return elements
