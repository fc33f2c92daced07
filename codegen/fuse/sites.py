"""Kernels in the making, and the places in them that read a tensor."""

from dataclasses import dataclass, field

from ...kernels.costs import MAX_BLOCK_COLS
from ..ir.poly import Size
from ..ir.tensors import KernelCall, Load, Tensor, TileFunction
from .legality import Loops, reads_in_order
from .profit import MAX_OPERANDS, MAX_STEPS


@dataclass(eq=False)
class Group:
    """The tensors of one launch."""

    result: Tensor
    loops: Loops
    order: tuple[int, ...]
    """The order in which the loops run through the result's axes."""
    places_from_end: int
    """How many groups run after it."""
    members: dict[Tensor, set[TileFunction | None]] = field(default_factory=dict)
    """Each with the hooks that it is part of, and None if it is part of the result's own expression."""
    call: KernelCall | None = None
    reduces: bool = False
    slides: bool = False
    """Whether it has a window that `needs_own_loops`."""


@dataclass(eq=False)
class Site:
    """An expression that tensors are inlined into: a group's own, or a prologue of its library kernel."""

    group: Group
    evaluations: Size
    hook: TileFunction | None = None
    steps: int = 0
    loads: dict[Tensor, dict[Load, None]] = field(default_factory=dict)

    def join(self, tensor: Tensor) -> None:
        self.group.members.setdefault(tensor, set()).add(self.hook)


Use = tuple[Site, Load]


def evaluations_of(site: Site, load: Load) -> Size:
    """In a kernel over rows and columns, what needs no column is computed once for each row."""
    group = site.group
    if group.reduces and group.loops.variables[1] not in load.free:
        return group.loops.variables[0].extent
    return site.evaluations


def suits_side_output(tensor: Tensor, uses: list[Use]) -> bool:
    """Whether the first of several readers is a norm that holds whole rows of the tensor, and so can store them."""
    (site, load), *later = sorted(uses, key=lambda use: use[0].group.places_from_end, reverse=True)
    group = site.group
    if not (later and group.reduces and group.result.segment == tensor.segment):
        return False
    if any(other is site or other.hook for other, _ in later):
        return False
    length = group.loops.variables[1].extent
    return isinstance(length, int) and length <= MAX_BLOCK_COLS and reads_in_order(load, group.loops)


def is_full(site: Site) -> bool:
    return site.steps >= MAX_STEPS or len(site.loads) >= MAX_OPERANDS
