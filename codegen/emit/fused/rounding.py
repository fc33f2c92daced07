"""How carefully a function must round: where it may take a quicker form, and where its last bit matters."""

from collections.abc import Sequence, Set

from ...ir.exactness import computes, may_contract, shifts_product_by_extreme
from ...ir.gelu import exact_gelu
from ...ir.scalars import Apply, Parameter
from ...ir.tensors import Tensor
from ...ir.terms import Term, terms_after, walk
from ...plan.access import Read
from .triton_syntax import has_quick_form, is_quick_quantizer


class Rounding:
    def __init__(
        self, roots: Sequence[Term], extremes: Set[Tensor], *, is_exact: bool, fast_math: bool = False
    ) -> None:
        own = terms_after(roots, lambda term: isinstance(term, Parameter)) if fast_math else set()
        functions = {*filter(has_quick_form, own)}
        quantizers = {*filter(is_quick_quantizer, terms_after(roots, functions.__contains__))}
        self.quick = functions | quantizers
        """The terms that take their quick form. A quantizer does only if what it rounds is rough already."""
        self.gelus = {term: gelu for term in own if (gelu := exact_gelu(term))}
        # What follows from a kernel's own tile is computed nowhere else, and after a quick function no tie is exact.
        shared = (term for term in walk(*roots) if isinstance(term, Apply) and term not in own)
        self.is_exact = is_exact and (not self.quick or computes(*shared))
        loads: set[Term] = {term for term in walk(*roots) if isinstance(term, Read) and term.tensor in extremes}
        self.forbids_fma = any(
            may_contract(root) if self.is_exact else shifts_product_by_extreme(root, loads) for root in roots
        )
