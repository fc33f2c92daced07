"""The parameters of a function that several launches share: what they all agree on stays a literal."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations
from math import prod
from typing import NamedTuple

from ...ir.poly import Poly, lone_atom
from ...ir.scalars import Const
from ...ir.sizes import Dim
from ...ir.tensors import Origin, Tensor
from ...names import Namer
from ..size_names import size_name
from ..syntax import Code, infix, literal, name
from .kernel_ir import Argument, Slot, Standing
from .triton_syntax import constant

MAX_FACTORS = 3
"""A static size is spelled as a product of at most this many parameters, as a stride of `height * width * channels`."""
MAX_EXTENTS = 8
"""The factors are looked for among this many parameters, which keeps the search short."""

_LOOPS = ("count", "rows", "cols", "tokens", "queries", "keys")
_AXES = ("depth", "height", "width", "channels")
_Rank = tuple[int, str, int]


class Parameter(NamedTuple):
    name: str
    values: tuple[Argument, ...]
    """One for each use of the function."""

    @property
    def is_constant(self) -> bool:
        return isinstance(self.values[0], int | Const)


class _Place(NamedTuple):
    """One slot of the function, with the value that each use has there."""

    standing: Standing
    role: str
    values: tuple[Argument, ...]


class Signature:
    def __init__(
        self, uses: Sequence[Sequence[Slot]], namer: Namer, pointers: Sequence[str], *, capitalizes: bool
    ) -> None:
        """`uses` are the slots of functions of one structure. A kernel `capitalizes` its constants, as constexprs."""
        self._namer, self._capitalizes = namer, capitalizes
        self._parameters: list[Parameter] = []
        self._spelled: dict[tuple[Argument, ...], Code] = {}
        self._extents: list[tuple[Code, tuple[int, ...]]] = []
        places = [
            _Place(slots[0].standing, slots[0].role, tuple(slot.value for slot in slots))
            for slots in zip(*uses, strict=True)
        ]
        codes = {place: self._spell(place) for place in sorted(dict.fromkeys(places), key=_turn)}
        self.slots = [codes[place] for place in places]
        """The code for each slot."""
        self.parameters = sorted(self._parameters, key=lambda parameter: _position(parameter, pointers))

    def _spell(self, place: _Place) -> Code:
        first = place.values[0]
        if isinstance(first, int | Const) and len(set(place.values)) == 1:
            return literal(first) if isinstance(first, int) else constant(first)
        if place.standing is Standing.AXIS:
            # A square image still has both a height and a width.
            self._spelled[place.values] = self._add(place)
        elif place.values not in self._spelled:
            self._spelled[place.values] = next(self._products(place), None) or self._add(place)
        return self._spelled[place.values]

    def _products(self, place: _Place) -> Iterator[Code]:
        """Ways to spell a static size as a multiple of other parameters, in every use alike."""
        sizes = [value for value in place.values if isinstance(value, int)]
        for count in range(1, MAX_FACTORS + 1) if sizes else ():
            for factors in combinations(self._extents[::-1], count):
                units = [prod(each) for each in zip(*(values for _, values in factors), strict=True)]
                times = sizes[0] // units[0]
                if times > 0 and sizes == [times * unit for unit in units]:
                    codes = [literal(times)] * (times != 1) + [code for code, _ in reversed(factors)]
                    yield reduce(lambda left, right: infix(left, "*", right), codes)

    def _add(self, place: _Place) -> Code:
        first = place.values[0]
        if isinstance(first, Tensor):
            identifier = place.role
        elif isinstance(first, int | Const) and self._capitalizes:
            wish = f"n_{place.role}" if place.role in ("rows", "cols") else place.role
            identifier = self._namer.fresh(wish or "extent").upper()
        else:
            identifier = self._namer.fresh(_size_role(place) if isinstance(first, Poly) else place.role or "extent")
        self._parameters.append(Parameter(identifier, place.values))
        sizes = tuple(value for value in place.values if isinstance(value, int) and value > 0)
        if len(sizes) == len(place.values) and len(self._extents) < MAX_EXTENTS:
            self._extents.append((name(identifier), sizes))
        return name(identifier)


def _turn(place: _Place) -> tuple[int, _Rank, int, Standing]:
    """Axes become parameters first, and then small sizes, so that larger ones can be their multiples."""
    first = place.values[0]
    if place.standing is Standing.AXIS:
        return 0, _rank(place.role), 0, place.standing
    return 1, _rank(""), first if isinstance(first, int) else 0, place.standing


def _rank(role: str) -> _Rank:
    """Loops come before axes, which are in the order of an image's. A `height` comes before an `out_height`."""
    owner, _, word = role.lower().rpartition("_")
    if word in _LOOPS:
        return 0, "", _LOOPS.index(word)
    return (1, owner, _AXES.index(word)) if word in _AXES else (2, "", 0)


def _size_role(place: _Place) -> str:
    """The model's own name for a dim, or one that says how the host computes the size, if it suits every use."""
    sizes = {value for value in place.values if isinstance(value, Poly)}
    is_dim = all(isinstance(lone_atom(size), Dim) for size in sizes)
    if place.standing is Standing.AXIS or (place.standing is Standing.LOOP and not is_dim):
        return place.role
    first, *others = names = {size_name(size) for size in sizes}
    if not others:
        return first
    # One use's `height_over_8` and another's `height_over_16` are both a `height`.
    stem, *others = {each.partition("_over_")[0] for each in names}
    return (place.role or "extent") if others else stem


def _position(parameter: Parameter, pointers: Sequence[str]) -> tuple[int, int | _Rank]:
    """Tensors come first and constants last."""
    first = parameter.values[0]
    if isinstance(first, Tensor):
        return 0, pointers.index(parameter.name)
    kinds = Poly, Origin, int, Const
    return 1 + next(place for place, kind in enumerate(kinds) if isinstance(first, kind)), _rank(parameter.name)
