"""Which floats a model decides by: those that it compares, sorts or rounds, or takes as an angle.

A decision magnifies the least difference, so such a value must have the same bits wherever it is computed or stored.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import permutations

from .quantizers import QUANTIZERS, is_coarse
from .scalars import Apply, Cast, Const, Expr, Reinterpret, const, is_const
from .tensors import (
    ACCUMULATIONS,
    Function,
    Load,
    Pointwise,
    Reduce,
    Reduction,
    Result,
    Tensor,
    WindowReduction,
    after_products,
    is_product,
    is_sum,
)
from .terms import Term, postorder, subterms, walk

ROUNDINGS = frozenset({"floor", "ceil", "rint", "rem", *QUANTIZERS})
PERIODIC = frozenset({"sin", "cos", "tan"})
_COMPARISONS = frozenset({"eq", "ne", "lt", "ge"})
_SELECTIONS = frozenset({"where", "minimum", "maximum", "neg", "abs"})
"""Their result is one of their operands, up to its sign."""
_SORTING_KERNELS = frozenset({"topk", "sort_rows", "nms", "tree_ensemble"})
"""They compare their operands, with each other or with thresholds."""

Operands = Callable[[Term], Sequence[Expr]]


@dataclass(frozen=True)
class Exactness:
    exact: set[Tensor]
    """What a decision reads, and all that leads up to that since the last product."""
    rounded: set[Tensor]
    """The 16-bit tensors whose own values reach a decision. They are rounded even where they are not stored."""
    noisy: set[Tensor]
    """What follows a product, under a 16-bit precision. There an 8-bit quantizer is no decision, but one more error."""


def find_exactness(tensors: Sequence[Tensor], *, is_narrowed: bool) -> Exactness:
    noisy = after_products(tensors) if is_narrowed else set()

    def decided(tensor: Tensor) -> list[Expr]:
        return [*_sorted_by(tensor), *decided_in(*bodies_of(tensor), with_coarse=tensor not in noisy)]

    exact, extremes = upstream(tensors, decided), find_extremes(tensors)

    def may_copy(tensor: Tensor) -> bool:
        return not (is_product(tensor) or is_sum(tensor))

    def taken_as_is(tensor: Tensor) -> list[Expr]:
        """A copy, such as a maximum, may be stored in 16 bits and then meet its source."""
        bodies = bodies_of(tensor)
        whole = bodies if tensor in exact and may_copy(tensor) else _sorted_by(tensor)
        shifts = _shifts_in(bodies, _loads_of(extremes, *bodies))
        shifted = (value for value, extreme in shifts if _is_16_bit(extreme))
        return [*whole, *rounded_in(*bodies), *compared_in(*bodies), *shifted]

    return Exactness(exact, set(filter(_has_spare_bits, upstream(tensors, taken_as_is, _selected, may_copy))), noisy)


def find_extremes(tensors: Sequence[Tensor]) -> set[Tensor]:
    """The tensors that may hold a reduction's maximum or minimum. `tensors` are `in_order`."""
    found: set[Tensor] = set()
    for tensor in tensors:
        match tensor.definition:
            case Reduce() if not is_sum(tensor):
                found.add(tensor)
            case Pointwise(body=body) if _is_extreme(body, _loads_of(found, body)):
                found.add(tensor)
    return found


def bodies_of(tensor: Tensor) -> list[Expr]:
    definition = tensor.definition
    if isinstance(definition, Result):
        return [hook.body for hook in definition.call.hooks.values()]
    return [definition.body] if isinstance(definition, Function) else []


def float_operands(term: Term) -> list[Expr]:
    return [part for part in subterms(term) if isinstance(part, Expr) and part.dtype.is_float]


def upstream(
    tensors: Sequence[Tensor],
    starts: Callable[[Tensor], Iterable[Expr]],
    operands: Operands = float_operands,
    goes_through: Callable[[Tensor], bool] = lambda tensor: not is_product(tensor),
) -> set[Tensor]:
    """The tensors that flow into the `starts` of any tensor, by way of `operands`. `tensors` are `in_order`."""
    found: set[Tensor] = set()
    for tensor in reversed(tensors):
        roots = [*starts(tensor), *(bodies_of(tensor) if tensor in found and goes_through(tensor) else ())]
        found.update(
            term.tensor for term in postorder(roots, operands) if isinstance(term, Load) and term.dtype.is_float
        )
    return found


def decided_in(*bodies: Expr, with_coarse: bool) -> list[Expr]:
    """The floats that these expressions decide by. No rounding of an ordinary value makes it infinite."""
    rounded = rounded_in(*bodies, with_coarse=with_coarse)
    return [*rounded, *angles_in(*bodies), *compared_in(*bodies, with_infinity=False)]


def rounded_in(*bodies: Expr, with_coarse: bool = True) -> Iterator[Expr]:
    """The floats that become whole numbers, remainders or codes. `with_coarse` counts those of 8-bit quantizers."""
    for term in walk(*bodies):
        match term:
            case Apply() | Cast() if not with_coarse and is_coarse(term.value if isinstance(term, Cast) else term):
                pass
            case Cast(value, target) if value.dtype.is_float and (target.is_integer or target.is_coded):
                yield value
            case Reinterpret(value) if value.dtype.is_float:
                yield value
            case Apply(op, args, dtype) if op in ROUNDINGS and dtype.is_float:
                yield from args


def angles_in(*bodies: Expr) -> list[Expr]:
    return [term.args[0] for term in walk(*bodies) if isinstance(term, Apply) and term.op in PERIODIC]


def compared_in(*bodies: Expr, with_infinity: bool = True) -> Iterator[Expr]:
    """A test for NaN does not count, and neither does that of a rectifier such as LeakyRelu, whose arms meet at 0."""
    applied = [term for term in walk(*bodies) if isinstance(term, Apply)]
    rectifiers = {term.args[0] for term in applied if _is_rectifier(term)}
    for term in applied:
        if term.op not in _COMPARISONS or not term.args[0].dtype.is_float or term in rectifiers:
            continue
        has_infinity = any(isinstance(arg, Const) and math.isinf(arg.value) for arg in term.args)
        if term.args[0] is not term.args[1] and (with_infinity or not has_infinity):
            yield from term.args


def computes(*values: Expr) -> bool:
    """Whether they take any arithmetic on floats, whose last bit can depend on how a kernel is compiled."""
    return any(
        (isinstance(term, Apply) and term.dtype.is_float and term.op not in _SELECTIONS) or _sums_window(term)
        for term in postorder(values, float_operands)
    )


def may_contract(root: Term) -> bool:
    """Whether a compiler could merge one of its products with a sum into a fused multiply-add."""
    return may_end_in_product(*addends_in(root))


def shifts_product_by_extreme(root: Term, loads: Set[Term]) -> bool:
    """Whether it takes an extreme, its own or one that it `loads`, from a product, as a softmax of scaled logits does.

    A fused multiply-add would leave the product's rounding error in place of 0, which is huge in a masked row.
    """
    return may_end_in_product(*(value for value, _ in _shifts_in([root], loads)))


def addends_in(*roots: Term) -> set[Term]:
    """The floats that these terms add up, seen through casts and selections."""
    sums = [term for term in walk(*roots) if _adds_floats(term)]
    return set(postorder((part for term in sums for part in float_operands(term)), _selected))


def may_end_in_product(*values: Term) -> bool:
    """A quotient or a function such as exp may do so too."""
    never_products = _SELECTIONS | ROUNDINGS | {"add", "sub"}
    return any(isinstance(term, Apply) and term.op not in never_products for term in postorder(values, _selected))


def _adds_floats(term: Term) -> bool:
    if isinstance(term, Reduction | WindowReduction):
        return term.kind == "sum" and term.dtype.is_float
    return isinstance(term, Apply) and term.op in ("add", "sub") and term.dtype.is_float


def _sums_window(term: Term) -> bool:
    return isinstance(term, WindowReduction) and _adds_floats(term)


def _shifts_in(roots: Sequence[Term], loads: Set[Term]) -> list[tuple[Expr, Expr]]:
    """Each value that a maximum or a minimum is taken from, with that extreme."""
    sums = (term for term in walk(*roots) if isinstance(term, Apply) and _adds_floats(term))
    pairs = (pair for term in sums for pair in permutations(term.args, 2))
    return [(value, other) for value, other in pairs if _is_extreme(other, loads)]


def _is_16_bit(value: Expr) -> bool:
    loaded = (term.tensor.dtype for term in postorder([value], _selected) if isinstance(term, Load))
    return any(dtype is not dtype.compute for dtype in loaded)


def _loads_of(tensors: Set[Tensor], *bodies: Expr) -> set[Term]:
    return {term for term in walk(*bodies) if isinstance(term, Load) and term.tensor in tensors}


def _is_extreme(value: Expr, loads: Set[Term]) -> bool:
    return any(
        term in loads or (isinstance(term, Reduction) and term.kind not in ACCUMULATIONS)
        for term in postorder([value], _selected)
    )


def _is_rectifier(term: Apply) -> bool:
    match term:
        case Apply("where", (Apply("lt", (x, zero)), _, otherwise)):
            return x is otherwise and is_const(zero, 0)
    return False


def _sorted_by(tensor: Tensor) -> list[Expr]:
    definition = tensor.definition
    return bodies_of(tensor) if isinstance(definition, Result) and definition.call.kernel in _SORTING_KERNELS else []


def _selected(term: Term) -> list[Expr]:
    is_selection = isinstance(term, Cast) or (isinstance(term, Apply) and term.op in _SELECTIONS)
    picks_from_window = isinstance(term, WindowReduction) and term.kind != "sum"
    return float_operands(term) if is_selection or picks_from_window else []


def _has_spare_bits(tensor: Tensor) -> bool:
    """Whether a kernel that computes it, in float32, may hold more bits of it than its type has."""
    dtype, definition = tensor.dtype, tensor.definition
    if dtype is dtype.compute or not isinstance(definition, Pointwise):
        return dtype is not dtype.compute and isinstance(definition, Result)

    def fits(term: Term) -> bool:
        match term:
            case Load(source):
                return source.dtype is dtype
            case Cast(target=target):
                return target is dtype
            case Const(value):
                return const(value, dtype) is term
        return isinstance(term, Apply) and term.op in _SELECTIONS

    chosen = postorder([definition.body], lambda term: float_operands(term) if isinstance(term, Apply) else ())
    return not all(map(fits, chosen))
