"""A sum of products by weights is one product, whose left operand is theirs side by side.

That saves a launch and a round trip through memory where a residual block has a projection as its shortcut.
"""

import operator
from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache, partial, reduce
from itertools import accumulate

from ...kernels.costs import LAUNCH, PRODUCT_RATES, Work, busy_time
from ..ir.build import tabulate, weight
from ..ir.dtypes import DType
from ..ir.indexing import flatten
from ..ir.inline import has_complex_index, is_view
from ..ir.magnitudes import Magnitudes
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
"""Each product's depth must be a multiple of this, so that the whole is loaded in vectors."""
CHOOSING = 0.1
"""The share that a product takes longer when its prologue chooses among tensors."""
MAX_PRODUCTS = 4
"""Each further choice would slow every load."""
MAX_STEPS = 32
"""How many additions and views a sum may be spelled with."""


def join_sums(program: Program) -> None:
    tensors, roots = program.tensors(), set(program.roots)
    readers, seen = readers_of(tensors), set[Tensor]()
    # They take a pass over every weight, so they wait until they are needed.
    magnitudes = cache(partial(Magnitudes, tensors, DType.FLOAT16))
    for tensor in reversed(tensors):
        if tensor in seen or not _is_addition(tensor):
            continue
        found = _Sum(tensor, readers, roots)
        if len(found.products) < 2:
            seen.update(found.steps)
        elif found.is_one_product() and not any(_needs_float32(each, magnitudes) for each in found.products.values()):
            found.join()
            seen.update(found.steps)


def _needs_float32(projection: Projection, magnitudes: Callable[[], Magnitudes]) -> bool:
    """Beside other values, the plan would no longer see that an operand is too small for 16 bits."""
    call = projection.call
    return call.multiplies is DType.FLOAT32 and bool(magnitudes().operands_out_of_range(call))


def _is_addition(tensor: Tensor) -> bool:
    match tensor.definition:
        case Pointwise(body=Apply("add")):
            return tensor.dtype.is_float
    return False


class _Sum:
    """The terms of an addition, seen through the additions and views that only it reads."""

    def __init__(self, total: Tensor, readers: Mapping[Tensor, list[Tensor]], roots: Set[Tensor]) -> None:
        assert isinstance(total.definition, Pointwise)
        self._total, self._axes, self._readers, self._roots = total, total.definition.axes, readers, roots
        self.steps: list[Tensor] = []
        self.products: dict[Load, Projection] = {}
        self._others: list[Expr] = []
        pending = [total.definition.body]
        while pending:
            match term := pending.pop():
                case Apply("add", operands):
                    pending += reversed(operands)
                case Load(Tensor(definition=Pointwise() as own) as step) if self._passes_on(term):
                    self.steps.append(step)
                    pending.append(own(term.indices))
                case Load() if self._is_private(term) and (each := projection_of(term.tensor)) and _can_join(each):
                    self._others += [term] * (term in self.products)
                    self.products[term] = each
                case _:
                    self._others.append(term)

    def _is_private(self, load: Load) -> bool:
        tensor = load.tensor
        is_alike = (tensor.numel, tensor.segment) == (self._total.numel, self._total.segment)
        return is_alike and load.guard is TRUE and len(self._readers[tensor]) == 1 and tensor not in self._roots

    def _passes_on(self, load: Load) -> bool:
        is_step = is_view(load.tensor) or _is_addition(load.tensor)
        return is_step and self._is_private(load) and len(self.steps) < MAX_STEPS and not has_complex_index(load)

    def is_one_product(self) -> bool:
        """Whether its products have one shape, are each read once and at one place, and are quicker as one."""
        members = [*self.products.values()]
        places = {flatten(load.indices, load.tensor.shape) for load in self.products}
        kinds = {(*each.extents, each.call.multiplies) for each in members}
        is_each_once = self.products.keys().isdisjoint(self._others)
        return len(members) <= MAX_PRODUCTS and len(places) == len(kinds) == 1 and is_each_once and _pays(members)

    def join(self) -> None:
        total, product = self._total, _joined([*self.products.values()])
        value = reduce(operator.add, self._others, product.at(next(iter(self.products)).indices))
        origins = *(origin for step in self.steps for origin in step.origins), *total.origins
        total.definition = Pointwise(self._axes, value)
        if self._others:
            total.origins = origins
        else:  # It is now a view, which computes nothing.
            total.origins, product.origins = (), product.origins + origins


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
    return typical(projection.call.hooks["a"].extents[2])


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
