"""A whole model: its tensors, and the steps that the host takes between launching them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .scalars import Expr
from .sizes import Dim, dims_in
from .tensors import Origin, Tensor, in_order
from .terms import Term

DeclaredShape = tuple[int | str | None, ...]


@dataclass(frozen=True)
class Port:
    """An input or output as users see it."""

    name: str
    onnx_type: int
    shape: DeclaredShape


@dataclass(frozen=True)
class Argument:
    """An input of the compiled model."""

    port: Port
    tensor: Tensor
    dims: Mapping[int, Dim]
    """The dim that each dynamic axis defines."""
    default: Tensor | None = None


@dataclass(frozen=True)
class Check:
    """A condition on dims that the model rests on, and the node that needs it."""

    condition: Expr
    origin: Origin
    purpose: str


@dataclass(frozen=True)
class Derive:
    """A dim that the host computes from earlier ones."""

    dim: Dim
    value: Expr


@dataclass(frozen=True)
class ReadBack:
    """Dims that the host reads from a tensor, one for each element. It ends a stage."""

    dims: tuple[Dim, ...]
    tensor: Tensor


Step = Check | Derive | ReadBack


@dataclass
class Program:
    arguments: list[Argument] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[tuple[Port, Tensor]] = field(default_factory=list)
    stage_of: dict[Dim, int] = field(default_factory=dict)
    """Every dim, in the order of definition, with the first stage in which the host knows it."""

    def first_stage_knowing(self, *terms: Term | int) -> int:
        return max((self.stage_of[dim] for dim in dims_in(*terms)), default=0)

    @property
    def roots(self) -> list[Tensor]:
        """The tensors that the host sees. Each is stored, in row-major order."""
        read_back = [step.tensor for step in self.steps if isinstance(step, ReadBack)]
        return read_back + [tensor for _, tensor in self.outputs]

    def tensors(self) -> list[Tensor]:
        return in_order(self.roots)
