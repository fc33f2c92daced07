"""What a function must know besides its own terms."""

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from ...ir.exactness import computes, find_extremes, may_contract, shifts_product_by_extreme
from ...ir.gelu import exact_gelu
from ...ir.poly import Poly, Size
from ...ir.scalars import Apply, Parameter
from ...ir.tensors import Tensor
from ...ir.terms import Term, subterms, walk
from ...plan import Plan
from ...plan.access import Read
from ...plan.memory import MemoryPlan
from . import triton_syntax
from .axes import AxisNames, name_axes
from .indices import primitive


class Context(NamedTuple):
    """What every function of a model shares."""

    memory: MemoryPlan
    axes: AxisNames
    extents: Set[Size]
    """The dynamic sizes that launches are given anyway, each without its constant factor."""
    sequence_lengths: Set[Size]
    """The dynamic ones that attention takes."""
    extremes: Set[Tensor]
    """The tensors that may hold a reduction's maximum or minimum."""

    @staticmethod
    def of(plan: Plan) -> "Context":
        kernels = [launch.kernel for launch in plan.launches]
        sizes: list[object] = [size for kernel in kernels if kernel.call for size in kernel.call.settings.values()]
        sizes += [
            tensor.numel for kernel in kernels for tensor in kernel.writes if tensor not in plan.memory.outside_arena
        ]
        extents = {primitive(size) for size in sizes if isinstance(size, Poly)}
        calls = [kernel.call for kernel in kernels if kernel.call and kernel.call.kernel == "attention"]
        lengths = {
            size for call in calls for role in ("queries", "keys") if isinstance(size := call.settings[role], Poly)
        }
        return Context(plan.memory, name_axes(plan), extents, lengths, find_extremes(plan.program.tensors()))


class Rounding:
    """How carefully a function must round."""

    def __init__(
        self, roots: Sequence[Term], extremes: Set[Tensor], *, is_exact: bool, fast_math: bool = False
    ) -> None:
        own = _following(roots, lambda term: isinstance(term, Parameter)) if fast_math else set()
        self.quick = {term for term in own if triton_syntax.has_quick_form(term)}
        rough = _following(roots, self.quick.__contains__) if self.quick else set()
        self.quick |= {*filter(triton_syntax.is_quick_quantizer, rough)}
        self.gelus = {term: gelu for term in own if (gelu := exact_gelu(term))}
        # What follows from a kernel's own tile is computed nowhere else, and after a quick function no tie is exact.
        shared = (term for term in walk(*roots) if isinstance(term, Apply) and term not in own)
        self.is_exact = is_exact and (not self.quick or computes(*shared))
        loads: set[Term] = {term for term in walk(*roots) if isinstance(term, Read) and term.tensor in extremes}
        self.forbids_fma = any(
            may_contract(root) if self.is_exact else shifts_product_by_extreme(root, loads) for root in roots
        )


def _following(roots: Sequence[Term], is_source: Callable[[Term], bool]) -> set[Term]:
    """The sources, and all that is computed from one."""
    found: set[Term] = set()
    for term in walk(*roots):
        if is_source(term) or not found.isdisjoint(subterms(term)):
            found.add(term)
    return found
