"""The table of operators.

An operator is one function. Its positional parameters are the node's inputs, with None for one
that is left out. Its keyword parameters are the attributes in snake case, and two more if it asks
for them: `opset`, the version in force, and `outputs`, how many results the node lists.
An attribute that is a graph comes as a `Subgraph`. An early version that differs much has a function of its own.
"""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..ir.containers import Value
from ..ir.scalars import Expr
from ..ir.tensors import Tensor
from .broadcast import pointwise

Lowering = Callable[..., Value | Sequence[Value | None]]
AnyLowering = TypeVar("AnyLowering", bound=Lowering)
Formula = TypeVar("Formula", bound=Callable[..., Expr])

OPERATORS: dict[tuple[str, str], Lowering] = {}
"""By domain and name. Importing `ops` fills it."""
_EARLIER: dict[tuple[str, str], dict[int, Lowering]] = defaultdict(dict)
"""Those that serve instead in early opsets, by the first opset that each does not serve."""


def lowering_for(domain: str, name: str, opset: int) -> Lowering:
    earlier = _EARLIER[domain, name]
    ends = [end for end in earlier if opset < end]
    return earlier[min(ends)] if ends else OPERATORS[domain, name]


def op(*names: str, domain: str = "", before: int | None = None) -> Callable[[AnyLowering], AnyLowering]:
    """Register a function from tensors to tensors, for any opset or only for those `before` one."""

    def register(lowering: AnyLowering) -> AnyLowering:
        for name in names:
            if before:
                first = _EARLIER[domain, name].setdefault(before, lowering)
            else:
                first = OPERATORS.setdefault((domain, name), lowering)
            assert first is lowering, f"{name} is defined twice"
        return lowering

    return register


def elementwise(*names: str, domain: str = "", before: int | None = None) -> Callable[[Formula], Formula]:
    """Register a function from one element of each input to one of the output. The inputs broadcast."""

    def register(formula: Formula) -> Formula:
        @functools.wraps(formula)
        def lowering(*inputs: Tensor | None, **attributes: Any) -> Tensor:
            return pointwise(functools.partial(formula, **attributes), *inputs)

        op(*names, domain=domain, before=before)(lowering)
        return formula

    return register


signature_of = functools.cache(inspect.signature)
