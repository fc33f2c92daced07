"""A sum of products by weights is one product, whose left operand is theirs side by side.

That saves a launch and a round trip through memory where a residual block has a projection as its shortcut.
"""

import operator
from collections.abc import Callable, Mapping, Sequence, Set
from functools import reduce
from itertools import accumulate

from ...kernels.costs import LAUNCH, PRODUCT_RATES, Work, busy_time
from ..ir.build import tabulate, weight
from ..ir.indexing import flatten
from ..ir.inline import has_complex_index, is_view
from ..ir.matmul import matmul_call
from ..ir.paging import concatenated
from ..ir.poly import Shape
from ..ir.program import Program
from ..ir.scalars import TRUE, Apply, Expr, less, number, where
from ..ir.tensors import Input, Load, Pointwise, Tensor, readers_of
from ..ir.terms import postorder
from ..ir.typical import typical
from .projections import Projection, joined_name, projection_of

DEPTH_STEP = 32
"""Each part's depth must be a multiple of this, so that the whole is loaded in vectors."""
CHOOSING = 0.1
"""The share that a product takes longer when its prologue chooses among tensors."""
MAX_PRODUCTS = 4
"""Each further choice would slow every load."""
MAX_STEPS = 32
"""How many additions and views a sum may be spelled with."""


def join_sums(program: Program) -> None:
    tensors, roots = program.tensors(), set(program.roots)
    readers, absorbed = readers_of(tensors), set[Tensor]()
    for tensor in reversed(tensors):
        if tensor not in absorbed and _is_addition(tensor):
            absorbed.update(_join(tensor, readers, roots))


def _is_addition(tensor: Tensor) -> bool:
    match tensor.definition:
        case Pointwise(body=Apply("add")):
            return tensor.dtype.is_float
    return False


def _join(total: Tensor, readers: Mapping[Tensor, list[Tensor]], roots: Set[Tensor]) -> list[Tensor]:
    """Rewrite the sum if it has several products among its terms, and return the steps that it took in."""
    own = total.definition
    assert isinstance(own, Pointwise)

    def is_private(load: Load) -> bool:
        is_alike = (load.tensor.numel, load.tensor.segment) == (total.numel, total.segment)
        return is_alike and load.guard is TRUE and len(readers[load.tensor]) == 1 and load.tensor not in roots

    terms, steps = _terms(own.body, is_private)
    loads = [term for term in terms if isinstance(term, Load) and is_private(term)]
    found = {load: each for load in loads if (each := projection_of(load.tensor)) and _can_join(each)}
    members, others = [*found.values()], [term for term in terms if term not in found]
    places = {flatten(load.indices, load.tensor.shape) for load in found}
    kinds = {(*each.extents, each.call.multiplies) for each in members}
    is_each_once = len(members) + len(others) == len(terms)
    if not (1 < len(members) <= MAX_PRODUCTS and len(places) == len(kinds) == 1 and is_each_once and _pays(members)):
        return []
    product = _joined(members).at(next(iter(found)).indices)
    total.definition = Pointwise(own.axes, reduce(operator.add, others, product))
    total.origins = (*(origin for step in steps for origin in step.origins), *total.origins)
    return steps


def _terms(total: Expr, is_private: Callable[[Load], bool]) -> tuple[list[Expr], list[Tensor]]:
    """Those of a sum, seen through the additions and views that only it reads; and those steps."""
    pending, terms, steps = [total], list[Expr](), list[Tensor]()
    while pending:
        match term := pending.pop():
            case Apply("add", parts):
                pending += reversed(parts)
            case Load(Tensor(definition=Pointwise() as own) as step) if is_private(term) and _passes_on(term, steps):
                steps.append(step)
                pending.append(own(term.indices))
            case _:
                terms.append(term)
    return terms, steps


def _passes_on(load: Load, steps: Sequence[Tensor]) -> bool:
    return (
        len(steps) < MAX_STEPS and (is_view(load.tensor) or _is_addition(load.tensor)) and not has_complex_index(load)
    )


def _can_join(projection: Projection) -> bool:
    """A single row has a kernel of its own, and the caller's tensors may lie in another order than activations do."""
    call, left = projection.call, projection.call.hooks["a"]
    _, rows, depth = left.extents
    if call.kernel != "matmul" or call.takes_codes or rows == 1 or not isinstance(depth, int) or depth % DEPTH_STEP:
        return False
    moved = postorder(left.sources, _moved_from)
    return not any(isinstance(each.definition, Input) for each in moved)


def _moved_from(tensor: Tensor) -> Sequence[Tensor]:
    """Its sources, if it only picks their elements, as a view, a pad or a concatenation does."""
    match tensor.definition:
        case Pointwise(body=Load() | Apply("where")):
            return tensor.sources
    return ()


def _depth(projection: Projection) -> int:
    return len(projection.rows("b").T)


def _pays(members: Sequence[Projection]) -> bool:
    results, depth = typical(members[0].raw.numel), sum(map(_depth, members))
    whole = Work(2 * members[0].width * depth, product_time=2 * results * depth / PRODUCT_RATES["fp16"])
    return (len(members) - 1) * (LAUNCH + busy_time(Work(4 * results))) > CHOOSING * busy_time(whole)


def _joined(members: Sequence[Projection]) -> Tensor:
    first, ends = members[0], [*accumulate(map(_depth, members))]

    def side_by_side(index: Shape, place: int = 0, guard: Expr = TRUE) -> Expr:
        (row, col), own = index, members[place].call.hooks["a"]
        at = 0, row, col - (ends[place] - _depth(members[place]))
        if place + 1 == len(members):
            return own(at, guard)
        before, after = less(col, ends[place]), number(col) >= ends[place]
        return where(before, own(at, guard & before), side_by_side(index, place + 1, guard & after))

    (rows, width), name = first.extents, joined_name([member.weights["b"].name for member in members])
    left = tabulate((rows, ends[-1]), first.call.multiplies, side_by_side)
    right = weight(concatenated([member.rows("b").T for member in members]).T, name)
    product = matmul_call(left, right, (1, rows, width, ends[-1]), first.raw.shape)
    product.origins = tuple(origin for member in members for origin in member.raw.origins)
    left.segment = product.segment = first.raw.segment
    return product
