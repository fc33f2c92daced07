"""Which float32 tensors the 16-bit precisions store in 16 bits, and how each product is multiplied.

Large weights, the operands of products and what flows out of products are narrowed, unless their size or their use
needs float32. Both are read off the graph as it was before fusion, so neither depends on which tensors are stored.
"""

from collections.abc import Iterator, Mapping, Sequence, Set

from ..fuse.kernels import Fusion, Kernel
from ..fuse.profit import gathered_from, only_moves
from ..ir.dtypes import DType
from ..ir.exactness import angles_in, bodies_of, float_operands, rounded_in, upstream
from ..ir.inline import is_view
from ..ir.magnitudes import Magnitudes
from ..ir.matmul import is_in_parts
from ..ir.scalars import Apply, Expr
from ..ir.tensors import (
    Input,
    KernelCall,
    Origin,
    Pointwise,
    Result,
    Tensor,
    Weight,
    after_products,
    in_order,
    is_product,
    is_sum_of_codes,
    readers_of,
)
from ..ir.terms import Term, postorder, walk

NARROW = {"fp16": DType.FLOAT16, "bf16": DType.BFLOAT16}
OPERAND_TYPES = NARROW | {"int8": DType.INT8, "fp8": DType.FLOAT8_E4M3FN}
"""The `dot` settings under which tensor cores take operands of some type as they are, with that type."""
LARGE_WEIGHT = 2**14
MAX_EXACT_DEPTH = 4
"""How many products in a row may be kept in float32 for the sake of an angle, a rounding or a logarithm after them.

That covers positions, coordinates and filter banks. What comes out of a deeper network has that network's error anyway.
"""

_SINGULAR_OPERAND = {"log": 0, "sqrt": 0, "pow": 0, "div": 1}
"""The operand whose small values these primitives magnify."""
_PROPORTIONAL = frozenset({"add", "sub", "mul", "div", "neg", "abs", "minimum", "maximum", "where"})


def choose_precision(
    fusion: Fusion, precision: str, kept: Set[Origin]
) -> tuple[dict[Tensor, DType], dict[KernelCall, str]]:
    """The tensors that are stored narrower than their type, and the `dot` setting of each multiplying call."""
    calls = {kernel.call: kernel for kernel in fusion.kernels if kernel.call and kernel.call.multiplies}
    dots, tensors = {call: _own_dot(call) for call in calls}, fusion.program.tensors()
    if precision == "fp32":
        # Float8 tensor cores add with fewer bits than `fp32` promises, and those for float16 do not.
        return {}, dots | dict.fromkeys(_wide_float8_products(dots, tensors), "fp8_in_fp16")
    spared = _spared([kernel for kernel in fusion.kernels if not kept.isdisjoint(_computed(kernel))], tensors)
    singular = upstream(tensors, _singular_operands, _proportional_operands)
    exact_cones = _exact_cones(tensors, singular)
    free = [
        call
        for call, kernel in calls.items()
        if call.multiplies is DType.FLOAT32
        and spared.isdisjoint([kernel.result, *_operands(kernel)])
        and exact_cones.isdisjoint(call.results.values())
    ]
    if precision not in NARROW:
        return {}, dots | dict.fromkeys(free, precision)
    magnitudes = Magnitudes(tensors, NARROW[precision])
    narrow_dots = {call: precision for call in free if not magnitudes.operands_out_of_range(call)}
    operands, only_multiplied = _multiplied(tensors, narrow_dots)
    activations = after_products(tensors, lambda tensor: isinstance(tensor.definition, Pointwise))
    wanted = activations | set(filter(_is_large_weight, tensors)) | operands
    unchanged = spared | set(fusion.program.roots)
    wanted -= unchanged | singular | exact_cones | fusion.exactness.exact | _unscaled(tensors)
    narrowed = {
        tensor
        for tensor in wanted
        if tensor.dtype is DType.FLOAT32
        and not (isinstance(tensor.definition, Input) or _is_workspace(tensor) or is_in_parts(tensor))
        and not magnitudes.is_out_of_range(tensor)
        and (tensor in only_multiplied or not magnitudes.is_amplified(tensor))
    }
    # What is gathered from a narrowed table has no bits to lose.
    narrowed |= {tensor for tensor in tensors if gathered_from(tensor) in narrowed} - unchanged
    return dict.fromkeys(narrowed, NARROW[precision]), dots | narrow_dots


def _own_dot(call: KernelCall) -> str:
    """The setting that the types in the model ask for."""
    return next((dot for dot, dtype in OPERAND_TYPES.items() if dtype is call.multiplies), "tf32x3")


def _wide_float8_products(dots: Mapping[KernelCall, str], tensors: Sequence[Tensor]) -> Iterator[KernelCall]:
    """Those whose scaled sums have more than 16 bits in the model."""
    if "fp8" not in dots.values():
        return
    readers, unscaled = readers_of(tensors), _unscaled(tensors)
    for call in (call for call, dot in dots.items() if dot == "fp8"):
        after = postorder(call.results.values(), lambda tensor: readers[tensor] if tensor in unscaled else ())
        scaled = [tensor for tensor in after if tensor not in unscaled]
        if not scaled or any(tensor.dtype.bits > 16 for tensor in scaled):
            yield call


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


def _is_workspace(tensor: Tensor) -> bool:
    """A kernel that takes no epilogue may compute in its result, as a recurrence or a scatter does."""
    return isinstance(tensor.definition, Result) and tensor.definition.call.tile is None


def _unscaled(tensors: Sequence[Tensor]) -> set[Tensor]:
    """The sums of 8-bit codes, which are far outside float16's range until they are scaled."""
    found: set[Tensor] = set()
    for tensor in tensors:
        follows = isinstance(tensor.definition, Pointwise) and not found.isdisjoint(tensor.sources)
        if is_sum_of_codes(tensor) or (follows and not _scales(tensor)):
            found.add(tensor)
    return found


def _scales(tensor: Tensor) -> bool:
    applied = (term for term in walk(*bodies_of(tensor)) if isinstance(term, Apply) and term.dtype.is_float)
    return any(term.op in ("mul", "div") for term in applied)


def _multiplied(tensors: Sequence[Tensor], calls: Mapping[KernelCall, str]) -> tuple[set[Tensor], set[Tensor]]:
    """The operands of these calls, seen through any movement; and those of them that nothing else reads.

    A call would round the latter as it loads them, so to store them rounded changes nothing.
    """
    readers = readers_of(tensors)
    operands: set[Tensor] = set()
    exclusive: set[Tensor] = set()

    def multiplies(reader: Tensor, tensor: Tensor, onward: Set[Tensor]) -> bool:
        if isinstance(reader.definition, Result) and (call := reader.definition.call) in calls:
            return any(hook.is_operand and tensor in hook.sources for hook in call.hooks.values())
        return reader in onward and isinstance(reader.definition, Pointwise) and only_moves(reader)

    for tensor in reversed(tensors):
        if any(multiplies(reader, tensor, operands) for reader in readers[tensor]):
            operands.add(tensor)
            if all(multiplies(reader, tensor, exclusive) for reader in readers[tensor]):
                exclusive.add(tensor)
    return operands, exclusive


def _fine_bodies(tensor: Tensor) -> list[Expr]:
    """Its expressions, unless a quantizer or a Cast leaves it 8 bits, whose steps are coarser than the error of 16."""
    return [] if tensor.dtype.bits <= 8 and tensor.dtype is not DType.BOOL else bodies_of(tensor)


def _singular_operands(tensor: Tensor) -> list[Expr]:
    """What it takes the logarithm or a root of, or divides by. There, a value that underflows is a large error."""
    applied = (term for term in walk(*_fine_bodies(tensor)) if isinstance(term, Apply) and term.dtype.is_float)
    return [term.args[_SINGULAR_OPERAND[term.op]] for term in applied if term.op in _SINGULAR_OPERAND]


def _proportional_operands(term: Term) -> list[Expr]:
    """Those that are small where the term is. Not so for a square, which underflows long before its root does."""
    if isinstance(term, Apply) and (term.op not in _PROPORTIONAL or (term.op == "mul" and len(set(term.args)) == 1)):
        return []
    return float_operands(term)


def _exact_cones(tensors: Sequence[Tensor], singular: Set[Tensor]) -> set[Tensor]:
    """The shallow products whose error a later operator would magnify, with all that they read."""

    def magnified(tensor: Tensor) -> list[Expr]:
        return [*angles_in(*_fine_bodies(tensor)), *rounded_in(*_fine_bodies(tensor))]

    depths: dict[Tensor, int] = {}
    for tensor in tensors:
        depths[tensor] = is_product(tensor) + max((depths[source] for source in tensor.sources), default=0)
    reached = singular | upstream(tensors, magnified)
    return set(in_order(each for each in reached if is_product(each) and depths[each] <= MAX_EXACT_DEPTH))
