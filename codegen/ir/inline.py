"""Replacing loads by the expressions that define them."""

from collections.abc import Callable
from typing import Any

from .scalars import Expr
from .tensors import Load, Map, Tensor
from .terms import expand


def inline(value: Expr, wanted: Callable[[Tensor], bool] = lambda _: True) -> Expr:
    """`value` with every load from a `wanted` map replaced by that map's body, to any depth."""

    def step(term: Any) -> Expr | None:
        if isinstance(term, Load) and isinstance(term.tensor.definition, Map) and wanted(term.tensor):
            return term.tensor.definition(term.indices, term.guard)
        return None

    result: Expr = expand(value, step)
    return result


def is_view(tensor: Tensor) -> bool:
    """Whether the tensor only renumbers the elements of one other."""
    definition = tensor.definition
    return isinstance(definition, Map) and isinstance(definition.body, Load) and len(definition.sources) == 1
