"""Replacing loads by the expressions that define them."""

import itertools
from collections.abc import Callable
from typing import Any

from .indexing import tangle
from .scalars import Expr
from .tensors import Load, Map, Tensor
from .terms import expand

MOST_TANGLE = 8
"""A view is not composed with an index of more `tangle`. Real models stay well under it."""
MOST_INLINED = 2**10


def inline(value: Expr, wanted: Callable[[Tensor], bool] = lambda _: True) -> Expr:
    """`value` with loads from `wanted` maps replaced by those maps' bodies, until that would grow out of bounds."""
    inlined = itertools.count()

    def step(term: Any) -> Expr | None:
        if not (isinstance(term, Load) and isinstance(term.tensor.definition, Map) and wanted(term.tensor)):
            return None
        if is_tangled(term) or next(inlined) >= MOST_INLINED:
            return None
        return term.tensor.definition(term.indices, term.guard)

    result: Expr = expand(value, step)
    return result


def is_tangled(load: Load) -> bool:
    return any(tangle(index) > MOST_TANGLE for index in load.indices)


def is_view(tensor: Tensor) -> bool:
    """Whether the tensor only renumbers the elements of one other."""
    definition = tensor.definition
    return isinstance(definition, Map) and isinstance(definition.body, Load) and len(definition.sources) == 1
