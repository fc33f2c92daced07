"""Which of a function's indices are `n`, `c`, `h`, `w`, `head` or `token`, and which sizes are their extents."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...ir.indexing import index_complexity
from ...ir.poly import Atom, Poly, Size, content, from_terms, lone_atom, product
from ...ir.sizes import Grouped, Index, Quotient, Remainder
from ...ir.tensors import Tensor, has_lookup
from ...ir.terms import Term, free_indices, walk
from ...plan.access import Read
from ...plan.memory import MemoryPlan
from ...plan.strips import Step
from .addresses import Access, tap_variables
from .axes import AxisNames

_SPATIAL = {"d": "depth", "h": "height", "w": "width"}
_EXTENTS = _SPATIAL | {"n": "batch_size", "c": "channels", "head": "heads", "token": "tokens", "feature": "head_size"}


class Extent(NamedTuple):
    size: Size
    role: str = ""


class Coordinates:
    def __init__(
        self, accesses: Sequence[Access], stems: Mapping[Tensor, str], memory: MemoryPlan, axes: AxisNames
    ) -> None:
        """`stems` are the function's names for its tensors."""
        self.names: dict[Term, str] = {}
        self._stems, self._axes = stems, axes
        self._roles: dict[tuple[str, Size], str] = {}
        self._extent_of: dict[object, Extent] = {}
        self._shapes: list[list[Extent]] = []
        for access in sorted((access for access in accesses if access.tensor in axes), key=self._turn):
            order = memory.order(access.tensor)
            for axis in order:
                self._name_index(access, axis)
            self._shapes.append([self.extent(access.tensor, axis) for axis in order])
        places = (term for term, name in self.names.items() if name.removeprefix("o") in _SPATIAL.keys() - {name})
        self._shapes.append([self._extent_of[term] for term in places if term in self._extent_of])

    def name_heads(self, batch: Index, terms: Iterable[Term]) -> None:
        """In attention's hooks, `batch` runs over the heads of each sequence."""
        splits = [term for term in terms if isinstance(term, Quotient | Remainder) and term.left == batch.size]
        heads = {term.right for term in splits if isinstance(term, Remainder)} or {content(batch.extent)}
        for term in sorted(splits, key=lambda term: isinstance(term, Remainder)):
            self.names[term] = "head" if isinstance(term, Remainder) else "n" if term.right in heads else "kv_head"

    def name_tokens(self, terms: Iterable[Term], lengths: Container[Size]) -> None:
        """`lengths` are those of the sequences that the model attends over."""
        for term in terms:
            if (
                isinstance(term, Remainder)
                and term.free
                and term.right in lengths
                and "token" not in self.names.values()
            ):
                self._add(term, "token")

    def extent(self, tensor: Tensor, axis: int) -> Extent:
        size = tensor.shape[axis]
        if tensor not in self._axes or size == 1:
            return Extent(size)
        return self._with_role(self._axes[tensor][axis], size, self._stems[tensor])

    def bound_of(self, index: Size | Term, size: Size) -> Extent:
        """`size`, with a role if it is the extent of `index`. Static sizes are often equal by mere chance."""
        extent = self._extent_of.get(_key(index))
        return extent if extent and extent.size == size else Extent(size)

    def role_of(self, size: Poly) -> str:
        return next((role for (_, extent), role in self._roles.items() if extent == size), "")

    def factors(self, divisor: Size) -> list[Extent]:
        """The extents of adjacent axes that a dynamic `divisor` is the product of, or else nothing."""
        for run in _runs(self._shapes) if isinstance(divisor, Poly) else ():
            if product(extent.size for extent in run) == divisor:
                return [extent for extent in run if extent.size != 1]
        return []

    def _with_role(self, name: str, size: Size, owner: str) -> Extent:
        """The first extent of its kind is `height`, and one that differs from it is `out_height` or the like."""
        is_first = all(other != name for other, _ in self._roles)
        role = _EXTENTS[name] if is_first else f"{owner}_{_EXTENTS[name]}"
        return Extent(size, self._roles.setdefault((name, size), role))

    def _turn(self, access: Access) -> tuple[bool, bool, int]:
        """The first to name an index gets the plain name. Where a window reads (h, w), the output is at (oh, ow)."""
        slides = any(map(_is_moved, self._axes[access.tensor], access.indices))
        return not slides, isinstance(access, Read), sum(map(index_complexity, access.indices))

    def _name_index(self, access: Access, axis: int) -> None:
        index, name = access.indices[axis], self._axes[access.tensor][axis]
        if not (isinstance(index, Poly) and index.free):
            return
        moving, stem = [atom for atom in index.parts if atom.free], self._stems[access.tensor]
        wish = f"{stem}_{name}" if name in self.names.values() else name
        if _is_moved(name, index):
            self._add(index, wish, self.extent(access.tensor, axis))
            for atom in moving if wish == name else ():
                self._name_part(atom, name, access)
        elif len(moving) == 1:
            self._add(moving[0], wish, self._period(moving[0], name, stem))

    def _name_part(self, atom: Atom, name: str, access: Access) -> None:
        """A part of the index that a window reads: the tap, the place in the output, or a transposed window's phase."""
        if isinstance(atom, Grouped):
            strips = (term for term in walk(atom) if isinstance(term, Remainder) and lone_atom(term.left))
            self._extent_of |= {term: Extent(term.right, "strips") for term in strips if atom.name == "first"}
        elif atom.free <= tap_variables(access):
            # The columns of im2col run through the channels of one tap, and then on to the next.
            channels = self._with_role("c", atom.right, "in") if isinstance(atom, Quotient) and name == "w" else None
            self._add(atom, f"k{name}", channels)
        elif [str(variable) for variable in atom.free] == ["batch"]:
            self._add(atom, f"phase_{name}")
        else:
            self._add(atom, f"o{name}", self._period(atom, name, "out"))

    def _period(self, digit: Term, name: str, owner: str) -> Extent | None:
        return self._with_role(name, digit.right, owner) if isinstance(digit, Remainder) else None

    def _add(self, term: Term, name: str, extent: Extent | None = None) -> None:
        # Named indices are computed before a kernel waits for its inputs, so one that comes from data gets no name.
        is_from_data = has_lookup(term)
        if not (is_from_data or isinstance(term, Index) or term in self.names):
            self.names[term] = name
            if extent:
                self._extent_of[term] = extent


def _key(index: Size | Term) -> object:
    atom = lone_atom(index) if isinstance(index, Poly) else None
    return atom or index


def _is_moved(name: str, index: Size) -> bool:
    """Whether a spatial index is shifted or strided, as under a window."""
    if name not in _SPATIAL or not isinstance(index, Poly):
        return False
    place = from_terms(term for term in index.terms if not any(isinstance(atom, Step) for atom in term[0]))
    return bool(free_indices(place)) and lone_atom(place) is None


def _runs(shapes: Sequence[list[Extent]]) -> Iterator[list[Extent]]:
    for shape in shapes:
        for start in range(len(shape)):
            for stop in range(start + 2, len(shape) + 1):
                yield shape[start:stop]
