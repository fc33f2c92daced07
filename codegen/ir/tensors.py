"""Tensors, what defines them, and the terms that read them.

A definition only ever loads from its operands. Whether an operand is stored or recomputed in
place is for fusion to decide.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any

from .bounds import at_most, within
from .dtypes import Array, DType
from .geometry import Geometry
from .poly import Shape, Size, product
from .primitives import COMBINERS
from .scalars import FALSE, TRUE, Const, Expr, apply, const, size_of
from .sizes import Index, Position, recombined
from .terms import Term, expand, postorder, substitute, walk

MAX_UNROLLED_TAPS = 32
"""Triton's compile time grows with the square of a kernel's loads, so a larger window keeps its outer loops."""
ACCUMULATIONS = frozenset({"sum", "prod"})
"""Every other kind of reduction picks one of its elements."""


@dataclass(frozen=True, eq=False)
class Origin:
    """The ONNX node that something came from."""

    name: str
    op_type: str
    position: int

    @property
    def label(self) -> str:
        """What users call it: its name, or its operator and place if it has none."""
        return self.name or f"{self.op_type}#{self.position}"

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op_type})" if self.name else f"node {self.position} ({self.op_type})"


@dataclass(eq=False, repr=False)
class Tensor:
    """A rewrite keeps the tensor and replaces its definition, so readers need no change."""

    shape: Shape
    dtype: DType
    definition: Definition
    name: str = ""
    origins: tuple[Origin, ...] = ()
    segment: int | None = None
    """The stretch of the program, between two host steps, that may compute it."""
    axis_names: tuple[str, ...] = ()
    geometry: Geometry | None = None
    """For the result of a convolution or a pool."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return product(self.shape)

    @property
    def sources(self) -> Sequence[Tensor]:
        return self.definition.sources

    def at(self, indices: Iterable[Size], guard: Expr = TRUE) -> Expr:
        """The element at `indices`. Where `guard` is false they may be out of range, and the value is unspecified."""
        indices = tuple(recombined(index) for index in indices)
        assert len(indices) == self.rank
        if guard is FALSE or 0 in self.shape:
            return const(0, self.dtype)
        if isinstance(self.definition, Weight):
            fixed = tuple(index for index in indices if isinstance(index, int))
            if len(fixed) == self.rank:
                inside = all(map(within, fixed, self.shape))
                return const(self.definition.array[fixed] if inside else 0, self.dtype)
        return Load(self, indices, guard)


@dataclass(frozen=True, eq=False)
class Load(Expr):
    tensor: Tensor
    indices: Shape
    guard: Expr

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "dtype", self.tensor.dtype.compute)

    @property
    def parts(self) -> Sequence[Any]:
        return *self.indices, self.guard

    def rebuilt(self, parts: Sequence[Any]) -> Expr:
        return self.tensor.at(parts[:-1], parts[-1])


@dataclass(frozen=True, eq=False)
class Lookup(Position):
    """An index that comes from data.

    With a `checker`, a negative value counts from the end, and one out of range becomes 0 and is
    reported against that node wherever `guard` holds. With none, the operator vouches for the range.
    """

    value: Expr
    extent: Size
    checker: Origin | None
    guard: Expr

    def __str__(self) -> str:
        return "lookup"

    @property
    def parts(self) -> Sequence[Any]:
        return self.value, self.extent, self.guard

    def rebuilt(self, parts: Sequence[Any]) -> Size:
        return lookup(parts[0], parts[1], self.checker, parts[2])


def lookup(value: Expr, extent: Size, checker: Origin | None = None, guard: Expr = TRUE) -> Size:
    """The integer `value` as an index along an axis of `extent`."""
    if guard is FALSE:
        return 0
    if (size := size_of(value)) is not None:
        if checker is None or within(size, extent):
            return size
        if within(size + extent, extent):
            return size + extent
    if checker and isinstance(value, Load) and isinstance(weight := value.tensor.definition, Weight):
        least, greatest = weight.value_range
        if least >= 0 and at_most(greatest + 1, extent):
            checker = None
    return Lookup(value, extent, checker, guard if checker else TRUE).size


def has_lookup(*terms: Term | int) -> bool:
    """Whether only a kernel can work them out. A checked index is a lookup even if it follows from dims alone."""
    return any(isinstance(term, Lookup) for term in walk(*terms))


def tensors_in(*terms: Term | int) -> list[Tensor]:
    return list(dict.fromkeys(term.tensor for term in walk(*terms) if isinstance(term, Load)))


@dataclass(frozen=True, eq=False)
class Input:
    """A value that the host hands over."""

    sources: Sequence[Tensor] = ()


@dataclass(frozen=True, eq=False)
class Weight:
    array: Array
    sources: Sequence[Tensor] = ()

    @cached_property
    def value_range(self) -> tuple[int, int]:
        return int(self.array.min()), int(self.array.max())


@dataclass(frozen=True, eq=False)
class Function:
    """A scalar expression of some loop variables."""

    axes: tuple[Index, ...]
    body: Expr

    @property
    def extents(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    @cached_property
    def sources(self) -> Sequence[Tensor]:
        return tensors_in(self.body)

    def __call__(self, indices: Sequence[Size], guard: Expr = TRUE) -> Expr:
        """The body at `indices`, touching memory only where `guard` holds."""

        def guarded(term: Term, parts: list[Any]) -> Any:
            if isinstance(term, Load | Lookup):
                parts[-1] = guard & parts[-1]
            return term.rebuilt(parts)

        mapping = dict(zip(self.axes, indices, strict=True))
        body: Expr = substitute(self.body, mapping, guarded)
        return body


class Pointwise(Function):
    """Each element is the body at its own index."""


@dataclass(frozen=True, eq=False)
class Reduce(Function):
    """Each element combines the body along the last of `axes`, which the tensor does not have."""

    kind: str

    @property
    def length(self) -> Size:
        return self.axes[-1].extent


@dataclass(frozen=True, eq=False)
class Reduction(Expr):
    """What a `Reduce` becomes once it is fused: `value`, combined along its kernel's columns."""

    kind: str
    value: Expr
    row: Index
    dtype: DType

    def _find_free(self) -> frozenset[Term]:
        return frozenset([self.row])

    @property
    def parts(self) -> Sequence[Expr]:
        return (self.value,)

    def rebuilt(self, parts: Sequence[Any]) -> Expr:
        return Reduction(self.kind, parts[0], self.row, self.dtype)


@dataclass(frozen=True, eq=False)
class Tap(Index):
    """The variable of a loop over one axis of a window."""

    name: str
    extent: Size
    window: object
    """Keeps the taps of one window apart from those of another that it is inlined into."""

    @property
    def count(self) -> int:
        assert isinstance(self.extent, int)
        return self.extent


@dataclass(frozen=True, eq=False)
class WindowReduction(Expr):
    """`value`, combined over the `taps` of a window by a loop that each element runs for itself."""

    kind: str
    value: Expr
    taps: tuple[Tap, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "dtype", self.value.dtype)

    def _find_free(self) -> frozenset[Term]:
        return self.value.free.difference(self.taps)

    @property
    def parts(self) -> Sequence[Expr]:
        return (self.value,)

    def rebuilt(self, parts: Sequence[Any]) -> Expr:
        return window_reduction(self.kind, parts[0], self.taps)

    def unrolled(self) -> Expr:
        steps = itertools.product(*(range(tap.count) for tap in self.taps))
        terms: list[Expr] = [substitute(self.value, dict(zip(self.taps, step, strict=True))) for step in steps]
        return reduce(partial(apply, COMBINERS[self.kind]), terms)


def window_reduction(kind: str, value: Expr, taps: tuple[Tap, ...]) -> Expr:
    """At a fixed place it is written out, so that it folds to a constant or a size if its terms do."""
    reduction = WindowReduction(kind, value, taps)
    return reduction if taps and reduction.free else reduction.unrolled()


def repeats(term: Term) -> int:
    """How often one element computes the term: once for each tap of the windows that it moves with."""
    taps = term.value.free if isinstance(term, WindowReduction) else term.free
    return math.prod(tap.count for tap in taps if isinstance(tap, Tap))


def unrolled(value: Expr) -> Expr:
    """`value` with each window written out tap by tap."""
    if not any(isinstance(term, WindowReduction) for term in walk(value)):
        return value
    result: Expr = expand(value, lambda term: term.unrolled() if isinstance(term, WindowReduction) else None)
    return result


@dataclass(frozen=True, eq=False)
class TileFunction(Function):
    """A hook in the IR: a function of (batch, row, col) that a library kernel calls, as a prologue or an epilogue."""

    rereads: bool = False
    """Whether the kernel asks for each element many times, so that only movement should fuse into it."""
    is_operand: bool = True
    """Whether it loads an operand, so that a dense tensor can stand in for it. If not, it transforms a tile."""
    is_one_row: bool = False
    """Whether it has a single row, which the kernel takes whole, so that reductions along it can fuse in."""
    is_whole: bool = False
    """Whether the launcher takes the one tensor that it loads, and finds the elements for itself."""


@dataclass(eq=False)
class KernelCall:
    """A launch of the function `kernel` in `kernels/`, whose keyword arguments are the keys of these mappings."""

    kernel: str
    hooks: Mapping[str, TileFunction]
    settings: Mapping[str, Size | Const | str | DType]
    tile: tuple[Index, ...] | None = None
    """For a kernel with one result that takes an epilogue: the (batch, row, col) that it flattens to."""
    multiplies: DType | None = None
    """For a kernel that runs on tensor cores: its operands' type, which the precision option may narrow."""
    results: dict[str, Tensor] = field(default_factory=dict)

    @property
    def sources(self) -> Sequence[Tensor]:
        return tensors_in(*(hook.body for hook in self.hooks.values()))

    @property
    def takes_codes(self) -> bool:
        """Whether it multiplies 8-bit codes, whose sums are yet to be scaled."""
        return self.multiplies is not None and self.multiplies.bits == 8

    def result(self, name: str, shape: Shape, dtype: DType) -> Tensor:
        self.results[name] = Tensor(shape, dtype, Result(self))
        return self.results[name]


@dataclass(frozen=True, eq=False)
class Result:
    call: KernelCall

    @property
    def sources(self) -> Sequence[Tensor]:
        return self.call.sources


Definition = Input | Weight | Pointwise | Reduce | Result


def in_order(roots: Iterable[Tensor]) -> list[Tensor]:
    """The roots and all that they read, each after its sources."""
    return list(postorder(roots, lambda tensor: tensor.sources))


def readers_of(tensors: Sequence[Tensor]) -> dict[Tensor, list[Tensor]]:
    readers: dict[Tensor, list[Tensor]] = {tensor: [] for tensor in tensors}
    for tensor in tensors:
        for source in tensor.sources:
            readers[source].append(tensor)
    return readers


def is_product(tensor: Tensor) -> bool:
    """Whether it comes from tensor cores, as the result of a matmul, an attention or a recurrent layer does."""
    return isinstance(tensor.definition, Result) and tensor.definition.call.multiplies is not None


def after_products(tensors: Sequence[Tensor], goes_through: Callable[[Tensor], bool] = lambda _: True) -> set[Tensor]:
    """The products, and what is computed from one by way of `goes_through`. `tensors` are `in_order`."""
    found: set[Tensor] = set()
    for tensor in tensors:
        if is_product(tensor) or (goes_through(tensor) and not found.isdisjoint(tensor.sources)):
            found.add(tensor)
    return found


def is_sum_of_codes(tensor: Tensor) -> bool:
    return isinstance(tensor.definition, Result) and tensor.definition.call.takes_codes


def is_sum(tensor: Tensor) -> bool:
    """Whether it is a reduction that accumulates, and does not just pick one element."""
    return isinstance(tensor.definition, Reduce) and tensor.definition.kind in ACCUMULATIONS


def call_of(tensor: Tensor, kernel: str) -> KernelCall | None:
    """The call that defines the tensor, if it is a call of `kernel`."""
    definition = tensor.definition
    return definition.call if isinstance(definition, Result) and definition.call.kernel == kernel else None
