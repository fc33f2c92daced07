"""The table of operators.

An operator is one function. Its positional parameters are the node's inputs, with None for one
that is left out. Its keyword parameters are the attributes in snake case, and two more if it asks
for them: `opset`, the version in force, and `outputs`, how many results the node lists.
An attribute that is a graph comes as a `Subgraph`.
"""

import functools
import inspect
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


def op(*names: str, domain: str = "") -> Callable[[AnyLowering], AnyLowering]:
    """Register a function from tensors to tensors."""

    def register(lowering: AnyLowering) -> AnyLowering:
        for name in names:
            assert (domain, name) not in OPERATORS, f"{name} is defined twice"
            OPERATORS[domain, name] = lowering
        return lowering

    return register


def elementwise(*names: str, domain: str = "") -> Callable[[Formula], Formula]:
    """Register a function from one element of each input to one of the output. The inputs broadcast."""

    def register(formula: Formula) -> Formula:
        @functools.wraps(formula)
        def lowering(*inputs: Tensor | None, **attributes: Any) -> Tensor:
            return pointwise(functools.partial(formula, **attributes), *inputs)

        op(*names, domain=domain)(lowering)
        return formula

    return register


signature_of = functools.cache(inspect.signature)
