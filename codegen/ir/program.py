"""A whole model: its tensors, and the steps that the host takes between launching them.

A segment is a run of launches with no host step between them, and so one CUDA graph. Segments are numbered in the order
of the program's text. Every step is taken as its `segment` starts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .containers import Held, Value, Variable, members
from .dtypes import DType
from .poly import Shape, Size
from .scalars import Expr
from .sizes import Dim, dims_in
from .tensors import KernelCall, Origin, Tensor, in_order
from .terms import Term

DeclaredShape = tuple[int | str | None, ...]


@dataclass(frozen=True)
class Port:
    """An input or output as users see it. For a sequence, the type and the shape are those of its members."""

    name: str
    onnx_type: int
    shape: DeclaredShape
    has_rank: bool = True
    is_sequence: bool = False
    is_optional: bool = False
    strings: tuple[str, ...] | None = None
    """For an output of strings, those that its int64 codes stand for."""
    keys: tuple[int | str, ...] | None = None
    """For an output with a dictionary for each row, the key of each column."""


@dataclass(frozen=True)
class Argument:
    """An input of the compiled model."""

    port: Port
    value: Variable
    dims: Mapping[int, Dim]
    """The dim that each dynamic axis defines."""
    default: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Step:
    segment: int

    @property
    def operands(self) -> Sequence[object]:
        return ()

    @property
    def blocks(self) -> Sequence[Block]:
        return ()


@dataclass(frozen=True, eq=False)
class Check(Step):
    """A condition on dims that the model rests on, and the node that needs it."""

    condition: Expr
    origin: Origin
    purpose: str


@dataclass(frozen=True, eq=False)
class Derive(Step):
    """A dim that the host computes from earlier ones."""

    dim: Dim
    value: Expr


@dataclass(frozen=True, eq=False)
class ReadBack(Step):
    """Dims that the host reads from a tensor, one for each element."""

    dims: tuple[Dim, ...]
    tensor: Tensor

    @property
    def operands(self) -> Sequence[object]:
        return (self.tensor,)


@dataclass(frozen=True, eq=False)
class Measure(Step):
    """Dims that the host reads from the shape of a variable, by axis."""

    dims: Mapping[int, Dim]
    tensor: Tensor


HostOperand = Value | Size | Shape | DType | Origin | None


@dataclass(frozen=True, eq=False)
class Assign(Step):
    """A call of `function` in `runtime/host.py`."""

    target: Variable | Dim
    function: str
    arguments: Sequence[HostOperand]

    @property
    def operands(self) -> Sequence[object]:
        return self.arguments


@dataclass(eq=False)
class Block:
    """Segments that run together or not at all: the whole model, a branch, or the body of a loop."""

    first_segment: int = 0
    counters: tuple[Dim, ...] = ()
    """Those of the loops that repeat it, outermost first."""
    steps: list[Step] = field(default_factory=list)
    results: Sequence[Value] = ()

    @property
    def segments(self) -> list[int]:
        """Its own, without those of the blocks inside it."""
        return sorted({self.first_segment, *(step.segment for step in self.steps)})

    def nested(self) -> Iterator[Block]:
        """This block and all that are inside it."""
        yield self
        for step in self.steps:
            for block in step.blocks:
                yield from block.nested()


@dataclass(frozen=True, eq=False)
class Branch(Step):
    """`targets` take the results of whichever block runs."""

    origin: Origin
    condition: Expr
    then: Block
    otherwise: Block
    targets: Sequence[Variable]

    @property
    def blocks(self) -> Sequence[Block]:
        return self.then, self.otherwise


@dataclass(frozen=True)
class Carried:
    """One variable of a loop: before it, as a trip starts, and after it."""

    initial: Value
    current: Variable
    final: Variable


@dataclass(frozen=True, eq=False)
class Loop(Step):
    """The body's results are the next value of each of `carried`, and then a new member for each of `collected`."""

    origin: Origin
    counter: Dim
    trips: Size | None
    """The maximum trip count, if there is one."""
    starts: Expr
    goes_on: Expr
    """Tested as each trip ends."""
    body: Block
    carried: Sequence[Carried]
    collected: Sequence[Held]

    @property
    def operands(self) -> Sequence[object]:
        return [each.initial for each in self.carried]

    @property
    def blocks(self) -> Sequence[Block]:
        return (self.body,)


@dataclass(frozen=True)
class Gate:
    """A gated unit that can be the epilogue of its product."""

    pairs: Tensor
    """The product, with a last axis of 2."""
    unit: Tensor
    parts: frozenset[Tensor]
    """The tensors between the two."""


@dataclass(frozen=True)
class Cache:
    """An input that comes back as an output with new entries along `axis`. The two may be the same memory."""

    past: Tensor
    present: Tensor
    axis: int
    new: Size
    kind: str
    """How it takes them: at the end of a tensor that grows, or inside a buffer or a ring of a fixed length."""


@dataclass
class Program:
    arguments: list[Argument] = field(default_factory=list)
    main: Block = field(default_factory=Block)
    outputs: list[tuple[Port, Value]] = field(default_factory=list)
    segment_of: dict[Dim, int] = field(default_factory=dict)
    """Every dim, in the order of definition, with the first segment in which the host knows it."""
    unfused_attention: dict[KernelCall, str] = field(default_factory=dict)
    """For the first product of each attention that is not one kernel, why not."""
    gates: list[Gate] = field(default_factory=list)
    caches: list[Cache] = field(default_factory=list)
    cache_capacity: Dim | None = None
    """0 unless every cache is updated in place. Then it is the length of any longer tensors that they lie in."""
    allocated: dict[Tensor, Shape] = field(default_factory=dict)
    """For a cache that may be the first entries of a longer tensor, the shape of that."""
    is_asymmetric: bool = False
    """Whether its activations are quantized with zero points that differ from layer to layer.

    One that happens to be 0 is then kept like the others, so that its layer can share their code.
    """

    def first_segment_knowing(self, *terms: Term | int) -> int:
        return max((self.segment_of[dim] for dim in dims_in(*terms)), default=0)

    @property
    def steps(self) -> list[Step]:
        """Those of every block."""
        return [step for block in self.main.nested() for step in block.steps]

    @property
    def reads_back(self) -> bool:
        """Whether the host may have to wait for a tensor's values in the middle of a call."""
        return any(
            isinstance(step, ReadBack) or (isinstance(step, Assign) and step.function == "split") for step in self.steps
        )

    def dims_from_shapes(self) -> set[Dim]:
        """The dims that the shapes of the inputs settle, whatever their values."""
        found = {dim for argument in self.arguments for dim in argument.dims.values()}
        found.update(filter(None, [self.cache_capacity]))
        derived = {step.dim: step.value for step in self.steps if isinstance(step, Derive)}
        for dim in self.segment_of:
            if dim in derived and found.issuperset(dims_in(derived[dim])):
                found.add(dim)
        return found

    def blocks_by_segment(self) -> dict[int | None, Block]:
        return {segment: block for block in self.main.nested() for segment in block.segments}

    @property
    def roots(self) -> list[Tensor]:
        """The tensors that the host sees. Each is stored, in row-major order."""
        seen = [operand for step in self.steps for operand in step.operands]
        seen += [result for block in self.main.nested() for result in block.results]
        seen += [value for _, value in self.outputs]
        return [tensor for value in seen for tensor in members(value)]

    def forms_of(self, output: Tensor) -> Iterator[Tensor]:
        """The tensor itself, and if a branch chooses it, what each arm makes for it."""
        yield output
        for branch in self.steps:
            if isinstance(branch, Branch) and output in branch.targets:
                for arm in branch.blocks:
                    result = arm.results[branch.targets.index(output)]
                    if isinstance(result, Tensor) and result.segment in arm.segments:
                        yield from self.forms_of(result)

    def tensors(self) -> list[Tensor]:
        return in_order(self.roots)
