"""What operators can ask of the lowering in progress: checks, new dims and read-backs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy, deepcopy
from itertools import count
from typing import NamedTuple

from ..errors import UnmetNeedError
from ..ir.bounds import interval, nonnegative
from ..ir.build import view
from ..ir.containers import Variable
from ..ir.implication import dim_limits
from ..ir.indexing import index_complexity
from ..ir.poly import Atom, Shape, Size, atoms_of, linear_in, lone_atom, terms_of
from ..ir.program import Block, Check, Derive, Program, ReadBack
from ..ir.scalars import FALSE, TRUE, Apply, Expr, equal, number, size_of
from ..ir.sizes import MAX_SIZE, Counter, Dim, Knowledge, Max, Min, dims_in, refreshed
from ..ir.tensors import Input, Origin, Pointwise, Result, Tensor
from ..ir.terms import Term, postorder, substitute
from ..names import Namer

ANY_INTEGER = (-(2**63), 2**63)
MAX_SIZE_COMPLEXITY = 12
_FORGOTTEN_AFTER_A_BLOCK = "_checked", "_derived", "_read", "broadcast_of", "found"

_current: ContextVar[Scope] = ContextVar("scope")


class Append(NamedTuple):
    """`past`, with `new` written along `axis`."""

    past: Tensor
    new: Tensor
    axis: int
    kind: str
    """As `Cache.kind`: the tensor grows, or is a buffer or a ring of a fixed length."""
    starts: Tensor | None = None
    """Where each sample's new entries go, if not at the end. See `write_places`."""
    clears: bool = False
    """Whether the entries after the new ones are zeros, unless the cache is updated in place."""


class Fork(Exception):
    """A node's rank rests on a condition that each call settles. `forks.py` lowers the node again, on each side."""

    def __init__(self, condition: Expr, purpose: str) -> None:
        self.condition, self.purpose = condition, purpose


class Scope:
    def __init__(self, *, assumes_usual: bool = False) -> None:
        self.program = Program()
        self.assumes_usual = assumes_usual
        """Whether checks rule out a fork's other side, and a computed extent of 1 that stretches."""
        self.has_doubted = False
        """Whether it has allowed for either."""
        self.origin = Origin("", "input", -1)
        self.segment = 0
        self.streams = count()
        """Numbers for independent sources of randomness."""
        self.labels: dict[Atom | None, str] = {}
        """The file's name for each input dim that has one."""
        self.declared: dict[Dim, Knowledge] = {}
        """What was known of each dim before any check on it."""
        self.bounds: dict[Dim, Size] = {}
        """The most that a kernel can find for each count, which needs no check."""
        self.broadcast_of: dict[Dim, frozenset[Dim]] = {}
        """The dims that may be 1 and stretch, with the input dims that each is the broadcast of."""
        self.stretched: set[Size] = set()
        """The computed extents that may be 1 and stretch."""
        self.from_data: set[Tensor] = set()
        """The claimed tensors whose values only the device knows."""
        self.unshared: set[Variable] = set()
        """The variables whose memory is theirs alone, so that they can be outputs as they are."""
        self.listed: dict[tuple[Block, Tensor], list[Expr]] = {}
        """The elements of tensors that were wanted as sizes, so that a chain of such is followed only once."""
        self.found: dict[Hashable, Tensor] = {}
        """The places at which each mask is true, as finding them takes a read-back."""
        self.capacities: dict[tuple[str, int], Size] = {}
        """That of the first sliding KV cache, by the file's name for it and by its window."""
        self.appends: dict[Tensor, Append] = {}
        """How each tensor that may be a cache is made."""
        self.block = self.program.main
        self._names = Namer()
        self._checked: set[Expr] = {TRUE}
        self._derived: dict[Expr, Size] = {}
        self._stand_ins: set[Dim] = set()
        self._read: dict[Hashable, list[Size]] = {}
        self._shapes_outside: dict[Tensor, Shape] = {}
        self._made: dict[Hashable, Tensor] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def next_segment(self) -> int:
        self.segment += 1
        return self.segment

    @contextmanager
    def nested(self, holds: Expr = TRUE) -> Iterator[Block]:
        """A block that runs only where `holds`. Nothing that it checks, learns or reads is relied on after it."""
        outside = {name: getattr(self, name) for name in ("block", "_shapes_outside", *_FORGOTTEN_AFTER_A_BLOCK)}
        vars(self).update({name: copy(outside[name]) for name in _FORGOTTEN_AFTER_A_BLOCK})
        self.block, self._shapes_outside = Block(self.next_segment(), self.block.counters), {}
        self._checked.add(holds)
        try:
            with self.supposing(holds):
                yield self.block
        finally:
            for tensor, shape in self._shapes_outside.items():
                tensor.shape = shape
            vars(self).update(outside)

    @contextmanager
    def supposing(self, holds: Expr) -> Iterator[None]:
        knowledge = [(dim.known, copy(dim.known)) for dim in self.program.segment_of]
        try:
            self._learn(substitute(holds, {}), self.segment)
            yield
        finally:
            for known, before in knowledge:
                known.restore(before)

    @contextmanager
    def attempt(self) -> Iterator[Callable[[], None]]:
        """Gives a function that takes back the segments and dims of the nested blocks since. An error does so too."""
        segment, dims, names = self.segment, dict(self.program.segment_of), deepcopy(self._names)

        def rewind() -> None:
            self.segment, self.program.segment_of, self._names = segment, dict(dims), deepcopy(names)
            self._made.clear()

        try:
            yield rewind
        except Exception:
            rewind()
            raise

    def refresh(self, tensor: Tensor) -> None:
        """Simplify the tensor's shape by what has been learned, for as long as that holds."""
        self._shapes_outside.setdefault(tensor, tensor.shape)
        tensor.shape = tuple(map(refreshed, tensor.shape))

    def earliest_segment(self, term: Term | int) -> int:
        """Where a step on these dims is taken: as soon as they are known, though never outside its own block."""
        return max(self.program.first_segment_knowing(term), self.block.first_segment)

    def new_dim(
        self,
        name: str,
        span: tuple[float, float] = (0, MAX_SIZE),
        segment: int | None = None,
        *,
        stretches: bool = False,
        below: Size | None = None,
    ) -> Dim:
        fields = self._names.fresh(name, "dim"), Knowledge(int(span[0]), int(span[1]))
        dim = Dim(*fields) if below is None else Counter(*fields, below)
        self.program.segment_of[dim] = self.segment if segment is None else segment
        self.declared[dim] = copy(dim.known)
        if stretches:
            self.broadcast_of[dim] = frozenset([dim])
        return dim

    def as_named(self, *sizes: Size) -> list[Size]:
        """The sizes, with the dims that the file gives one name taken to be one."""
        first: dict[str, Size] = {}
        merged = {dim: first.setdefault(self.labels[dim], dim.size) for dim in dims_in(*sizes) if dim in self.labels}
        return [substitute(size, merged) for size in sizes]

    def claim(self, tensors: Iterable[Tensor]) -> None:
        """Credit the current node with whichever of these tensors and their sources are new."""

        def new(candidates: Iterable[Tensor]) -> list[Tensor]:
            return [tensor for tensor in candidates if tensor.segment is None]

        for tensor in postorder(new(tensors), lambda tensor: new(tensor.sources)):
            tensor.segment, tensor.origins = self.segment, (self.origin,)
            if isinstance(tensor.definition, Input | Result) or not self.from_data.isdisjoint(tensor.sources):
                self.from_data.add(tensor)

    def once(self, function: Callable[..., Tensor], *arguments: Hashable) -> Tensor:
        """`function` of the arguments, shared among the nodes of one segment so that it is computed once."""
        key = function, arguments, self.segment
        if key not in self._made:
            self._made[key] = function(*arguments)
        return self._made[key]

    def derive(self, value: Expr, name: str) -> Size:
        """An integer expression of dims as a size, which the host computes if the algebra cannot express it."""
        if (size := size_of(value)) is not None:
            return size
        return self._derived_dim(value, name)

    def with_simple_extents(self, tensor: Tensor) -> Tensor:
        """The tensor, with a dim of its own for any extent that a long chain of nodes has made too complex."""
        shape = tuple(map(self.simple, tensor.shape))
        return tensor if shape == tensor.shape else view(tensor, shape, lambda index: index)

    def simple(self, extent: Size) -> Size:
        """The extent, or a dim that stands in for it if it has too many terms, divisions or clamps.

        A chain of clamps that needed one stand-in gets one at each step, or it would stay just under the limit.
        """
        atoms = atoms_of(extent)
        goes_on = not self._stand_ins.isdisjoint(atoms) and any(isinstance(atom, Min | Max) for atom in atoms)
        if not goes_on and max(len(terms_of(extent)), index_complexity(extent, of_dims=True)) <= MAX_SIZE_COMPLEXITY:
            return extent
        dim = self._derived_dim(number(extent), "extent")
        if isinstance(atom := lone_atom(dim), Dim):
            atom.known.narrow(True, 0)
            self._stand_ins.add(atom)
        return dim

    def _derived_dim(self, value: Expr, name: str) -> Size:
        if value not in self._derived:
            segment = self.earliest_segment(value)
            dim = self.new_dim(name, _span(value), segment)
            self.block.steps.append(Derive(segment, dim, value))
            self._derived[value] = dim.size
        return refreshed(self._derived[value])

    def read_back(self, tensor: Tensor, name: str, span: tuple[float, float] = ANY_INTEGER) -> list[Size]:
        """The elements of a small integer tensor, read from the device in the middle of each call."""
        assert isinstance(tensor.numel, int)
        key = (tensor.shape, tensor.definition.body) if isinstance(tensor.definition, Pointwise) else tensor
        if key not in self._read:
            self.claim([tensor])
            is_given = isinstance(tensor.definition, Input)
            self.segment += not is_given
            dims = tuple(self.new_dim(name, span, stretches=is_given) for _ in range(tensor.numel))
            self.block.steps.append(ReadBack(self.segment, dims, tensor))
            self._read[key] = [dim.size for dim in dims]
        return [refreshed(size) for size in self._read[key]]

    def bound(self, count: Size, most: Size) -> None:
        if isinstance(dim := lone_atom(count), Dim):
            self.bounds[dim] = most

    def decided(self, condition: Expr) -> bool | None:
        """Whether the condition holds, if that follows from what has been checked."""
        for spelling in (condition, substitute(condition, {})):
            if spelling in self._checked or ~spelling in self._checked:
                return spelling in self._checked
        return None

    def require(self, condition: Expr, purpose: str) -> None:
        condition = substitute(condition, {})
        if condition is FALSE:
            raise UnmetNeedError(f"it needs {purpose}")
        if condition in self._checked:
            return
        self._checked.add(condition)
        segment = self.earliest_segment(condition)
        self.block.steps.append(Check(segment, condition, self.origin, purpose))
        self._learn(condition, segment)

    def _learn(self, condition: Expr, segment: int) -> None:
        """Narrow dims by a check that is made as `segment` starts. The dims of earlier segments stay as they are."""
        if not isinstance(condition, Apply):
            return
        if condition.op == "and":
            for part in condition.args:
                self._learn(part, segment)
        left, right = size_of(condition.args[0]), size_of(condition.args[-1])
        if left is None or right is None:
            return
        if condition.op == "eq":
            self._learn_zero(left - right)
        elif condition.op in ("ge", "lt"):
            self._learn_nonnegative(left - right if condition.op == "ge" else right - left - 1, segment)

    def _learn_zero(self, difference: Size) -> None:
        newest = max(dims_in(difference), key=list(self.program.segment_of).index)
        slope, rest = linear_in(difference, newest)
        if newest in self._stand_ins and index_complexity(rest, of_dims=True):
            return
        if slope in (1, -1) and newest not in dims_in(rest) and nonnegative(-slope * rest):
            newest.known.same_as = -slope * rest

    def _learn_nonnegative(self, size: Size, segment: int) -> None:
        for dim, is_lower, limit in dim_limits(size):
            if self.earliest_segment(dim) == segment:
                dim.known.narrow(is_lower, limit)


def _span(value: Expr) -> tuple[float, float]:
    if (size := size_of(value)) is not None:
        return interval(size)
    if isinstance(value, Apply) and value.op == "where":
        lows, highs = zip(*map(_span, value.args[1:]), strict=True)
        return min(lows), max(highs)
    return ANY_INTEGER


def scope() -> Scope:
    return _current.get()


def require(condition: Expr | bool, purpose: str) -> None:
    """Refuse the model if `condition` is false, or check it at each call if it rests on dims.

    `purpose` completes the sentence "it needs ...", with the names that the operator's specification uses.
    """
    scope().require((TRUE if condition else FALSE) if isinstance(condition, bool) else condition, purpose)


def is_usual(condition: Expr, purpose: str) -> bool:
    """Whether a condition that decides a rank holds. Unless that is known, the node is lowered for both answers.

    `purpose` is that of the check which takes the branch's place where there can be none.
    """
    if (known := scope().decided(condition)) is not None:
        return known
    if not scope().assumes_usual:
        scope().has_doubted = True
        raise Fork(substitute(condition, {}), purpose)
    require(condition, purpose)
    return True


def require_at_most(left: Size, right: Size, purpose: str) -> None:
    condition = number(left) <= number(right)
    require(condition, f"{purpose}, but {left} is more than {right}" if condition is FALSE else purpose)


def require_shape(tensor: Tensor, shape: Shape, purpose: str) -> None:
    try:
        require(tensor.rank == len(shape), purpose)
        for own, extent in zip(tensor.shape, shape, strict=True):
            require_equal(own, extent, purpose)
    except UnmetNeedError:
        raise UnmetNeedError(f"it needs {purpose}: the shape {list(shape)}, not {list(tensor.shape)}") from None


def require_equal(left: Size, right: Size, purpose: str) -> Size:
    """Require two sizes to be equal, and return the simpler."""
    left, right = refreshed(left), refreshed(right)
    for clamped, plain in ((left, right), (right, left)):
        if isinstance(atom := lone_atom(clamped), Min) and plain in atom.parts:
            require_at_most(plain, atom.left + atom.right - plain, purpose)
            return plain
    condition = equal(left, right)
    require(condition, f"{purpose}, not {left} and {right}" if condition is FALSE else purpose)
    return min(refreshed(left), refreshed(right), key=lambda size: (not isinstance(size, int), len(str(size))))
