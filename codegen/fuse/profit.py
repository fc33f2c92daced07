"""What is worth fusing: how much work inlining a pointwise tensor would repeat."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...kernels.costs import LAUNCH, Work, busy_time
from ..ir.bounds import at_most
from ..ir.exactness import PERIODIC, bodies_of, may_end_in_product
from ..ir.inline import is_view
from ..ir.poly import Size
from ..ir.primitives import PRIMITIVES
from ..ir.quantizers import is_quantizer
from ..ir.scalars import Apply, Cast, Expr
from ..ir.tensors import Input, Load, Lookup, Pointwise, Reduce, Tensor, Weight, WindowReduction, call_of, repeats
from ..ir.terms import Term, postorder, subterms, walk
from ..ir.typical import typical

# Work is counted in additions for each element. A memory-bound kernel can do this much at no cost.
SPARE_WORK = 32
# The work that several readers may each repeat, to save one launch and a trip through memory.
SHARED_WORK = 8
# A call waits for the last kernel that checks indices, so a Gather is inlined into at most this many kernels.
MAX_INDEX_CHECK_COPIES = 2
# With more inlined tensors (steps) or operands than these, a kernel is slow to compile and short of registers.
MAX_STEPS = 256
MAX_OPERANDS = 48
# A reduction counts as this many steps, as each pass along a long row repeats the steps before it.
REDUCTION_STEPS = 16
# The work that a tap takes more, where each place of a window makes its own loads.
UNSHARED_TAP = 4
# And what a function with branches takes more in an epilogue.
STALL = 100
_BRANCHING = PERIODIC | {"pow", "rem"}


class Chain(NamedTuple):
    """A pointwise tensor, with all the pointwise tensors that it reads inlined."""

    work: int
    streams: int
    """How many loads of its own size it makes."""
    follows_kernel: bool
    """Whether it reads a reduction or a call, whose kernel could compute it at no cost."""
    on_weights_alone: bool
    checks_indices: bool = False
    host: Tensor | None = None
    """The reduction or the call of its own size that it is computed from, if there is just one."""


def measure_chains(tensors: Iterable[Tensor]) -> dict[Tensor, Chain]:
    chains: dict[Tensor, Chain] = {}
    as_read: dict[Tensor, Chain] = {}
    for tensor in tensors:
        chain = as_read[tensor] = chains[tensor] = _chain(tensor, as_read)
        if is_quantizer(tensor) and not chain.on_weights_alone:
            # If anything is to be stored, its codes are the smallest, so its readers count as if they were.
            as_read[tensor] = Chain(0, 1, False, False, chain.checks_indices)
    return chains


def _chain(tensor: Tensor, chains: Mapping[Tensor, Chain]) -> Chain:
    definition = tensor.definition
    if not isinstance(definition, Pointwise):
        is_weight = isinstance(definition, Weight)
        is_kernel = not (is_weight or isinstance(definition, Input))
        return Chain(0, 1, is_kernel, is_weight, host=tensor if is_kernel else None)
    loads = [term for term in walk(definition.body) if isinstance(term, Load)]
    sources = [load.tensor for load in loads for _ in range(repeats(load))]
    large = [source for source in sources if not _is_broadcast(source, tensor)]
    hosts = {host for source in sources if source.numel == tensor.numel and (host := chains[source].host)}
    # The counts are of a tree, which can double at each step, so they stop once they are too large to matter.
    return Chain(
        min(work_of(definition.body) + sum(chains[source].work for source in sources), SPARE_WORK + 1),
        min(sum(chains[source].streams for source in large), 2),
        any(chains[source].follows_kernel for source in sources),
        all(chains[source].on_weights_alone for source in sources),
        any(isinstance(term, Lookup) and term.checker for term in walk(definition.body))
        or any(chains[source].checks_indices for source in sources),
        hosts.pop() if len(hosts) == 1 else None,
    )


def _is_broadcast(source: Tensor, reader: Tensor) -> bool:
    return source.numel != reader.numel and at_most(source.numel, reader.numel)


def work_of(*bodies: Expr) -> int:
    """The arithmetic for each element, counted in additions."""

    def cost(term: Term) -> int:
        return PRIMITIVES[term.op].cost if isinstance(term, Apply) else isinstance(term, Cast | WindowReduction)

    return sum(cost(term) * repeats(term) for term in walk(*bodies))


def steps_of(definition: Pointwise) -> int:
    """What inlining adds to a kernel's size. Loads count, as Triton's compile time grows with their square."""
    return max(1, sum(repeats(term) for term in walk(definition.body) if isinstance(term, Load | Lookup)) - 1)


def only_moves(tensor: Tensor) -> bool:
    """Whether it picks its elements by their index alone, as a view, a pad or a concatenation does.

    It may compare that index with a length that each sample has, which takes a tile just one more load.
    """
    own = tensor.definition
    assert isinstance(own, Pointwise)
    roots: list[Term] = [own.body]
    terms = list(postorder(roots, lambda term: () if isinstance(term, Lookup) else subterms(term)))
    lookups = [term for term in terms if isinstance(term, Lookup)]
    places = walk(*(index for term in terms if isinstance(term, Load) for index in term.indices))
    if any(term in places or tensor.rank < 3 or not term.free <= {own.axes[0]} for term in lookups):
        return False
    steps = (term for term in terms if not (_is_choice(term) or term in lookups))
    computes = any(isinstance(part, Load) for term in steps for part in subterms(term))
    return (
        not (computes or any(isinstance(term, WindowReduction) for term in terms)) and work_of(own.body) <= SPARE_WORK
    )


def _is_choice(term: object) -> bool:
    return isinstance(term, Apply) and term.op == "where" and not isinstance(term.args[0], Load)


def gathered_from(tensor: Tensor) -> Tensor | None:
    """The table, if the tensor is a plain Gather: it copies elements of a weight or an input, as an embedding does."""
    body = tensor.definition.body if isinstance(tensor.definition, Pointwise) else None
    if not isinstance(body, Load) or is_view(tensor) or body.tensor.dtype is not tensor.dtype:
        return None
    return body.tensor if isinstance(body.tensor.definition, Weight | Input) else None


def is_embedding(tensor: Tensor, chain: Chain) -> bool:
    """Whether it is a Gather, or a sum of some, that has the same bits whether it is stored or inlined."""
    if not chain.checks_indices or is_view(tensor):
        return False
    is_unrounded = tensor.dtype is tensor.dtype.compute and not may_end_in_product(*bodies_of(tensor))
    return is_unrounded or gathered_from(tensor) is not None


def _narrows(tensor: Tensor) -> bool:
    """Whether it only gives a smaller type to what a generated kernel or a recurrence computes, as a pool's does."""
    source = tensor.sources[0] if is_view(tensor) else None
    if source is None or source.dtype.bits <= tensor.dtype.bits:
        return False
    return isinstance(source.definition, Pointwise | Reduce) or call_of(source, "recurrent") is not None


def outweighs_storing(tensor: Tensor, chain: Chain, evaluations: Size, *, needs_launch: bool) -> bool:
    """Whether to compute the tensor that often takes longer than to store it. Waiting for memory hides about half."""
    repeated = chain.work * (typical(evaluations) - typical(tensor.numel))
    return busy_time(Work(additions=repeated / 2)) > (LAUNCH if needs_launch else LAUNCH / 10)


def needs_own_loops(tensor: Tensor) -> bool:
    """Whether it is a window that gains more by sharing loads, which takes loops of its own, than storing it costs."""
    assert isinstance(tensor.definition, Pointwise)
    taps = sum(repeats(term) for term in walk(tensor.definition.body) if isinstance(term, WindowReduction))
    return _outweighs_round_trip(tensor, taps * UNSHARED_TAP)


def stalls_epilogue(tensor: Tensor) -> bool:
    """Whether it has a function that branches. An epilogue has too few warps to hide that."""
    assert isinstance(tensor.definition, Pointwise)
    applied = (term for term in walk(tensor.definition.body) if isinstance(term, Apply))
    calls = sum(term.op in _BRANCHING and term.dtype.is_float for term in applied)
    return _outweighs_round_trip(tensor, calls * STALL)


def _outweighs_round_trip(tensor: Tensor, work: int) -> bool:
    """Whether this much work for each element takes longer than storing and loading it.

    A dynamic tensor may be far larger than is typical, so the launch does not count for it.
    """
    if not work:
        return False
    count, launch = typical(tensor.numel), LAUNCH * isinstance(tensor.numel, int)
    return busy_time(Work(additions=count * work)) > launch + busy_time(Work(4 * count))


def why_not_inline(tensor: Tensor, chain: Chain, *, copies: int, repeated: bool, reread: bool) -> str | None:
    """Why a pointwise tensor should be stored, given how its readers would compute it; or None to inline it."""
    if reread and _narrows(tensor):
        return "a kernel reads it many times, and it has a smaller type than its source"
    if reread:
        if only_moves(tensor) or (chain.on_weights_alone and chain.work <= SPARE_WORK):
            return None
        return "its reader loads each element many times, which would repeat its work"
    if is_view(tensor):
        return None
    if copies > 1 and (chain.follows_kernel or chain.work > SHARED_WORK or chain.streams > 1):
        return "it has several readers, and each would repeat its work"
    if copies > MAX_INDEX_CHECK_COPIES and chain.checks_indices:
        return "it checks indices, which too many readers would each repeat"
    if repeated and chain.work > SPARE_WORK:
        return "it is broadcast, so its reader would repeat its work"
    return None
