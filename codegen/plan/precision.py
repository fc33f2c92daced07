"""Which float32 tensors the 16-bit precisions store in 16 bits, and how each product is multiplied.

Large weights, the operands of products and what flows out of products are narrowed. Statistics,
masks, positions and angles are not, and neither is anything that the caller sees.
"""

import math
from collections.abc import Sequence, Set

import ml_dtypes
import numpy as np

from ..fuse.kernels import Fusion, Kernel
from ..ir.dtypes import DType
from ..ir.inline import is_view
from ..ir.paging import pieces
from ..ir.primitives import SENSITIVE
from ..ir.scalars import Apply, Cast, Const, Reinterpret
from ..ir.tensors import Call, Function, Input, Map, Origin, Result, Tensor, Weight
from ..ir.terms import Term, walk

NARROW = {"fp16": DType.FLOAT16, "bf16": DType.BFLOAT16}
LARGE_WEIGHT = 2**14


def choose_precision(fusion: Fusion, precision: str, kept: Set[Origin]) -> tuple[dict[Tensor, DType], dict[Call, str]]:
    """The tensors that are stored narrower than their type, and the `dot` setting of each multiplying call."""
    calls = {kernel.call: kernel for kernel in fusion.kernels if kernel.call and kernel.call.multiplies}
    own = {dtype: name for name, dtype in NARROW.items()} | {DType.INT8: "int8"}
    dots = {call: own.get(call.multiplies or DType.FLOAT32, "tf32x3") for call in calls}
    tensors = fusion.program.tensors()
    spared = _spared([kernel for kernel in fusion.kernels if not kept.isdisjoint(_computed(kernel))], tensors)
    free = {
        call: operands
        for call, kernel in calls.items()
        if call.multiplies is DType.FLOAT32 and spared.isdisjoint([kernel.result, *(operands := _operands(kernel))])
    }
    if precision not in NARROW:
        return {}, dots | dict.fromkeys(free if precision == "tf32" else (), precision)
    too_large = _beyond_range(tensors, float(ml_dtypes.finfo(NARROW[precision].numpy).max))
    wanted = _activations(tensors) | set(filter(_is_large_weight, tensors))
    for call, operands in free.items():
        if too_large.isdisjoint(operands):
            dots[call] = precision
            wanted.update(operands)
    wanted -= spared | too_large | _needed_exactly(tensors) | set(fusion.program.roots)
    wanted -= {tensor for tensor in tensors if _is_workspace(tensor)}
    narrowed = (each for each in wanted if each.dtype is DType.FLOAT32 and not isinstance(each.definition, Input))
    return dict.fromkeys(narrowed, NARROW[precision]), dots


def _operands(kernel: Kernel) -> list[Tensor]:
    return [source for hook in kernel.hooks.values() if hook.is_operand for source in hook.sources]


def _computed(kernel: Kernel) -> list[Origin]:
    """Its nodes, less those of the views that it only reads through."""
    results = [kernel.result, *(kernel.call.results.values() if kernel.call else ())]
    return [*kernel.own_origins, *(origin for tensor in results for origin in tensor.origins)]


def _spared(kernels: Sequence[Kernel], tensors: Sequence[Tensor]) -> set[Tensor]:
    """What these kernels write, any copies of that, and the weights that they read."""
    found = {tensor for kernel in kernels for tensor in kernel.writes}
    for tensor in tensors if found else ():
        if is_view(tensor) and found.issuperset(tensor.sources):
            found.add(tensor)
    return found | {tensor for kernel in kernels for tensor in kernel.reads if isinstance(tensor.definition, Weight)}


def _is_large_weight(tensor: Tensor) -> bool:
    return isinstance(tensor.definition, Weight) and tensor.rank > 1 and tensor.definition.array.size >= LARGE_WEIGHT


def _terms(tensor: Tensor) -> list[Term]:
    return list(walk(tensor.definition.body)) if isinstance(tensor.definition, Function) else []


def _is_product(tensor: Tensor) -> bool:
    return isinstance(tensor.definition, Result) and tensor.definition.call.multiplies is not None


def _is_workspace(tensor: Tensor) -> bool:
    """A kernel that takes no epilogue may compute in its result, as a recurrence or a scatter does."""
    return isinstance(tensor.definition, Result) and tensor.definition.call.tile is None


def _activations(tensors: Sequence[Tensor]) -> set[Tensor]:
    found: set[Tensor] = set()
    for tensor in tensors:
        if _is_product(tensor) or (isinstance(tensor.definition, Map) and not found.isdisjoint(tensor.sources)):
            found.add(tensor)
    return found


def _beyond_range(tensors: Sequence[Tensor], largest: float) -> set[Tensor]:
    """Tensors that a finite constant too large for the narrow type flows into, as far as an exponential."""
    found: set[Tensor] = set()
    for tensor in tensors:
        terms = _terms(tensor)
        if isinstance(tensor.definition, Weight) and tensor.dtype is DType.FLOAT32:
            magnitudes = map(np.abs, pieces(tensor.definition.array))
            large = any(((each > largest) & (each < math.inf)).any() for each in magnitudes)
        elif not terms or any(isinstance(term, Apply) and term.op == "exp" for term in terms):
            large = False
        else:
            constants = (abs(term.value) for term in terms if isinstance(term, Const) and term.dtype.is_float)
            large = not found.isdisjoint(tensor.sources) or any(largest < value < math.inf for value in constants)
        if large and tensor.dtype.is_float:
            found.add(tensor)
    return found


def _needed_exactly(tensors: Sequence[Tensor]) -> set[Tensor]:
    """What becomes an angle, a whole number or a code, back to the product that it came from."""
    found: set[Tensor] = set()
    for tensor in reversed(tensors):
        if (tensor in found and not _is_product(tensor)) or any(map(magnifies_error, _terms(tensor))):
            found.update(source for source in tensor.sources if source.dtype.is_float)
    return found


def magnifies_error(term: Term) -> bool:
    if isinstance(term, Cast):
        return term.value.dtype.is_float and (term.target.is_integer or term.target.is_coded)
    return isinstance(term, Reinterpret) or (isinstance(term, Apply) and term.op in SENSITIVE)
